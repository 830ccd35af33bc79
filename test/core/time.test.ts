import { stat } from 'node:fs/promises';
import { retry, retryInfo } from 'dasi';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { failing, never, rejection, runScript, track } from './helpers.ts';

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

const HOUR = 3_600_000;

describe('the default clock', () => {
  test("follows vitest's fake timers, and a mocked Math.random", async () => {
    vi.useFakeTimers();
    vi.spyOn(Math, 'random').mockReturnValue(0.5);
    const call = track(retry(failing(2), { baseDelay: HOUR }));
    await vi.advanceTimersByTimeAsync(1.5 * HOUR - 1);
    expect(call.settled).toBe(false);
    await vi.advanceTimersByTimeAsync(1);
    expect(call.value).toBe('ok');
  });

  test("follows node:test's fake timers, which leave performance.now alone", async () => {
    const { stdout } = await runScript(`
      import { mock } from 'node:test';
      mock.timers.enable({ apis: ['setTimeout'] });
      let error;
      const options = { baseDelay: 60_000, factor: 1, jitter: 'none', totalTimeout: 3_630_000 };
      createRetrier(options).run(() => { throw new Error('down'); }).catch((thrown) => { error = thrown; });
      while (!error) { await new Promise(setImmediate); mock.timers.tick(1000); }
      const { reason, attempts, waited } = retryInfo(error);
      console.log(error.message, reason, attempts > 55, waited >= 3_400_000);`);
    expect(stdout).toBe('down timeout true true\n');
  });

  test.each([
    ['a wait', failing(1), { baseDelay: 2 ** 33, jitter: 'none' }],
    ['attemptTimeout', never, { attemptTimeout: 2 ** 33, maxAttempts: 1 }],
    ['totalTimeout', never, { totalTimeout: 2 ** 33 }],
  ])('lets %s outlast what setTimeout can hold', async (_name, operation, options) => {
    vi.useFakeTimers();
    const call = track(retry(operation, options));
    await vi.advanceTimersByTimeAsync(2 ** 33 - 1);
    expect(call.settled).toBe(false);
    await vi.advanceTimersByTimeAsync(1);
    expect(call.settled).toBe(true);
  });

  test('cancels a long wait in any of its stages', async () => {
    vi.useFakeTimers();
    const controller = new AbortController();
    const call = rejection(retry(failing(), { minDelay: 2 ** 33, signal: controller.signal }));
    await vi.advanceTimersByTimeAsync(2 ** 32);
    controller.abort();
    await call;
    expect(vi.getTimerCount()).toBe(0);
  });

  test.each([HOUR, -HOUR])('ignores a jump of %d ms in the wall clock', async (jump) => {
    vi.useFakeTimers();
    const onRetry = () => vi.setSystemTime(Date.now() + jump);
    const call = rejection(retry(failing(), { totalTimeout: 1000, jitter: 'none', onRetry }));
    await vi.runAllTimersAsync();
    expect(retryInfo(await call)).toMatchObject({ attempts: 3, waited: 600 });
  });

  test('gives timers and I/O their turn between endless retries with no delay', async () => {
    let ready = false;
    setTimeout(() => stat('.').then(() => (ready = true)), 5);
    const options = { baseDelay: 0, maxAttempts: 100_000, until: () => ready };
    expect(await retry(({ attempt }) => attempt, options)).toBeGreaterThan(1);
  });
});

describe('the virtual clock', () => {
  test('runs a schedule of an hour', async () => {
    const clock = createVirtualClock();
    await clock.run(
      retry(failing(60), { clock, baseDelay: 60_000, factor: 1, jitter: 'none', maxAttempts: 61 }),
    );
    expect(clock.now()).toBe(HOUR);
  });

  test('fires timers by time, then in the order set, and never a cancelled one', async () => {
    const timers = fc.array(fc.record({ delay: fc.nat(30), cancelled: fc.boolean() }), {
      maxLength: 80,
      size: 'max',
    });
    const property = fc.asyncProperty(timers, async (plan) => {
      const clock = createVirtualClock();
      const fired = [];
      const cancels = plan.map(({ delay }, id) =>
        clock.schedule(() => fired.push([clock.now(), id]), delay),
      );
      for (const [id, { cancelled }] of plan.entries()) if (cancelled) cancels[id]();
      await clock.advance(30);
      for (const cancel of cancels) cancel();
      const expected = plan.flatMap(({ delay, cancelled }, id) => (cancelled ? [] : [[delay, id]]));
      expect(fired).toEqual(expected.sort((a, b) => a[0] - b[0]));
      expect([clock.now(), clock.pending]).toEqual([30, 0]);
    });
    await fc.assert(property, { seed: 1 });
  });

  test('lets long promise chains finish between timers, under fake timers too', async () => {
    vi.useFakeTimers();
    const clock = createVirtualClock();
    const chain = clock.sleep(1).then(async () => {
      for (let step = 0; step < 1000; step++) await step;
      return clock.now();
    });
    clock.sleep(2);
    await clock.advance(5);
    expect(await chain).toBe(1);
  });

  test('waits for real I/O when no timer is due', async () => {
    const clock = createVirtualClock();
    await clock.run(
      retry(({ attempt }) => stat(attempt < 3 ? 'no such file' : '.'), {
        clock,
        jitter: 'none',
        totalTimeout: Infinity,
      }),
    );
    expect(clock.now()).toBe(600);
  });

  test("passes a timer's error on, and refuses a bad duration", async () => {
    const clock = createVirtualClock();
    clock.schedule(() => JSON.parse(''), 1);
    await expect(clock.advance(1)).rejects.toThrow(SyntaxError);
    await expect(clock.advance(-1)).rejects.toThrow(/duration/);
  });
});

test('seededRandom repeats for a seed, differs between seeds, and is uniform', () => {
  const take = (seed, length = 3) => Array.from({ length }, seededRandom(seed));
  expect(take(1)).toEqual(take(1));
  expect(new Set([0, 1, 2, -1, 2 ** 32, 2 ** 32 + 1].flatMap((seed) => take(seed))).size).toBe(18);
  const tenths = Array(10).fill(0);
  for (const value of take(5, 100_000)) tenths[Math.floor(value * 10)]++;
  expect(tenths.map((count) => Math.round(count / 1000))).toEqual(Array(10).fill(10));
  expect(() => seededRandom(0.5)).toThrow(/seed/);
});
