// Subscribing, reconnecting and stopping, on virtual time and with a broker that only takes notes.
import { setTimeout as sleep } from 'node:timers/promises';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { expect, test } from 'vitest';
import { type Close, type Subscribe, startConsumer } from '../../src/queues/consumer.ts';
import { LONGEST_RUNG } from '../../src/queues/format.ts';
import { queuePolicy } from '../../src/queues/options.ts';
import { Worker } from '../../src/queues/worker.ts';

function setUp(signal?: AbortSignal) {
  const clock = createVirtualClock();
  const errors: string[] = [];
  const onError = (error: Error) => errors.push(error.message);
  const policy = queuePolicy({ clock, random: seededRandom(7), onError, signal }, LONGEST_RUNG);
  const start = (subscribe: Subscribe) => startConsumer(new Worker(() => {}, policy), subscribe);
  return { clock, errors, start };
}

test.for([
  { lifetime: 10, longestGap: [5000, 10_000] },
  { lifetime: 60_000, longestGap: [100, 200] },
])('subscriptions that last $lifetime ms are at most $longestGap ms apart', async (each) => {
  const { clock, errors, start } = setUp();
  const starts: number[] = [];
  let closes = 0;
  const consumer = await start(async (link) => {
    starts.push(clock.now());
    const cancel = clock.schedule(() => link.abort(new Error('broken')), each.lifetime);
    return async () => {
      cancel();
      closes++;
    };
  });
  await clock.advance(600_000);
  await clock.run(consumer.stop());

  const gaps = starts.slice(1).map((at, index) => at - starts[index] - each.lifetime);
  expect(Math.max(...gaps)).toBeGreaterThanOrEqual(each.longestGap[0]);
  expect(Math.max(...gaps)).toBeLessThanOrEqual(each.longestGap[1]);
  expect(new Set(errors)).toEqual(new Set(['dasi: could not consume: broken']));
  expect([closes, clock.pending]).toEqual([starts.length, 0]);
});

test('a reconnection that hangs does not hold up stop(), and is closed if it ever succeeds', async () => {
  const { clock, start } = setUp();
  let connect: ((close: Close) => void) | undefined;
  let isFirst = true;
  const consumer = await start(async (link) => {
    if (!isFirst) return new Promise((resolve) => (connect = resolve));
    isFirst = false;
    link.abort(new Error('broken'));
    return async () => {};
  });
  await clock.advance(1000);
  let isStopped = false;
  consumer.stop().then(() => (isStopped = true));
  await clock.advance(30_000);
  expect(isStopped).toBe(true);

  let closes = 0;
  connect(async () => void closes++);
  await clock.advance(0);
  expect(closes).toBe(1);
});

test('the signal ends a start that hangs, with its reason', async () => {
  const controller = new AbortController();
  const { clock, start } = setUp(controller.signal);
  let outcome: unknown;
  start(() => new Promise(() => {})).catch((error) => (outcome = error));
  controller.abort('shutdown');
  await clock.advance(30_000);
  expect(outcome).toBe('shutdown');
});

test.for(['handler', 'onRetry', 'onGiveUp'])('stop() may be awaited inside %s', async (where) => {
  const log: string[] = [];
  const stop = async () => {
    await sleep(1);
    await consumer.stop();
    log.push('stopped');
  };
  const options = where === 'handler' ? {} : { [where]: stop, maxAttempts: 2 };
  const handler =
    where === 'handler' ? async () => void (await stop()) : () => Promise.reject('no');
  const worker = new Worker(
    handler,
    queuePolicy({ ...options, attemptTimeout: 50_000 }, LONGEST_RUNG),
  );
  const consumer = await startConsumer(worker, async () => async () => {
    await worker.idle();
    log.push('closed');
  });
  const move = async () => {};
  const handled = worker.handle({
    ...{ message: 'm', attempt: where === 'onGiveUp' ? 2 : 1, recounted: 0, waited: 0 },
    ...{ signal: new AbortController().signal, roundUp: (delay) => delay },
    ...{ acknowledge: move, redeliver: move, deadLetter: move },
  });
  // From outside it still waits.
  await consumer.stop();
  expect([await handled, log]).toEqual([true, ['stopped', 'closed']]);
});
