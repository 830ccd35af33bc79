// `npm start`: three clients run the same job in turn, each against an API whose limit it is not told.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createRetrier } from 'dasi';
import pMap from 'p-map';
import pRetry from 'p-retry';

const ITEMS = Array.from({ length: 3000 }, (_, index) => index);
const ALLOWED_PER_SECOND = 400;
const BURST = 100;
const REPLY_TIME = 100;

type Job = (load: (item: number) => Promise<void>) => Promise<unknown>;

/** Eight attempts, about as far apart as dasi's. An item that runs out of them is skipped. */
function withPMap(concurrency: number): Job {
  const schedule = { retries: 7, minTimeout: 100, maxTimeout: 5000, randomize: true };
  return (load) =>
    pMap(ITEMS, (item) => pRetry(() => load(item), schedule).catch(() => {}), { concurrency });
}

const jobs: Record<string, Job> = {
  'dasi, no options': (load) => createRetrier().map(ITEMS, load),
  'p-map, 20 at once': withPMap(20),
  'p-map, 500 at once': withPMap(500),
};

interface Tally {
  name: string;
  done: number;
  sent: number;
  seconds: number;
}

/** Runs a job against an API of its own, which answers a bare 429 to anything over its limit. */
async function run(job: Job, tally: Tally): Promise<void> {
  const start = performance.now();
  let [tokens, filledAt] = [BURST, start];
  const server = createServer((_request, response) => {
    const now = performance.now();
    tokens = Math.min(BURST, tokens + ((now - filledAt) * ALLOWED_PER_SECOND) / 1000);
    filledAt = now;
    tally.sent++;
    if (tokens < 1) return void response.writeHead(429).end();
    tokens--;
    setTimeout(() => response.end('ok'), REPLY_TIME);
  }).listen({ host: '127.0.0.1', port: 0, backlog: 1000 });
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;

  await job(async (item) => {
    const response = await fetch(`http://127.0.0.1:${port}/items/${item}`);
    await response.text();
    tally.seconds = (performance.now() - start) / 1000;
    if (!response.ok) throw Object.assign(new Error('Refused'), { status: response.status });
    tally.done++;
  });
  server.close().closeAllConnections();
}

function row({ name, done, sent, seconds }: Tally): string {
  const bar = '█'.repeat(Math.floor((20 * done) / ITEMS.length)).padEnd(20, '░');
  const figures = `${`${done}`.padStart(4)} done ${`${sent}`.padStart(5)} requests`;
  return `  ${name.padEnd(18)} ${bar} ${figures} ${seconds.toFixed(1).padStart(4)} s`;
}

console.log(
  `${ITEMS.length} items. The API allows ${ALLOWED_PER_SECOND} a second, and no client is told that.\n`,
);
const { isTTY } = process.stdout;
for (const [name, job] of Object.entries(jobs)) {
  const tally = { name, done: 0, sent: 0, seconds: 0 };
  const show = (end: string): boolean => process.stdout.write(row(tally) + end);
  const progress = setInterval(show, isTTY ? 100 : 3000, isTTY ? '\r' : '\n');
  await run(job, tally);
  clearInterval(progress);
  show('\n');
}
const ideal = (ITEMS.length - BURST) / ALLOWED_PER_SECOND + REPLY_TIME / 1000;
console.log(
  `\nA client that knew the limit would take ${ideal.toFixed(1)} s and ${ITEMS.length} requests.`,
);
console.log('p-map retries through p-retry, with up to 8 attempts.');
