// `withRequestScope` behind the server of Bun or of Deno. It prints what each case came to.
import { retry } from 'dasi';
import { withRequestScope } from 'dasi/server';

const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));
const fail = () => Promise.reject(new Error('down'));
const quick = { baseDelay: 5, maxDelay: 5, fallback: (_, { reason }) => reason };
const keepRetrying = () => retry(fail, { ...quick, maxAttempts: Infinity });

let work;
let onWork;
const routes = {
  '/deadline': async () => new Response(await keepRetrying()),
  '/spent': () => retry(fail, { baseDelay: 1 }).catch(() => new Response('', { status: 503 })),
  '/background'() {
    work = retry(({ attempt }) => (attempt < 4 ? sleep(50).then(fail) : 'done'), quick);
    return new Response('accepted');
  },
  async '/hang-up'() {
    work = keepRetrying();
    onWork();
    return new Response(await work);
  },
  '/stream'() {
    work = keepRetrying();
    const start = (controller) => controller.enqueue(new TextEncoder().encode('data: 1\n\n'));
    const headers = { 'content-type': 'text/event-stream' };
    return new Response(new ReadableStream({ start }), { headers });
  },
};

const handle = withRequestScope((request) => routes[new URL(request.url).pathname]());
const address = { hostname: '127.0.0.1', port: 0 };
const port = globalThis.Bun
  ? Bun.serve({ ...address, fetch: handle }).port
  : Deno.serve({ ...address, onListen() {} }, handle).addr.port;
const get = (path, init) => fetch(`http://127.0.0.1:${port}${path}`, init);
const hurried = { headers: { 'request-timeout-ms': '50' } };

const results = {
  deadline: await (await get('/deadline', hurried)).text(),
  spent: (await get('/spent')).headers.get('x-should-retry'),
  background: await get('/background', hurried).then(() => work),
};

const [early, late] = [new AbortController(), new AbortController()];
onWork = () => early.abort();
results.hangUp = await get('/hang-up', { signal: early.signal }).catch(() => work);
await get('/stream', { signal: late.signal });
late.abort();
results.stream = await work;

console.log(JSON.stringify(results));
process.exit();
