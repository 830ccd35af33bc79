import { createRetrier, QueueFullError, retryInfo, withScope } from 'dasi';
import { createVirtualClock, type VirtualClock } from 'dasi/testing';
import { beforeEach, expect, test, vi } from 'vitest';
import { failing, never, rejection, track } from '../core/helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const limitedTo = (concurrency) => createRetrier({ clock, jitter: 'none', concurrency });

test('calls take their turns in order, and keep their place while they back off', async () => {
  const retrier = limitedTo(2);
  const starts = [];
  const call = (id) =>
    retrier.run(async ({ attempt }) => {
      starts.push(`${id}@${clock.now()}`);
      if (id === 'a' && attempt === 1) throw 'down';
      await clock.sleep(150);
    });
  const calls = Promise.all([...'abcde'].map(call));
  expect(retrier.stats()).toMatchObject({ inFlight: 2, queued: 3 });
  await clock.run(calls);
  expect(starts).toEqual(['a@0', 'b@0', 'c@150', 'a@200', 'd@300', 'e@350']);
});

test('a waiting call leaves at once when aborted or out of time, and frees no place', async () => {
  const retrier = limitedTo(1);
  const [operation, controller] = [vi.fn(), new AbortController()];
  retrier.run(() => clock.sleep(1000));
  const aborted = track(retrier.run(operation, { signal: controller.signal }));
  const timed = track(retrier.run(operation, { totalTimeout: 100 }));
  const patient = retrier.run(() => clock.now(), { attemptTimeout: 10 });
  controller.abort('stop');
  await clock.advance(100);
  expect([aborted.error, timed.error.name, retrier.stats().queued]).toEqual([
    'stop',
    'TimeoutError',
    1,
  ]);
  expect(retryInfo(timed.error)).toMatchObject({ reason: 'timeout', attempts: 0 });
  expect(await clock.run(patient)).toBe(1000);
  expect(operation).not.toHaveBeenCalled();
});

test('a place is given up before the fallback runs, so that it may use the retrier', async () => {
  const retrier = limitedTo(1);
  const fallback = () => retrier.run(() => 'spare');
  expect(await clock.run(retrier.run(failing(), { maxAttempts: 1, fallback }))).toBe('spare');
});

test.each([1, 3, 10])('calls inside calls end, with at most %i at work at once', async (limit) => {
  const retrier = limitedTo(limit);
  let [working, most] = [0, 0];
  const countLeaves = (depth) =>
    retrier.run(async () => {
      most = Math.max(most, ++working);
      await clock.sleep(10 + (working % 4));
      working--;
      if (!depth) return 1;
      const counts = await Promise.all([depth - 1, depth - 1].map(countLeaves));
      return counts[0] + counts[1];
    });
  const trees = withScope({}, () => Promise.all(Array(12).fill(3).map(countLeaves)));
  expect([await clock.run(trees), most]).toEqual([Array(12).fill(8), limit]);
  expect(retrier.stats()).toMatchObject({ inFlight: 0, queued: 0 });
});

test('a call made inside another waits its turn while a place can still come free', async () => {
  const retrier = limitedTo(2);
  retrier.run(() => clock.sleep(500));
  expect(await clock.run(retrier.run(() => retrier.run(() => clock.now())))).toBe(500);
});

test('a call that an attempt makes as it ends, and does not wait for, keeps its turn', async () => {
  const retrier = limitedTo(1);
  retrier.run(() => clock.sleep(500));
  const order = [];
  retrier.run(() => void retrier.run(() => order.push('inner')));
  retrier.run(() => order.push('earlier'));
  await clock.advance(500);
  expect(order).toEqual(['earlier', 'inner']);
});

test('100,000 calls wait and drain, half of them leaving from the middle of the queue', async () => {
  const retrier = limitedTo(10);
  const controller = new AbortController();
  const options = [{ signal: controller.signal }, undefined];
  const calls = Array.from({ length: 100_000 }, (_, id) =>
    retrier.run(() => id, options[id % 2]).catch(() => 'left'),
  );
  controller.abort('stop');
  expect((await Promise.all(calls)).filter((result) => result === 'left')).toHaveLength(49_995);
  expect(retrier.stats()).toMatchObject({ inFlight: 0, queued: 0 });
});

test('the queue is bounded at a million', async () => {
  const retrier = limitedTo(1);
  for (let call = 0; call <= 1_000_000; call++) retrier.run(never);
  const error = await rejection(retrier.run(never));
  expect(error).toBeInstanceOf(QueueFullError);
  expect(error.name).toBe('QueueFullError');
  expect([retryInfo(error).reason, retrier.stats().queued]).toEqual(['paced', 1_000_000]);
});
