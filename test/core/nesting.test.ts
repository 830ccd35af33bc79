import { permanent, retry, retryInfo } from 'dasi';
import { createVirtualClock, type VirtualClock } from 'dasi/testing';
import { beforeEach, expect, test, vi } from 'vitest';
import { failing, never, rejection, throwing } from './helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const layer =
  (operation, options = {}) =>
  () =>
    retry(operation, { clock, jitter: 'none', ...options });
const reasonOf = async (call) => retryInfo(await rejection(clock.run(call()))).reason;

test('three layers of eight attempts make eight requests', async () => {
  const request = failing();
  expect(await reasonOf(layer(layer(layer(request))))).toBe('nested');
  expect(request).toHaveBeenCalledTimes(8);
});

test('a middle layer that does not retry passes on how patient the inner one was', async () => {
  const request = failing();
  expect(await reasonOf(layer(layer(layer(request), { maxAttempts: 1 })))).toBe('nested');
  expect(request).toHaveBeenCalledTimes(8);
});

test.each([
  ['a cause of a cause', (error) => new Error('a', { cause: new Error('b', { cause: error }) })],
  ['a response', (response) => Object.assign(new Error('a'), { response })],
])('the inner error is found as %s', async (_name, wrap) => {
  const request = failing();
  const inner = () => layer(request)().catch((error) => Promise.reject(wrap(error)));
  expect(await reasonOf(layer(inner))).toBe('nested');
  expect(request).toHaveBeenCalledTimes(8);
});

test.each([
  ['a more patient outer layer retries', { maxAttempts: 2 }, { maxAttempts: 3 }, 6],
  [
    'until what remains is no longer',
    { maxAttempts: 3, baseDelay: 100, factor: 1 },
    { maxAttempts: 6, baseDelay: 100, factor: 1 },
    12,
  ],
  ['retryNested retries', { maxAttempts: 3 }, { maxAttempts: 2, retryNested: true }, 6],
  [
    'a yes from shouldRetry does not',
    { maxAttempts: 3 },
    { maxAttempts: 2, shouldRetry: () => true },
    3,
  ],
  [
    'totalTimeout caps the inner length',
    { totalTimeout: 300 },
    { maxAttempts: 2, baseDelay: 400 },
    4,
  ],
  ['and what remains of the outer', { maxAttempts: 3 }, { totalTimeout: 1100 }, 3],
])('%s', async (_name, inner, outer, requests) => {
  const request = failing();
  await reasonOf(layer(layer(request, inner), outer));
  expect(request).toHaveBeenCalledTimes(requests);
});

test.each([
  ['unsafe', () => new Error('maybe applied'), { shouldRetry: () => 'unsafe' }],
  ['permanent', () => permanent(new Error('no')), {}],
])('no layer retries or falls back after %s', async (reason, make, inner) => {
  const request = throwing(make());
  const eager = { retryNested: true, shouldRetry: () => true, fallback: () => 'spare' };
  expect(
    await reasonOf(layer(layer(layer(request, { ...inner, maxAttempts: 1 }), eager), eager)),
  ).toBe(reason);
  expect(request).toHaveBeenCalledTimes(1);
});

test('an outer timeout does not repeat work that the inner shouldRetry calls unsafe', async () => {
  const write = vi.fn(never);
  const inner = ({ signal }) => retry(write, { signal, shouldRetry: () => 'unsafe' });
  expect(await reasonOf(layer(inner, { attemptTimeout: 10 }))).toBe('unsafe');
  expect(write).toHaveBeenCalledTimes(1);
});

test('unsafe survives a throwing onGiveUp, and an abort', async () => {
  const unsafe = { shouldRetry: () => 'unsafe' };
  expect(await reasonOf(layer(layer(failing(), { ...unsafe, onGiveUp: failing() })))).toBe(
    'unsafe',
  );

  const controller = new AbortController();
  const inner = () => layer(failing(), unsafe)().finally(() => controller.abort());
  expect(await reasonOf(layer(inner, { signal: controller.signal }))).toBe('unsafe');
});

test('an inner call that ran out of polling is an ordinary error to the outer shouldRetry', async () => {
  const inner = layer(() => 1, { until: () => false, maxAttempts: 1 });
  expect(await reasonOf(layer(inner, { shouldRetry: () => false }))).toBe('permanent');
});

test('an error object that a later call reuses is a fresh failure', async () => {
  const shared = new Error('down');
  await reasonOf(layer(throwing(permanent(shared))));
  for (const request of [throwing(shared), throwing(shared)]) {
    expect(await reasonOf(layer(request))).toBe('exhausted');
    expect(request).toHaveBeenCalledTimes(8);
  }
});

test('so is one that calls running side by side share', async () => {
  const shared = new Error('down');
  const request = vi.fn(() => clock.sleep(500).then(throwing(shared)));
  const calls = Array.from({ length: 20 }, (_, index) =>
    clock.sleep(index * 90).then(layer(request, { maxAttempts: 3 })),
  );
  await clock.run(Promise.allSettled(calls));
  expect(request).toHaveBeenCalledTimes(60);
});

test('so is one that an earlier call gives up on meanwhile', async () => {
  const shared = new Error('down');
  const failAfter = (delay) => () => clock.sleep(delay).then(throwing(shared));
  const earlier = rejection(layer(failAfter(10), { maxAttempts: 2 })());
  expect(await reasonOf(layer(failAfter(1000), { maxAttempts: 2 }))).toBe('exhausted');
  await earlier;
  expect(clock.now()).toBe(2200);
});

test.each([{ attemptTimeout: 60_000 }, { signal: new AbortController().signal }])(
  'an outer call with %o recognises nesting',
  async (options) => {
    const request = failing();
    expect(await reasonOf(layer(layer(request), options))).toBe('nested');
    expect(request).toHaveBeenCalledTimes(8);
  },
);

test('an outer timeout during an inner wait is retried', async () => {
  const request = failing();
  const inner = ({ signal }) => layer(request, { signal })();
  expect(await reasonOf(layer(inner, { attemptTimeout: 50, maxAttempts: 3 }))).toBe('exhausted');
  expect(request).toHaveBeenCalledTimes(3);
});

test('an AggregateError of ordinary errors is retried', async () => {
  expect(await reasonOf(layer(() => Promise.any([failing()(), failing()()])))).toBe('exhausted');
});

const sayUnsafe = () => 'unsafe';

test.each([
  [
    "the inner call's own signal aborts it",
    (write) => {
      const controller = new AbortController();
      clock.schedule(() => controller.abort(), 5);
      return retry(() => clock.sleep(9).then(write), {
        signal: controller.signal,
        shouldRetry: sayUnsafe,
      });
    },
  ],
  [
    'it times out during onGiveUp',
    (write, signal) => retry(write, { signal, shouldRetry: sayUnsafe, onGiveUp: never }),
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
  [
    'Promise.any wraps the error',
    (write) => Promise.any([retry(write, { shouldRetry: sayUnsafe })]),
  ],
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
