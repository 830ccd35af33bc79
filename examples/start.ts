// `npm start`: one call to a flaky API, and then 600 at once to one that allows 100 a second.
// With --no-retry-after, the second API does not say when to come back.
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { createFetch } from 'dasi/http';

const CALLS = 600;
const ALLOWED_PER_SECOND = 100;

const { values: flags } = parseArgs({ options: { 'no-retry-after': { type: 'boolean' } } });

type Send = (url: string) => Promise<Response>;

async function withServer<T>(
  handle: RequestListener,
  use: (url: string) => Promise<T>,
): Promise<T> {
  const server = createServer(handle).listen({ host: '127.0.0.1', port: 0, backlog: 2 * CALLS });
  await once(server, 'listening');
  try {
    return await use(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  } finally {
    server.close().closeAllConnections();
  }
}

async function showOneCall(): Promise<void> {
  console.log('One call to a flaky API\n');
  let attempts = 0;
  const flaky: RequestListener = (_request, response) => {
    attempts++;
    if (attempts === 1) response.destroy();
    else if (attempts === 2) response.writeHead(503).end();
    else if (attempts === 3) response.writeHead(429, { 'Retry-After': '1' }).end();
    else response.end('42 in stock');
  };

  const fetch = createFetch({
    onRetry({ attempt, error, delay }) {
      const { message } = ((error as Error).cause ?? error) as Error;
      console.log(`  attempt ${attempt}: ${message}; waiting ${Math.round(delay)} ms`);
    },
  });
  const answer = await withServer(flaky, async (url) => (await fetch(url)).text());
  console.log(`  attempt ${attempts}: ${answer}`);
}

/** The loop that most of us write first. */
async function naiveFetch(url: string): Promise<Response> {
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(url);
    if (response.ok || attempt === 8) return response;
    await response.text();
    await sleep(200);
  }
}

/** Makes all the calls at once to a new API, and gives a row of the table. */
async function runJob(name: string, send: Send): Promise<string> {
  const start = performance.now();
  let [sent, completed, second, served] = [0, 0, 0, 0];
  const limited: RequestListener = (_request, response) => {
    sent++;
    const now = Math.floor((performance.now() - start) / 1000);
    if (now > second) [second, served] = [now, 0];
    if (served++ < ALLOWED_PER_SECOND) response.end('ok');
    else response.writeHead(429, flags['no-retry-after'] ? {} : { 'Retry-After': '1' }).end();
  };

  const { isTTY } = process.stdout;
  const showProgress = (end: string): void => {
    process.stdout.write(`  ${name}: ${completed} of ${CALLS} completed, ${sent} requests${end}`);
  };
  const progress = setInterval(showProgress, isTTY ? 100 : 2000, isTTY ? '\r' : '\n');
  await withServer(limited, (url) =>
    Promise.allSettled(
      Array.from({ length: CALLS }, async (_, item) => {
        const response = await send(`${url}/items/${item}`);
        await response.text();
        if (response.ok) completed++;
      }),
    ),
  );
  clearInterval(progress);
  showProgress('\n');
  return row(name, completed, sent, `${((performance.now() - start) / 1000).toFixed(1)} s`);
}

function row(name: string, ...figures: (string | number)[]): string {
  return `  ${name.padEnd(22)}${figures.map((figure) => String(figure).padStart(15)).join('')}`;
}

await showOneCall();

console.log(`\n${CALLS} calls at once to an API that allows ${ALLOWED_PER_SECOND} a second\n`);
const table = [
  row('', 'completed', 'requests sent', 'time'),
  await runJob('plain fetch', fetch),
  await runJob('naive loop', naiveFetch),
  await runJob('dasi', createFetch()),
  await runJob('dasi, concurrency 20', createFetch({ concurrency: 20 })),
];
console.log(`\n${table.join('\n')}`);
console.log('\n  The naive loop makes up to 8 attempts, as dasi does, 200 ms apart.');
