import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { bundle } from '../support/bundle.ts';
import { waitFor } from '../support/process.ts';
import { startRedis } from '../support/redis.ts';
import { busiestSpan } from '../traffic/spans.ts';

const WORKER = await bundle(new URL('worker.ts', import.meta.url));
const PROCESSES = 8;
const LIMIT = 200;
const PER = 1000;

const now = () => Number(process.hrtime.bigint()) / 1e6;

test('8 processes keep one limit, while Redis is killed and restarted', async () => {
  const server = await startRedis();
  const workers = Array.from({ length: PROCESSES }, (_, index) => {
    const args = [index % 2 ? 'ioredis' : 'node-redis', server.port, LIMIT, PER];
    return fork(WORKER, args);
  });
  onTestFinished(async () => {
    for (const worker of workers) worker.kill('SIGKILL');
    await server.stop();
  });
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  // Long enough for each to have counted the others.
  await sleep(2500);
  const starts = [];
  for (const [index, worker] of workers.entries()) {
    worker.on('message', (time) => starts.push({ index, time }));
    worker.send('begin');
  }

  /** Lasts until so many limits' worth have started, so a slow machine only makes it longer. */
  async function phase(name, spans) {
    const began = now();
    const own = () => starts.filter(({ time }) => time >= began).sort((a, b) => a.time - b.time);
    await waitFor(`work with ${name}`, () => own().length > (spans + 1) * LIMIT);
    const run = own().slice(0, spans * LIMIT + 1);
    const took = (from, count) => run[from + count * LIMIT].time - run[from].time;
    const bestSpan = Math.min(...Array.from({ length: spans }, (_, at) => took(at * LIMIT, 1)));
    const counts = workers.map((_, at) => run.filter(({ index }) => index === at).length);
    const figures = {
      used: (spans * PER) / took(0, spans),
      bestUsed: PER / bestSpan,
      leastPart: Math.min(...counts) / (run.length / PROCESSES),
      longestGap: Math.max(...run.map(({ time }, at) => time - (run[at - 1]?.time ?? began))),
    };
    console.log(name, JSON.stringify(figures));
    // The best span shows what the limiter allows. The average also shows how busy the machine is.
    expect(figures.bestUsed).toBeGreaterThan(0.9);
    expect(figures.leastPart).toBeGreaterThan(0.5);
  }

  await phase('Redis up', 6);
  await server.kill();
  await phase('Redis killed', 4);
  await server.start();
  await phase('Redis restarted', 6);

  expect(server.command('KEYS', '*:spent:*')).not.toBe('');
  const busiest = busiestSpan(
    starts.map(({ time }) => time),
    PER,
  );
  console.log(`The busiest span held ${busiest} of ${LIMIT}`);
  expect(busiest).toBeLessThanOrEqual(LIMIT);
});
