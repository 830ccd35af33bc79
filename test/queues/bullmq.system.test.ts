// The recipe in docs/guides/consume-a-queue.md, on a real Redis.
import { Queue, Worker } from 'bullmq';
import { decide, permanent } from 'dasi';
import { expect, onTestFinished, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { startRedis } from '../support/redis.ts';

function backoffStrategy(attempt: number, _type?: string, error?: Error): number {
  const options = { attempt, maxAttempts: 3, baseDelay: 200, jitter: 'none' } as const;
  const decision = decide(error, { ...options, maxRetryAfter: Infinity });
  return decision.retry ? Math.ceil(decision.delay) : -1;
}

test('BullMQ backs off, obeys a hint, and ends a job at permanent()', async () => {
  const redis = await startRedis();
  const connection = { host: '127.0.0.1', port: redis.port };
  const errors = {
    failing: () => new Error('down'),
    hinted: () =>
      Object.assign(new Error('busy'), { status: 429, headers: { 'retry-after': '1' } }),
    permanent: () => permanent(new Error('no such customer')),
    notFound: () => Object.assign(new Error('gone'), { status: 404 }),
  };
  const runs = Object.fromEntries(Object.keys(errors).map((name) => [name, []]));
  const defaultJobOptions = { attempts: 1000, backoff: { type: 'dasi' } };
  const queue = new Queue('orders', { connection, defaultJobOptions });
  const process = async ({ name }) => {
    runs[name].push(Date.now());
    throw errors[name]();
  };
  const worker = new Worker('orders', process, { connection, settings: { backoffStrategy } });
  onTestFinished(async () => {
    await Promise.all([worker.close(), queue.close()]);
    await redis.stop();
  });
  for (const name of Object.keys(errors)) await queue.add(name, {}, { jobId: name });
  await waitFor('every job to end', async () => (await queue.getFailedCount()) === 4);

  expect(Object.values(runs).map(({ length }) => length)).toEqual([3, 3, 1, 1]);
  expect(runs.failing[1] - runs.failing[0]).toBeGreaterThanOrEqual(200);
  expect(runs.failing[2] - runs.failing[1]).toBeGreaterThanOrEqual(400);
  expect(runs.hinted[1] - runs.hinted[0]).toBeGreaterThanOrEqual(1000);
});
