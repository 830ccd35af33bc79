import { createRetrier, retry, retryInfo } from 'dasi';
import { createVirtualClock } from 'dasi/testing';
import { describe, expect, test, vi } from 'vitest';
import { RETRY_RULES } from '../../src/retry/policy.ts';
import { failing, rejection } from './helpers.ts';

const BAD_VALUES = {
  cost: [5, 'tokens', [1]],
  maxAttempts: [0, -1, 1.5, NaN, '3', null],
  baseDelay: [-1, NaN, Infinity, '1s'],
  factor: [0.5, NaN, Infinity],
  backoff: [[], [1, -1], [NaN], 5],
  jitter: ['some', true, [1], [2, 1], [-1, 1], [0, 0], [0, Infinity], ['0', '1'], [0, 1, 2]],
  maxDelay: [-1, NaN],
  minDelay: [-1, Infinity],
  attemptTimeout: [0, -1, NaN, '5'],
  totalTimeout: [0, NaN],
  signal: [new AbortController(), null],
  shouldRetry: [true],
  until: [1],
  maxRetryAfter: [-1],
  idempotent: [1],
  retryNested: ['yes'],
  fallback: ['value'],
  onRetry: [{}],
  onGiveUp: [null],
  observer: [() => {}, null],
  name: [5],
  clock: [Date, { schedule() {} }, null],
  random: [0.5],
};

async function expectRefusal(options, message) {
  const operation = vi.fn();
  for (const call of [retry(operation, options), createRetrier().run(operation, options)]) {
    const error = await rejection(call);
    expect(error).toBeInstanceOf(TypeError);
    expect(error.message).toMatch(message);
  }
  expect(() => createRetrier(options)).toThrow(message);
  expect(() => createRetrier().wrap(operation, options)).toThrow(message);
  expect(operation).not.toHaveBeenCalled();
}

test.each(Object.keys(RETRY_RULES))('a bad %s is refused by name', async (name) => {
  for (const value of BAD_VALUES[name]) await expectRefusal({ [name]: value }, `${name} must be`);
});

test.each([
  [{ retries: 3 }, /retries; use maxAttempts/],
  [{ maxRetries: 3 }, /maxRetries; use maxAttempts/],
  [{ timeout: 3 }, /timeout; use attemptTimeout or totalTimeout/],
  [{ minTimeout: 3 }, /minTimeout; use baseDelay/],
  [{ maxTimeout: 3 }, /maxTimeout; use maxDelay/],
  [{ maxAtempts: 3 }, /unknown option maxAtempts$/],
  [{ constructor: 3 }, /unknown option constructor$/],
  [{ outerSignals: [] }, /unknown option outerSignals$/],
  [{ classify: () => true }, /unknown option classify$/],
  [{ minDelay: 2, maxDelay: 1 }, /minDelay is above maxDelay/],
  [{ backoff: [1], baseDelay: 0 }, /backoff replaces baseDelay/],
  [{ backoff: [1], factor: 2 }, /backoff replaces baseDelay and factor/],
  [{ backoff: [1], jitter: 'decorrelated' }, /decorrelated.*backoff/],
  [3, /options must be an object; got 3/],
  [null, /options must be an object/],
])('%o is refused', expectRefusal);

test.each([
  [{ concurrency: 0 }, /concurrency must be/],
  [{ pacing: 'on' }, /pacing must be/],
  [{ pacing: { maxWait: -1 } }, /maxWait must be/],
  [{ pacing: { maxQueue: 1 } }, /unknown option maxQueue/],
  [{ breaker: { failureRate: 0 } }, /failureRate must be/],
  [{ breaker: { failureRate: 50 } }, /failureRate must be/],
  [{ breaker: { minimumCalls: Infinity } }, /minimumCalls must be/],
  [{ breaker: { cooldown: NaN } }, /cooldown must be/],
])('a retrier refuses %o', (options, message) => {
  expect(() => createRetrier(options)).toThrow(message);
});

test('one call cannot take a traffic option, and is told where it belongs', async () => {
  await expect(retry(() => {}, { concurrency: 1 })).rejects.toThrow(
    /concurrency; use createRetrier/,
  );
});

test('a promise in place of a function is refused', async () => {
  await expect(retry(Promise.resolve())).rejects.toThrow(/operation must be a function/);
  expect(() => createRetrier().wrap(5)).toThrow(/must be a function/);
});

test('a refused string is not repeated', async () => {
  expect((await rejection(retry(() => {}, { signal: 'hunter2' }))).message).not.toContain(
    'hunter2',
  );
});

describe('layering', () => {
  async function waited(base, overrides) {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock, jitter: 'none', maxAttempts: 3, ...base });
    return retryInfo(await rejection(clock.run(retrier.run(failing(), overrides)))).waited;
  }

  test.each([
    [{ baseDelay: 10 }, { maxAttempts: 2 }, 10],
    [{ baseDelay: 10 }, { baseDelay: undefined }, 30],
    [{ baseDelay: 10 }, { backoff: [7] }, 14],
    [{ backoff: [7] }, { baseDelay: 10 }, 30],
    [{ baseDelay: 1 }, { baseDelay: 1000 }, 3000],
    [{ minDelay: 5, maxDelay: 5 }, {}, 10],
    [{ baseDelay: undefined, factor: undefined }, undefined, 600],
  ])('%o under %o waits %d ms', async (base, overrides, expected) => {
    expect(await waited(base, overrides)).toBe(expected);
  });

  test('changing the options object afterwards does not change a call', async () => {
    const clock = createVirtualClock();
    const options = { clock, maxAttempts: 2, fallback: () => 'mine' };
    const call = retry(failing(), options);
    options.fallback = () => 'theirs';
    expect(await clock.run(call)).toBe('mine');
  });
});
