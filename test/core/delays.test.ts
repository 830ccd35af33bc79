import { delays } from 'dasi';
import { seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { scheduleLength } from '../../src/backoff/delay.ts';

const lowest = () => 0;
const highest = () => 1;
const list = (options) => [...delays(options)];

function nth(position, options) {
  let count = 0;
  for (const delay of delays({ maxAttempts: Infinity, ...options })) {
    if (++count === position) return delay;
  }
}

describe('exact schedules', () => {
  test.each([
    ['defaults', { random: highest }, [200, 400, 800, 1600, 3200, 6400, 10_000]],
    ['no jitter', { baseDelay: 1000, maxAttempts: 5, jitter: 'none' }, [1000, 2000, 4000, 8000]],
    ['a factor', { baseDelay: 10, factor: 3, maxAttempts: 4, jitter: 'none' }, [10, 30, 90]],
    ['a fixed delay', { baseDelay: 70, factor: 1, maxAttempts: 4, jitter: 'none' }, [70, 70, 70]],
    ['a list', { backoff: [5, 60_000], maxAttempts: 4, jitter: 'none' }, [5, 60_000, 60_000]],
    ['a function', { backoff: (n) => n * 7, maxAttempts: 4, jitter: 'none' }, [7, 14, 21]],
    ['a capped list', { backoff: [5, 90], maxDelay: 50, maxAttempts: 3, jitter: 'none' }, [5, 50]],
    ['full jitter', { maxAttempts: 3, random: () => 0.25 }, [50, 100]],
    ['equal jitter', { maxAttempts: 3, jitter: 'equal', random: () => 0.5 }, [150, 300]],
    ['a range', { maxAttempts: 3, jitter: [0.5, 1.5], random: () => 0.75 }, [250, 500]],
    ['minDelay', { maxAttempts: 3, minDelay: 100, random: () => 0.5 }, [150, 250]],
    ['minDelay above T', { maxAttempts: 3, minDelay: 300, random: highest }, [300, 400]],
    [
      'a cap from minDelay',
      { baseDelay: 1, factor: 1e4, minDelay: 500, maxAttempts: 3, random: highest },
      [500, 1000],
    ],
    [
      'a cap from a long baseDelay',
      { baseDelay: 60_000, factor: 99, maxAttempts: 3, jitter: 'none' },
      [60_000, 3e6],
    ],
    [
      "tenacity's wait_exponential with no max",
      { baseDelay: 1000, maxDelay: Infinity, maxAttempts: 10, jitter: 'none' },
      [1, 2, 4, 8, 16, 32, 64, 128, 256].map((seconds) => seconds * 1000),
    ],
    ['one attempt', { maxAttempts: 1 }, []],
    [
      'totalTimeout',
      { baseDelay: 100, factor: 1, jitter: 'none', totalTimeout: 1000 },
      Array(9).fill(100),
    ],
    [
      'both limits',
      { baseDelay: 100, factor: 1, jitter: 'none', totalTimeout: 1000, maxAttempts: 3 },
      [100, 100],
    ],
    [
      'decorrelated',
      { baseDelay: 100, maxDelay: 600, maxAttempts: 5, jitter: 'decorrelated', random: () => 0.5 },
      [200, 350, 575, 600],
    ],
  ])('%s', (_name, options, expected) => {
    expect(list(options)).toEqual(expected);
  });

  test('[1, 1.1] under a cap of 17.6 s waits 1, 2, 4, 8 and 16 s, each plus up to a tenth', () => {
    const options = { baseDelay: 1000, jitter: [1, 1.1], maxDelay: 17_600, maxAttempts: 7 };
    expect(list({ ...options, random: lowest })).toEqual([1000, 2000, 4000, 8000, 16_000, 16_000]);
    expect(list({ ...options, random: highest })).toEqual([1100, 2200, 4400, 8800, 17_600, 17_600]);
  });
});

test('delays are drawn lazily, but bad options are refused at once', () => {
  const random = vi.fn(() => 0.5);
  delays({ maxAttempts: Infinity, random }).next();
  expect(random).toHaveBeenCalledTimes(1);
  expect(() => delays({ baseDelay: -1 })).toThrow(/baseDelay/);
});

test.each([NaN, -1, '5', undefined])('a backoff function that gives %s is refused', (value) => {
  expect(() => list({ backoff: () => value })).toThrow(/backoff must return/);
});

describe.each([1026, 1_000_000])('the delay at attempt %d', (attempt) => {
  test('is the cap, finite without one, and 0 from a base of 0', () => {
    expect(nth(attempt, { baseDelay: 100, jitter: 'none' })).toBe(5000);
    expect(nth(attempt, { baseDelay: 100, maxDelay: Infinity, random: lowest })).toBe(0);
    expect(nth(attempt, { baseDelay: 100, maxDelay: Infinity, random: highest })).toBe(
      Number.MAX_SAFE_INTEGER,
    );
    expect(nth(attempt, { baseDelay: 0, maxDelay: 1000, jitter: 'none' })).toBe(0);
  });
});

test.each(['full', 'equal', [1, 1.1], [0.5, 2]])('%s stays spread out at the cap', (jitter) => {
  const options = { maxDelay: 1000, maxAttempts: 1021, jitter, random: seededRandom(1) };
  const atCap = list(options).slice(20);
  expect(new Set(atCap).size).toBe(1000);
  expect(Math.max(...atCap)).toBeLessThanOrEqual(1000);
  expect(Math.max(...atCap) - Math.min(...atCap)).toBeGreaterThan(85);
});

describe('for any valid options', () => {
  const milliseconds = fc.double({ min: 0, max: 1e9, noNaN: true });
  const pair = fc
    .tuple(
      fc.double({ min: 0, max: 3, noNaN: true }),
      fc.double({ min: 0.01, max: 3, noNaN: true }),
    )
    .map((ends) => ends.sort((a, b) => a - b));
  const schedules = fc
    .record({
      baseDelay: milliseconds,
      factor: fc.double({ min: 1, max: 1000, noNaN: true }),
      limits: fc.tuple(fc.oneof(fc.constant(0), milliseconds), milliseconds),
      seed: fc.integer(),
    })
    .map(({ limits, seed, ...rest }) => ({
      ...rest,
      minDelay: Math.min(...limits),
      maxDelay: Math.max(...limits),
      maxAttempts: 120,
      random: seededRandom(seed),
    }));
  const ENDS = { full: [0, 1], equal: [0.5, 1], none: [1, 1] };
  const settings = { seed: 7, numRuns: 500 };
  const within = (delay, least, most) =>
    delay >= least * (1 - 1e-9) - 1e-9 && delay <= most * (1 + 1e-9) + 1e-9;

  test('a wait lies in its jitter range, and between minDelay and maxDelay', () => {
    const jitters = fc.oneof(fc.constantFrom('full', 'equal', 'none'), pair);
    const property = fc.property(schedules, jitters, (options, jitter) => {
      const { baseDelay, factor, minDelay, maxDelay } = options;
      const [low, high] = ENDS[jitter] ?? jitter;
      return list({ ...options, jitter }).every((delay, index) => {
        const target = Math.min(baseDelay && baseDelay * factor ** index, maxDelay / high);
        const inRange = within(delay, low * target, Math.max(high * target, minDelay));
        return inRange && delay >= minDelay && delay <= maxDelay;
      });
    });
    fc.assert(property, settings);
  });

  test('a decorrelated wait lies between baseDelay and three times the last', () => {
    const property = fc.property(schedules, (options) => {
      const { baseDelay, minDelay, maxDelay } = options;
      return list({ ...options, jitter: 'decorrelated' }).every((delay, index, all) => {
        const most = Math.max(3 * (all[index - 1] || baseDelay), baseDelay, minDelay);
        return (
          within(delay, Math.min(baseDelay, maxDelay), most) &&
          delay >= minDelay &&
          delay <= maxDelay
        );
      });
    });
    fc.assert(property, settings);
  });
});

test.each([
  [{}, 1, 22_600],
  [{}, 7, 10_000],
  [{ maxAttempts: 1 }, 1, 0],
  [{ maxAttempts: 5001, baseDelay: 10, factor: 1 }, 1, 50_000],
  [{ maxAttempts: Infinity }, 1, Infinity],
  [{ maxAttempts: Infinity, baseDelay: 0 }, 1, 0],
  [{ totalTimeout: 500 }, 1, 500],
  [{ backoff: (retry) => 10 * retry, maxAttempts: 4 }, 1, 60],
  [{ jitter: 'decorrelated', baseDelay: 10, maxAttempts: 3 }, 1, 120],
])('the schedule %o from retry %d is %d ms long', (schedule, first, length) => {
  expect(scheduleLength(schedule, first)).toBe(length);
});

test.each([
  [{ backoff: () => 0 }, 0],
  [{ maxDelay: 0 }, 0],
  [{ jitter: [2, 2] }, 400],
  [{ maxRetryAfter: 0, factor: 1 }, 200],
])('%o is at the edge of what is allowed, and waits %d ms', (options, wait) => {
  expect([...delays({ maxAttempts: 2, jitter: 'none', ...options } as never)]).toEqual([wait]);
});

test('decorrelated jitter needs no other option', () => {
  expect(list({ jitter: 'decorrelated', random: highest }).slice(0, 2)).toEqual([600, 1800]);
});
