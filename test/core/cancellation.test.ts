import { getEventListeners } from 'node:events';
import { retry, retryInfo, TimeoutError } from 'dasi';
import { createVirtualClock, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { execute } from '../../src/retry/loop.ts';
import { failing, never, rejection, runScript } from './helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const run = (operation, options = {}) =>
  clock.run(retry(operation, { clock, jitter: 'none', ...options }));

const reason = new Error('stop');
function abortAt(time) {
  const controller = new AbortController();
  clock.schedule(() => controller.abort(reason), time);
  return controller.signal;
}

const untilAborted = ({ signal }) =>
  new Promise((_, reject) => signal.addEventListener('abort', () => reject(new Error('cut'))));

describe('signal', () => {
  test('already aborted: no attempt, no callback', async () => {
    const spy = vi.fn();
    const options = {
      signal: AbortSignal.abort(reason),
      onGiveUp: spy,
      fallback: spy,
      totalTimeout: 99,
    };
    expect(await rejection(run(spy, options))).toBe(reason);
    expect(spy).not.toHaveBeenCalled();
    expect(clock.pending).toBe(0);
  });

  test.each([
    ['a wait', {}],
    ['shouldRetry', { shouldRetry: never }],
    ['onRetry', { onRetry: never }],
    ['onGiveUp', { maxAttempts: 1, onGiveUp: never, fallback: () => 'spare' }],
    ['fallback', { maxAttempts: 1, fallback: never }],
  ])('during %s: at once, with the reason, leaving nothing behind', async (_name, options) => {
    const operation = failing();
    const signal = abortAt(50);
    expect(await rejection(run(operation, { signal, totalTimeout: 9999, ...options }))).toBe(
      reason,
    );
    expect([clock.now(), clock.pending, operation.mock.calls.length]).toEqual([50, 0, 1]);
    expect(getEventListeners(signal, 'abort')).toEqual([]);
    expect(retryInfo(reason)).toBeUndefined();
  });

  test('from inside onRetry', async () => {
    const controller = new AbortController();
    const options = { signal: controller.signal, onRetry: () => controller.abort(reason) };
    expect(await rejection(run(failing(), options))).toBe(reason);
    expect(clock.now()).toBe(0);
  });

  test('during an attempt: the attempt is told, and its failure becomes the reason', async () => {
    const [operation, spy] = [vi.fn(untilAborted), vi.fn()];
    const options = {
      signal: abortAt(50),
      fallback: spy,
      onGiveUp: spy,
      onRetry: spy,
      shouldRetry: () => true,
    };
    expect(await rejection(run(operation, options))).toBe(reason);
    expect(operation.mock.calls.map(([{ signal }]) => signal.reason)).toEqual([reason]);
    expect(spy).not.toHaveBeenCalled();
  });

  test('during an attempt that succeeds anyway: the result is kept', async () => {
    const operation = (context) => clock.sleep(100).then(() => context.signal.reason);
    expect(await run(operation, { signal: abortAt(50) })).toBe(reason);
  });

  test("AbortSignal.timeout()'s error is not retried", async () => {
    const signal = AbortSignal.timeout(5);
    const operation = vi.fn((context) =>
      untilAborted(context).catch(() => Promise.reject(signal.reason)),
    );
    expect((await rejection(retry(operation, { signal, baseDelay: 0 }))).name).toBe('TimeoutError');
    expect(operation).toHaveBeenCalledTimes(1);
  });

  test('100,000 calls share one listener, and take it away', async () => {
    const { signal } = new AbortController();
    const operation = ({ attempt }) => (attempt > 1 ? attempt : Promise.reject('down'));
    const calls = Array.from({ length: 100_000 }, () =>
      retry(operation, { signal, clock, jitter: 'none' }),
    );
    await clock.advance(1);
    expect([clock.pending, getEventListeners(signal, 'abort').length]).toEqual([100_000, 1]);
    await clock.run(Promise.all(calls));
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });

  test('one call ending does not deafen another', async () => {
    const signal = abortAt(300);
    const slow = rejection(retry(failing(), { signal, clock, minDelay: 5000 }));
    await run(failing(1), { signal });
    expect([await clock.run(slow), clock.now()]).toEqual([reason, 300]);
  });

  test("an attempt's signal read after the call adds no listener", async () => {
    const { signal } = new AbortController();
    const context = await run((given) => given, { signal });
    expect(context.signal.aborted).toBe(false);
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });

  test('the process can exit after an abort, without a warning', async () => {
    const { stdout, stderr } = await runScript(`
      const controller = new AbortController();
      const options = { signal: controller.signal, minDelay: 1e9, attemptTimeout: 1e9, totalTimeout: 1e12 };
      const fail = ({ signal }) => { signal.addEventListener('abort', () => {}); throw 'down'; };
      const calls = Array.from({ length: 100 }, () => retry(fail, options).catch((error) => error));
      setTimeout(() => controller.abort('stop'), 10);
      console.log([...new Set(await Promise.all(calls))].join());`);
    expect([stdout, stderr]).toEqual(['stop\n', '']);
  });

  test('stays an abort when the next wait would no longer fit either', async () => {
    const onGiveUp = vi.fn();
    const options = { signal: abortAt(900), totalTimeout: 1000, onRetry: never, onGiveUp };
    expect(await rejection(run(failing(), options))).toBe(reason);
    expect(onGiveUp).not.toHaveBeenCalled();
  });

  test("is no giving up, even if another call's write was cut with the same reason", async () => {
    const signal = abortAt(50);
    const onGiveUp = vi.fn();
    const write = rejection(retry(untilAborted, { clock, signal, shouldRetry: () => 'unsafe' }));
    const read = (context) => clock.sleep(60).then(() => context.signal.throwIfAborted());
    expect(await rejection(run(read, { signal, onGiveUp }))).toBe(reason);
    expect(onGiveUp).not.toHaveBeenCalled();
    expect([retryInfo(await write).reason, retryInfo(reason)]).toEqual(['unsafe', undefined]);
  });

  test('is not listened for by an attempt that never reads its signal', async () => {
    const { signal } = new AbortController();
    expect(await run(() => getEventListeners(signal, 'abort').length, { signal })).toBe(0);
  });

  test('is given to an attempt even if nothing can cut the call short', async () => {
    expect(await run(({ signal }) => signal.aborted)).toBe(false);
  });

  test('is no failure for shouldRetry to judge if the attempt succeeds', async () => {
    const shouldRetry = vi.fn();
    await run(() => clock.sleep(100), { signal: abortAt(50), shouldRetry });
    expect(shouldRetry).not.toHaveBeenCalled();
  });
});

describe('attemptTimeout', () => {
  test('aborts the attempt, stops waiting and retries with a fresh signal', async () => {
    const signals = [];
    const operation = ({ attempt, signal }) => {
      signals.push(signal);
      // The late rejection would fail this test run if it went unhandled.
      return attempt === 1 ? clock.sleep(150).then(failing()) : clock.sleep(99);
    };
    const shouldRetry = vi.fn();
    await run(operation, { attemptTimeout: 100, shouldRetry });
    expect([clock.now(), clock.pending]).toEqual([399, 0]);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
    expect(signals[0].reason).toBeInstanceOf(TimeoutError);
    expect(signals[0].reason).toMatchObject({
      name: 'TimeoutError',
      message: expect.stringContaining('100 ms'),
    });
    expect(shouldRetry.mock.calls).toEqual([[signals[0].reason, { attempt: 1 }]]);
  });

  test('a signal first read after the timeout is already aborted', async () => {
    const operation = vi.fn(never);
    const error = await rejection(run(operation, { attemptTimeout: 100, maxAttempts: 1 }));
    expect(operation.mock.calls[0][0].signal.reason).toBe(error);
  });

  test('does not run on into the wait after a quick failure', async () => {
    const operation = failing(1);
    await run(operation, { attemptTimeout: 100 });
    expect(operation.mock.calls[0][0].signal.aborted).toBe(false);
  });

  test("ends an attempt that ignores the caller's abort", async () => {
    expect(await rejection(run(never, { attemptTimeout: 100, signal: abortAt(10) }))).toBe(reason);
    expect(clock.now()).toBe(100);
  });
});

test.each(['attemptTimeout', 'totalTimeout'])(
  '%s waits for an attempt that must settle',
  async (limit) => {
    const commit = async (attempt) => {
      await clock.sleep(500);
      return attempt.signal.aborted;
    };
    expect(
      await clock.run(execute({ attempt: commit, mustSettle: true }, { clock, [limit]: 100 })),
    ).toBe(true);
  },
);

describe('totalTimeout', () => {
  test('lifts the default limit on attempts, and begins no wait that cannot fit', async () => {
    const error = await rejection(
      run(failing(), { totalTimeout: 2000, baseDelay: 100, factor: 1 }),
    );
    expect([error.message, retryInfo(error).reason, clock.now(), clock.pending]).toEqual([
      'failure 20',
      'timeout',
      1900,
      0,
    ]);
  });

  test('counts the time in attempts and in onRetry', async () => {
    const slow = () => clock.sleep(500).then(failing());
    await expect(
      run(slow, { totalTimeout: 1000, onRetry: () => clock.sleep(400) }),
    ).rejects.toThrow('failure 1');
    expect(clock.now()).toBe(900);
  });

  test('cuts a running attempt short, with the last error as the cause', async () => {
    const first = new Error('down');
    const operation = vi.fn(({ attempt }) => (attempt === 1 ? Promise.reject(first) : never()));
    const error = await rejection(
      run(operation, { totalTimeout: 1000, shouldRetry: (seen) => seen.message.length > 0 }),
    );
    expect(error).toBeInstanceOf(TimeoutError);
    expect([error.cause, clock.now(), retryInfo(error).reason]).toEqual([first, 1000, 'timeout']);
    expect(operation.mock.calls[1][0].signal.reason).toBe(error);
  });

  test.each([
    { shouldRetry: never },
    { onRetry: never },
    { maxAttempts: 1, onGiveUp: never },
    { maxAttempts: 1, fallback: never },
  ])('cuts short %o', async (options) => {
    const error = await rejection(run(failing(), { totalTimeout: 1000, ...options }));
    expect([error.name, error.cause.message, clock.now()]).toEqual([
      'TimeoutError',
      'failure 1',
      1000,
    ]);
  });

  test.each([never, failing()])('leaves its own fallback time to finish', async (operation) => {
    const fallback = (_error, info) => clock.sleep(5000).then(() => info.reason);
    expect(await run(operation, { totalTimeout: 1000, fallback })).toBe('timeout');
  });

  test.each([
    [() => 'unsafe', 'unsafe'],
    [() => false, 'timeout'],
    [never, 'timeout'],
    [() => Promise.reject(new Error('bug')), 'timeout'],
  ])('heeds only a ready unsafe from shouldRetry', async (shouldRetry, expected) => {
    const error = await rejection(run(never, { totalTimeout: 100, shouldRetry }));
    expect([error.name, retryInfo(error).reason]).toEqual(['TimeoutError', expected]);
  });

  test('is shown to shouldRetry, with the attempt, if it interrupts an attempt', async () => {
    const shouldRetry = vi.fn();
    const error = await rejection(run(never, { totalTimeout: 1000, shouldRetry }));
    expect(error).toEqual(expect.any(TimeoutError));
    expect(error.message).toMatch('totalTimeout');
    expect(shouldRetry.mock.calls[0]).toEqual([error, { attempt: 1 }]);
  });

  test('is not shown to it if it interrupts a callback', async () => {
    const shouldRetry = vi.fn();
    await rejection(run(failing(), { totalTimeout: 1000, shouldRetry, onRetry: never }));
    expect(shouldRetry).toHaveBeenCalledTimes(1);
  });

  test('counts the waits where timers are faked and the time stands still', async () => {
    const frozen = { now: () => 0, schedule: clock.schedule };
    const error = await rejection(run(failing(), { clock: frozen, totalTimeout: 1000 }));
    expect(retryInfo(error)).toMatchObject({ reason: 'timeout', attempts: 3, waited: 600 });
    expect(clock.now()).toBe(600);
  });

  test('does not hide an unsafe error by cutting onGiveUp short', async () => {
    const options = { shouldRetry: () => 'unsafe', onGiveUp: never, totalTimeout: 1000 };
    expect(await rejection(run(failing(), options))).toEqual(new Error('failure 1'));
  });
});
