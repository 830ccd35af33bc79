// One service of a chain, in a process of its own: it passes each request on to the next.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createFetch } from '../../src/http.ts';
import { requestScope } from '../../src/server.ts';
import { listen } from '../support/process.ts';

const { next, timeout, fallback, options } = JSON.parse(process.argv[2]);
const send = createFetch({
  sendTimeout: true,
  fallback: fallback && (() => new Response(fallback)),
  ...options,
});
const scope = requestScope({ timeout });
let active = 0;

const server = createServer((request, response) =>
  scope(request, response, async () => {
    if (request.url === '/stats') return response.end(JSON.stringify({ ...send.stats(), active }));
    active++;
    try {
      const answer = await send(next + request.url, { method: request.method });
      const text = await answer.text();
      response.writeHead(answer.ok ? 200 : 502).end(text);
    } catch (error) {
      response.writeHead(500).end(error.name);
    }
    active--;
  }),
);

process.once('SIGTERM', async () => {
  const began = performance.now();
  await Promise.all([once(server.close(), 'close'), send.stopRetrying()]);
  console.log(`closed in ${Math.round(performance.now() - began)} ms`);
});
console.log(`port ${await listen(server)}`);
