import { AsyncLocalStorage } from 'node:async_hooks';
import { createRetrier, NotReadyError, permanent, retry, retryInfo } from 'dasi';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { shareOutcome } from '../../src/retry/outcome.ts';
import { failing, heapInUse, rejection, throwing } from './helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const run = (operation, options = {}) =>
  clock.run(retry(operation, { clock, jitter: 'none', ...options }));

test('three failures wait 1, 2 and 4 s, and the fourth attempt succeeds', async () => {
  const starts = [];
  const operation = failing(3);
  const timed = ({ attempt }) => {
    starts.push([attempt, clock.now()]);
    return operation();
  };
  expect(await run(timed, { baseDelay: 1000, maxDelay: 32_000, maxAttempts: 5 })).toBe('ok');
  expect(starts).toEqual([
    [1, 0],
    [2, 1000],
    [3, 3000],
    [4, 7000],
  ]);
  expect(clock.pending).toBe(0);
});

test('at 70% failure five attempts succeed 83% of the time, and waits are uniform in [0, T]', async () => {
  const random = seededRandom(3);
  const tenths = [1, 2, 3, 4].map(() => Array(10).fill(0));
  const onRetry = ({ attempt, delay }) =>
    tenths[attempt - 1][Math.floor((10 * delay) / (500 * 2 ** (attempt - 1)))]++;
  const options = { baseDelay: 500, maxDelay: 30_000, maxAttempts: 5, clock, random, onRetry };
  const operation = () => (random() < 0.7 ? Promise.reject('down') : 'ok');
  const calls = Array.from({ length: 20_000 }, () => retry(operation, options));
  const results = await clock.run(Promise.allSettled(calls));

  const succeeded = results.filter(({ status }) => status === 'fulfilled').length / results.length;
  expect(Math.abs(succeeded - (1 - 0.7 ** 5))).toBeLessThan(0.01);
  for (const counts of tenths) {
    expect(counts).toHaveLength(10);
    const expected = counts.reduce((sum, count) => sum + count) / 10;
    const chiSquare = counts.reduce((sum, count) => sum + (count - expected) ** 2 / expected, 0);
    expect(chiSquare).toBeLessThan(27.9); // The 99.9th percentile at nine degrees of freedom.
  }
});

test('a first success reads no clock, sets no timer and draws no number', async () => {
  const spy = vi.fn();
  expect(await retry(() => 5, { clock: { now: spy, schedule: spy }, random: spy })).toBe(5);
  expect(spy).not.toHaveBeenCalled();
});

test('the operation gets no `this` and one argument', async () => {
  const operation = vi.fn();
  await retry(operation);
  expect(operation.mock.contexts).toEqual([undefined]);
  expect(operation.mock.calls[0]).toHaveLength(1);
});

describe('giving up', () => {
  test('rethrows the last error, and retryInfo tells the story', async () => {
    const error = await rejection(run(failing()));
    expect(error.message).toBe('failure 8');
    expect(Object.keys(error)).toEqual([]);
    const { errors, ...info } = retryInfo(error);
    expect(info).toEqual({
      reason: 'exhausted',
      attempts: 8,
      waited: 22_600,
      retryAfter: undefined,
    });
    expect(errors.map(({ message }) => message.at(-1)).join('')).toBe('12345678');
  });

  test.each(['text', null, undefined, 0, [1], Object.freeze(new Error('frozen'))])(
    '%o is retried and rethrown as it is',
    async (thrown) => {
      const operation = vi.fn(() => {
        throw thrown;
      });
      await expect(run(operation, { maxAttempts: 3 })).rejects.toBe(thrown);
      expect(operation).toHaveBeenCalledTimes(3);
      expect(retryInfo(thrown)?.errors).toEqual(
        thrown && typeof thrown === 'object' ? [thrown, thrown, thrown] : undefined,
      );
    },
  );

  test('an error that was retried successfully has no retryInfo', async () => {
    const onRetry = vi.fn();
    await run(failing(1), { onRetry });
    expect(retryInfo(onRetry.mock.calls[0][0].error)).toBeUndefined();
  });

  test.each([{ maxAttempts: 1 }, { shouldRetry: () => true }])(
    'permanent() gives the error itself under %o',
    async (options) => {
      const error = new Error('no');
      const operation = throwing(permanent(permanent(error)));
      expect(await rejection(run(operation, options))).toBe(error);
      expect(operation).toHaveBeenCalledTimes(1);
      expect(retryInfo(error).reason).toBe('permanent');
    },
  );

  test('permanent() holds for a primitive, and inside another error', async () => {
    expect(await rejection(run(throwing(permanent('no'))))).toBe('no');
    const wrapper = new Error('wrapped', { cause: permanent(new Error('no')) });
    expect(retryInfo(await rejection(run(throwing(wrapper))))).toMatchObject({
      reason: 'permanent',
      attempts: 1,
    });
  });

  test('100,000 failures with 10 kB errors keep memory flat', async () => {
    const heap = [];
    const operation = async ({ attempt }) => {
      if (attempt === 1000 || attempt === 100_000) heap.push(await heapInUse());
      throw { attempt, payload: new Array(1250).fill(attempt) };
    };
    const shouldRetry = (_error, { attempt }) => attempt < 100_000;
    const error = await rejection(run(operation, { maxAttempts: Infinity, shouldRetry }));
    expect(heap[1] - heap[0]).toBeLessThan(2e6);
    expect(retryInfo(error).errors.map(({ attempt }) => attempt - 99_990)).toEqual([
      1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
    ]);
  });

  test('retryInfo keeps the last ten errors', async () => {
    const { errors } = retryInfo(await rejection(run(failing(), { maxAttempts: 12 })));
    expect([errors.length, errors[0]]).toEqual([10, new Error('failure 3')]);
  });

  test('backoff is not asked for a wait after the last attempt', async () => {
    const backoff = vi.fn(() => 1);
    await rejection(run(failing(), { maxAttempts: 3, backoff }));
    expect(backoff.mock.calls).toEqual([[1], [2]]);
  });

  test("a stand-in tells the error's story, and keeps its own if the error has none", async () => {
    const error = await rejection(run(failing(), { maxAttempts: 2 }));
    const standIn = {};
    shareOutcome(error, standIn);
    shareOutcome(new Error('unknown'), standIn);
    expect(retryInfo(standIn)).toMatchObject({ reason: 'exhausted', attempts: 2 });
  });
});

describe('shouldRetry', () => {
  test.each([
    [true, { status: 404 }, 'exhausted', 3],
    [false, {}, 'permanent', 1],
    ['unsafe', {}, 'unsafe', 1],
    [undefined, {}, 'exhausted', 3],
    [undefined, { status: 404 }, 'permanent', 1],
  ])('answering %s to %o ends as %s', async (verdict, fields, reason, attempts) => {
    for (const shouldRetry of [() => verdict, async () => verdict]) {
      const error = await rejection(
        run(failing(Infinity, fields), { shouldRetry, maxAttempts: 3 }),
      );
      expect(retryInfo(error)).toMatchObject({ reason, attempts });
    }
  });

  test('is asked about the last attempt too, so that unsafe is never missed', async () => {
    const shouldRetry = vi.fn((_error, { attempt }) => attempt < 2 || 'unsafe');
    const error = await rejection(run(failing(), { shouldRetry, maxAttempts: 2 }));
    expect(shouldRetry).toHaveBeenLastCalledWith(error, { attempt: 2 });
    expect(retryInfo(error).reason).toBe('unsafe');
  });
});

describe("a server's hint", () => {
  const told = (seconds, times = 1) =>
    failing(times, { status: 429, headers: { 'Retry-After': `${seconds}` } });

  test.each([
    ['headers', () => told(3), {}, 3000],
    [
      'response.headers',
      () => failing(1, { response: { headers: new Headers({ 'retry-after': '3' }) } }),
      {},
      3000,
    ],
    ['shouldRetry', () => told(9), { shouldRetry: () => ({ after: 700 }) }, 700],
    ['headers under a plain yes', () => told(3), { shouldRetry: () => true }, 3000],
    ['below the backoff', () => told(1), { baseDelay: 5000 }, 5000],
    ['above maxDelay', () => told(30), { maxDelay: 100 }, 30_000],
    ['at maxRetryAfter', () => told(60), {}, 60_000],
    ['within a long totalTimeout', () => told(120), { totalTimeout: 600_000 }, 120_000],
    ['that is no number', () => failing(1), { shouldRetry: () => ({ after: NaN }) }, 200],
  ])('%s', async (_name, operation, options, wait) => {
    await run(operation(), options);
    expect(clock.now()).toBe(wait);
  });

  test('binds one wait only', async () => {
    const first = told(3);
    await run(({ attempt }) => (attempt === 2 ? Promise.reject('down') : first()));
    expect(clock.now()).toBe(3400);
  });

  test.each([
    [61, {}],
    [2, { maxRetryAfter: 1999 }],
    [3, { totalTimeout: 2000 }],
  ])('of %d s gives up at once under %o', async (seconds, options) => {
    const error = await rejection(run(told(seconds), options));
    expect(retryInfo(error)).toMatchObject({
      reason: 'retry-after',
      attempts: 1,
      retryAfter: seconds * 1000,
    });
    expect(clock.now()).toBe(0);
  });

  test('spreads callers out after it, never before', async () => {
    const waits = [];
    const options = { clock, random: seededRandom(1), onRetry: ({ delay }) => waits.push(delay) };
    await clock.run(Promise.all(Array.from({ length: 200 }, () => retry(told(1), options))));
    expect(Math.min(...waits)).toBeGreaterThanOrEqual(1000);
    expect(Math.max(...waits)).toBeLessThanOrEqual(1500);
    for (let from = 1000; from < 1500; from += 100) {
      expect(waits.filter((wait) => wait >= from && wait < from + 100).length).toBeLessThan(60);
    }
  });

  test('that fits totalTimeout is always waited for, and callers are still spread out', async () => {
    const options = { clock, random: seededRandom(1), totalTimeout: 10_000 };
    const calls = Array.from({ length: 100 }, () => retry(told(8), options).then(clock.now));
    const ends = (await clock.run(Promise.all(calls))).map((end) => Math.round(end / 100));
    expect([Math.min(...ends), Math.max(...ends)]).toEqual([80, 90]);
  });
});

describe('until', () => {
  test.each([(value) => value > 2, async (value) => value > 2])(
    'polls until the value is accepted',
    async (until) => {
      const shouldRetry = vi.fn(() => false);
      expect(await run(({ attempt }) => attempt, { until, shouldRetry })).toBe(3);
      expect(shouldRetry).not.toHaveBeenCalled();
    },
  );

  test('running out gives a NotReadyError with the last value', async () => {
    const error = await rejection(
      run(({ attempt }) => attempt, { until: () => false, maxAttempts: 3 }),
    );
    expect(error).toBeInstanceOf(NotReadyError);
    expect(error).toMatchObject({ name: 'NotReadyError', value: 3 });
    expect(retryInfo(error).reason).toBe('exhausted');
  });

  test('that throws ends the call with that error', async () => {
    const bug = new Error('bug');
    const operation = failing(0);
    expect(await rejection(run(operation, { until: throwing(bug) }))).toBe(bug);
    expect(operation).toHaveBeenCalledTimes(1);
  });
});

describe('fallback', () => {
  test('gives the result, after onGiveUp', async () => {
    const order = [];
    const onGiveUp = () => clock.sleep(5).then(() => order.push('onGiveUp'));
    const fallback = async (error, info) => [error.message, info.reason, ...order];
    expect(await run(failing(), { maxAttempts: 2, fallback, onGiveUp })).toEqual([
      'failure 2',
      'exhausted',
      'onGiveUp',
    ]);
  });

  test.each([false, 'unsafe'])('is not used when shouldRetry says %s', async (verdict) => {
    const options = { fallback: () => 'spare', shouldRetry: () => verdict };
    await expect(run(failing(), options)).rejects.toThrow('failure 1');
  });

  test('may throw an error of its own', async () => {
    const mapped = new Error('mapped');
    expect(await rejection(run(failing(), { fallback: throwing(mapped) }))).toBe(mapped);
  });
});

describe('callbacks', () => {
  test('three failing attempts call onRetry twice and onGiveUp once, and the observer too', async () => {
    const own = { onRetry: vi.fn(), onGiveUp: vi.fn() };
    const observer = { onRetry: vi.fn(), onGiveUp: vi.fn() };
    const error = await rejection(run(failing(), { name: 'n', maxAttempts: 3, observer, ...own }));
    const [first, second] = retryInfo(error).errors;
    for (const { onRetry, onGiveUp } of [own, observer]) {
      expect(onRetry.mock.calls).toMatchObject([
        [{ name: 'n', error: first, attempt: 1, waited: 0, delay: 200 }],
        [{ name: 'n', error: second, attempt: 2, waited: 200, delay: 400 }],
      ]);
      expect(onGiveUp.mock.calls).toMatchObject([
        [{ name: 'n', error, attempt: 3, waited: 600, reason: 'exhausted' }],
      ]);
    }
  });

  test('an observer may leave out any method', async () => {
    const retrier = createRetrier({ clock, jitter: 'none', observer: {} });
    await expect(clock.run(retrier.run(failing()))).rejects.toThrow(/^failure/);
  });

  test('onRetry is awaited, and counts as waiting; an attempt does not', async () => {
    const slow = () => clock.sleep(7).then(failing());
    const error = await rejection(run(slow, { maxAttempts: 2, onRetry: () => clock.sleep(50) }));
    expect([clock.now(), retryInfo(error).waited]).toEqual([264, 250]);
  });

  test.each(['shouldRetry', 'onRetry', 'onGiveUp', 'backoff'])(
    'if %s throws, both errors are kept',
    async (name) => {
      const [original, bug] = [new Error('down'), new Error('bug')];
      const callback = () => {
        throw bug;
      };
      const error = await rejection(
        run(throwing(original), { [name]: callback, totalTimeout: 1e6, maxAttempts: 2 }),
      );
      expect(error).toBeInstanceOf(AggregateError);
      expect(error).toMatchObject({
        errors: [original, bug],
        cause: original,
        message: expect.stringContaining('bug'),
      });
      expect(clock.pending).toBe(0);
    },
  );

  test("a callback that throws null does not hide the operation's error", async () => {
    const { errors } = await rejection(run(failing(), { onRetry: throwing(null) }));
    expect(errors).toEqual([new Error('failure 1'), null]);
  });

  test('one that throws leaves the story on the error of the operation', async () => {
    const { cause } = await rejection(run(failing(), { onRetry: failing() }));
    expect(retryInfo(cause)).toMatchObject({ reason: 'permanent', attempts: 1 });
  });
});

describe.each([
  ['plain', {}],
  [
    'with timeouts',
    { attemptTimeout: 1e6, totalTimeout: 1e7, signal: new AbortController().signal },
  ],
  ['with callbacks', { shouldRetry: async () => true, onRetry: async () => {} }],
  ['behind concurrency', { concurrency: 2 }],
])('each call keeps its own context, %s', (_name, options) => {
  // Forty failures at once are more than the pacer lets through, so most of these calls are held.
  const forty = (call) => clock.run(Promise.all(Array.from({ length: 40 }, (_, id) => call(id))));

  test('in AsyncLocalStorage', async () => {
    const storage = new AsyncLocalStorage();
    const retrier = createRetrier({ clock, ...options });
    const seen = await forty((id) => {
      const stores = [];
      const operation = async ({ attempt }) => {
        stores.push(storage.getStore());
        return attempt < 2 ? Promise.reject('down') : stores;
      };
      return storage.run(id, () => retrier.run(operation));
    });
    expect(seen).toEqual(seen.map((_, id) => [id, id]));
  });

  test('in async stack traces', async () => {
    const retrier = createRetrier({ clock, ...options });
    const stacks = [];
    const operation = async ({ attempt }) => {
      await clock.sleep(1);
      stacks.push(new Error().stack);
      if (attempt < 2) throw 'down';
    };
    await forty(async function theCaller() {
      await retrier.run(operation);
    });
    expect(stacks.filter((stack) => stack.includes('theCaller'))).toHaveLength(80);
  });
});
