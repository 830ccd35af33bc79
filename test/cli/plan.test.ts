import { delays } from 'dasi';
import { seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { makePlan } from '../../src/cli/plan/plan.ts';

test('the defaults', () => {
  const plan = makePlan({});
  expect(plan.waits.map((wait) => wait.most)).toEqual([200, 400, 800, 1600, 3200, 6400, 10_000]);
  expect(plan.total).toEqual({ least: 0, mean: 11_300, most: 22_600 });
  expect(plan).toMatchObject({ retries: 7, meanIsEstimate: false, worstCase: Infinity });
});

test('a wait that cannot fit is left out', () => {
  const plan = makePlan({ baseDelay: 1000, jitter: 'none', totalTimeout: 15_000 });
  expect(plan).toMatchObject({ retries: 3, worstCase: 15_000, meanIsEstimate: false });
  expect(plan.total).toEqual({ least: 7000, mean: 7000, most: 7000 });
});

test('the worst case counts every attempt at its timeout', () => {
  expect(makePlan({ maxAttempts: 3, attemptTimeout: 1000 }).worstCase).toBe(3600);
});

test('the mean of decorrelated jitter is sampled', () => {
  // The first wait averages 200, and the second (100 + 3 × 200) / 2.
  const plan = makePlan({ baseDelay: 100, jitter: 'decorrelated', maxAttempts: 3 });
  expect(plan).toMatchObject({ meanIsEstimate: true, total: { least: 200, most: 1200 } });
  expect(plan.total.mean / 550).toBeCloseTo(1, 1.7);
});

test('a long schedule is summed whole and listed in part', () => {
  const plan = makePlan({ backoff: [10], maxAttempts: 1_000_001 });
  expect([plan.waits.length, plan.total.most]).toEqual([1000, 10_000_000]);
});

test('an endless schedule has no total', () => {
  const plan = makePlan({ maxAttempts: Infinity });
  expect(plan).toMatchObject({ retries: Infinity, total: { mean: Infinity, most: Infinity } });
});

test.each([
  { maxAttempts: 1e12 },
  { baseDelay: 0, totalTimeout: 1000 },
  { backoff: [1], totalTimeout: 900_000 },
])('%j is too long to add up', (schedule) => {
  expect(() => makePlan(schedule)).toThrow('at most 1,000,000 waits');
});

test("the library's own waits stay within any plan", () => {
  const schedules = fc.record(
    {
      maxAttempts: fc.integer({ min: 1, max: 12 }),
      baseDelay: fc.integer({ min: 1, max: 2000 }),
      factor: fc.constantFrom(1, 1.5, 3),
      jitter: fc.constantFrom('full', 'equal', 'none', 'decorrelated', [1, 1.5]),
      minDelay: fc.integer({ min: 0, max: 500 }),
      maxDelay: fc.integer({ min: 500, max: 9000 }),
      totalTimeout: fc.integer({ min: 1, max: 30_000 }),
    },
    { requiredKeys: ['maxAttempts'] },
  );
  const isWithin = (ms, { least, most }) => ms >= least - 1e-6 && ms <= most + 1e-6;
  const random = seededRandom(5);
  const holds = fc.property(schedules, (schedule) => {
    const { waits, total } = makePlan(schedule);
    let all = 0;
    for (let call = 0; call < 1000; call++) {
      const drawn = [...delays({ ...schedule, random })];
      const sum = drawn.reduce((a, b) => a + b, 0);
      if (!isWithin(sum, total) || !drawn.every((ms, at) => isWithin(ms, waits[at]))) return false;
      all += sum;
    }
    return Math.abs(all / 1000 - total.mean) <= 0.06 * (total.most - total.least) + 1e-6;
  });
  fc.assert(holds, { seed: 3, numRuns: 100 });
});
