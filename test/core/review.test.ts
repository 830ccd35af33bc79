import { createRetrier, retry } from 'dasi';
import { scenarios, simulate } from 'dasi/simulate';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, expect, test, vi } from 'vitest';
import { failing, never, rejection } from './helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const many = (count, make) => Promise.all(Array.from({ length: count }, make));
const unsafe = () => 'unsafe';

test.each([
  [
    "the inner call's own signal aborts it",
    (write) => {
      const controller = new AbortController();
      clock.schedule(() => controller.abort(), 5);
      return retry(() => clock.sleep(9).then(write), {
        signal: controller.signal,
        shouldRetry: unsafe,
      });
    },
  ],
  [
    'it times out during onGiveUp',
    (write, signal) => retry(write, { signal, shouldRetry: unsafe, onGiveUp: never }),
  ],
  [
    'shouldRetry is async',
    (write, signal) =>
      retry(() => write().catch(never), { signal, shouldRetry: async () => 'unsafe' }),
  ],
  [
    'an async shouldRetry meets totalTimeout',
    (write) =>
      retry(() => write().catch(never), {
        clock,
        totalTimeout: 5,
        shouldRetry: async () => 'unsafe',
      }),
  ],
  ['Promise.any wraps the error', (write) => Promise.any([retry(write, { shouldRetry: unsafe })])],
  [
    'shouldRetry throws',
    (write) => retry(write, { shouldRetry: (error) => error.response.status }),
  ],
])('an outer call does not repeat a write when %s', async (_name, inner) => {
  const write = failing();
  await rejection(
    clock.run(retry(({ signal }) => inner(write, signal), { clock, attemptTimeout: 50 })),
  );
  expect(write).toHaveBeenCalledTimes(1);
});

test('a hint that fits totalTimeout is always waited for, and callers are still spread out', async () => {
  const options = {
    clock,
    random: seededRandom(1),
    totalTimeout: 10_000,
    shouldRetry: () => ({ after: 8000 }),
  };
  const ends = await clock.run(many(100, () => retry(failing(1), options).then(clock.now)));
  expect([Math.min(...ends), Math.max(...ends)].map((end) => Math.round(end / 100))).toEqual([
    80, 90,
  ]);
});

test('holding a call does not ask an endless backoff about retries that never come', async () => {
  const backoff = vi.fn((retry) => [10, 20][retry - 1]);
  const retrier = createRetrier({ clock, backoff, totalTimeout: 20_000 });
  await clock.run(many(30, () => retrier.run(failing(1))));
  expect(backoff).toHaveBeenCalledTimes(30);
});

test('the pacer and the breaker forget trouble that is long past', async () => {
  const retrier = createRetrier({ clock, jitter: 'none', breaker: { minimumCalls: 24 } });
  await many(20, () => rejection(retrier.run(failing(), { maxAttempts: 1 })));
  await clock.advance(3_600_000);
  await clock.run(many(4, () => retrier.run(failing(1))));
  expect(clock.now()).toBe(3_600_200);
});

test('the breaker stays closed on a dependency that is merely flaky', async () => {
  for (const seed of [2, 3, 4]) {
    expect((await simulate(scenarios.flaky, { strategy: { breaker: true }, seed })).lost).toBe(0);
  }
});

test("the simulator does not take a fallback's answer for a success", async () => {
  const dead = { arrivals: { count: 5 }, dependency: { failureShare: 1 } };
  expect((await simulate(dead, { strategy: { fallback: () => [] } })).lost).toBe(1);
});
