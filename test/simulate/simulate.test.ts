import { retry } from 'dasi';
import { parseScenario, scenarios, simulate } from 'dasi/simulate';
import fc from 'fast-check';
import pRetry from 'p-retry';
import { describe, expect, test, vi } from 'vitest';

const once = { maxAttempts: 1 };
const sum = (values) => values.reduce((total, value) => total + value, 0);

test('a seed decides the whole result, and every strategy meets the same calls', async () => {
  const run = (seed, strategy) => simulate(scenarios.blip, { seed, strategy });
  const result = await run(5);
  expect(await run(5)).toEqual(result);
  expect((await run(6)).calls).not.toBe(result.calls);
  expect((await run(5, once)).calls).toBe(result.calls);
  expect([sum(result.series.requests), sum(result.series.successes)]).toEqual([
    result.requests,
    result.calls,
  ]);
});

test('a small run, exactly', async () => {
  const dependency = {
    latency: 10,
    timeout: 400,
    queue: { rate: 10, stalls: [{ from: 0, to: 50 }] },
  };
  const result = await simulate({
    arrivals: { count: 4 },
    options: { jitter: 'none' },
    lostAfter: 700,
    dependency,
  });
  expect(result).toEqual({
    calls: 4,
    requests: 5,
    lost: 0.25,
    load: 1.25,
    held: 0,
    latency: { mean: 260, p50: 260, p90: 360, p99: 360, max: 360 },
    peak: 10,
    duration: 710,
    ideal: 460,
    unfinished: 0,
    series: {
      step: 100,
      requests: [4, 0, 0, 0, 0, 0, 1, 0],
      successes: [0, 1, 1, 1, 0, 0, 0, 1],
      queued: [4, 3, 2, 1, 0, 0, 1, 0],
      pending: [4, 3, 2, 1, 1, 1, 1, 0],
    },
  });
});

test.each([
  [{}, 0],
  [{ failureShare: 0.3 }, 0.3],
  [{ poisonShare: 0.5 }, 0],
  [{ outages: [{ from: 5000 }] }, 0.75],
  [{ rateLimit: { rate: 100, burst: 20 } }, 0.6],
  [{ queue: { rate: 1000, stalls: [{ from: 10_000 }] } }, 0.5],
  [{ latency: { min: 10, max: 1000 }, timeout: 100 }, 0.5],
  [{ latency: { mean: 100, deviation: 10 }, timeout: 110 }, 0.16],
])('with no retries %o loses %d', async (dependency, lost) => {
  const result = await simulate(
    { arrivals: { rate: 250, duration: 20_000 }, dependency },
    { strategy: { ...once, pacing: false } },
  );
  expect(Math.abs(result.lost - lost)).toBeLessThan(0.025);
  expect(Math.abs(result.calls - 5000)).toBeLessThan(250);
});

test('a status that is not retried is not, and a run with no calls has no NaN', async () => {
  const notFound = await simulate({
    arrivals: { count: 5 },
    dependency: { failureShare: 1, status: 404 },
  });
  expect(notFound).toMatchObject({ load: 1, lost: 1, latency: undefined });
  const empty = await simulate({ arrivals: { rate: 0.001, duration: 1 }, dependency: {} });
  expect(empty).toMatchObject({ calls: 0, load: 0, lost: 0 });
});

describe('another library', () => {
  const dead = { arrivals: { count: 10 }, dependency: { failureShare: 1 } };

  test('runs in virtual time, and the globals come back', async () => {
    const globals = () => [setTimeout, clearTimeout, Date.now, performance.now, Math.random];
    const before = globals();
    const [peer, first, second] = await Promise.all([
      simulate(dead, { strategy: (operation) => pRetry(operation) }),
      simulate(dead, { strategy: retry }),
      simulate(dead, { strategy: retry }),
    ]);
    expect(peer).toMatchObject({ load: 11, duration: 1_023_220 });
    expect(first).toEqual(second);
    expect(globals()).toEqual(before);
  });

  test('gets a strategy for each process and layer', async () => {
    const createStrategy = vi.fn(() => (operation) => operation().catch(operation));
    expect((await simulate({ ...dead, processes: 2, layers: 3 }, { createStrategy })).load).toBe(8);
    expect(createStrategy).toHaveBeenCalledTimes(6);
  });

  test('that never gives up is cut off, with progress on the way', async () => {
    const onProgress = vi.fn();
    const strategy = (operation) => pRetry(operation, { retries: Infinity, factor: 1 });
    expect(await simulate(dead, { strategy, onProgress })).toMatchObject({
      lost: 1,
      duration: 1_200_000,
      unfinished: 10,
    });
    expect(onProgress.mock.calls).toEqual([[0]]);
  });
});

describe('mistakes', () => {
  const valid = { arrivals: { count: 1 }, dependency: {} };
  test.each([
    [[], /a scenario must be an object/],
    [{ dependency: {} }, /arrivals is missing/],
    [{ ...valid, arrivals: { rate: 5 } }, /arrivals\.duration is missing/],
    [{ ...valid, arrivals: { count: 1e9 } }, /arrivals\.count.*500000/],
    [{ ...valid, arrivals: { rate: 1e4, duration: 6e4 } }, /600000 calls.*limit is 500000/],
    [{ ...valid, proceses: 2 }, /unknown key proceses; .*processes/],
    [{ ...valid, layers: 1.5 }, /layers must be a whole number/],
    [{ ...valid, options: { retries: 3 } }, /in options, unknown option retries; use maxAttempts/],
    [{ ...valid, dependency: { failureShare: 20 } }, /dependency\.failureShare.*0 to 1; got 20/],
    [{ ...valid, dependency: { latency: '20ms' } }, /dependency\.latency must be/],
    [{ ...valid, dependency: { latency: { min: 5, max: 1 } } }, /latency\.max must not be below/],
    [{ ...valid, dependency: { outages: [{ from: 0, every: 9 }] } }, /outages\[0\]\.every needs/],
    [{ ...valid, dependency: { outages: [{ from: 0, to: 9, every: 9 }] } }, /every must be above/],
    [{ ...valid, dependency: { quota: { limit: 5 } } }, /dependency\.quota\.per is missing/],
    [{ ...valid, dependency: { errors: { poison: { retryAfter: true } } } }, /poison\.retryAfter/],
    [
      { ...valid, dependency: { changes: [{ from: 0, queue: { rate: 1 } }] } },
      /changes\[0\]\.queue needs/,
    ],
    [
      { ...valid, dependency: { changes: [{ from: 0, timeout: 1 }] } },
      /unknown key .*\[0\]\.timeout/,
    ],
    [
      { ...valid, arrivals: { rate: 1, duration: 6e4, surges: [{ from: 0, rate: 1e4 }] } },
      /600000 calls/,
    ],
    [
      { ...valid, dependency: { queue: { rate: 1, stalls: [{ from: 0 }, { form: 1 }] } } },
      /dependency\.queue\.stalls\[1\]\.form/,
    ],
  ])('%j is refused by key', async (scenario, message) => {
    await expect(simulate(scenario)).rejects.toThrow(message);
  });

  test.each([
    [{ seed: 0.5 }, /seed/],
    [{ strategy: { retries: 1 } }, /retries/],
    [{ strategy: retry, createStrategy: () => retry }, /not both/],
  ])('the options %o are refused', async (options, message) => {
    await expect(simulate(valid, options)).rejects.toThrow(message);
  });

  test('every built-in scenario survives JSON', () => {
    for (const scenario of Object.values(scenarios))
      expect(parseScenario(JSON.parse(JSON.stringify(scenario)))).toEqual(scenario);
  });

  test.each([
    ['a stream', { rate: 2, duration: 2000, surges: [{ from: 5, to: 500, rate: 9 }] }],
    ['a job', { count: 4 }],
  ])(
    'any value at any key of %s is refused by name or runs to sane figures',
    async (_, arrivals) => {
      const whole = {
        description: 'all keys',
        arrivals,
        processes: 2,
        layers: 1,
        lostAfter: 5000,
        options: { maxAttempts: 3 },
        dependency: {
          latency: { min: 1, max: 9 },
          failureShare: 0.1,
          poisonShare: 0.1,
          timeout: 50,
          status: 503,
          contended: false,
          outages: [{ from: 0, to: 10, every: 700 }],
          rateLimit: { rate: 5, burst: 5, refusalsCount: true },
          quota: { limit: 3, per: 400 },
          connections: 3,
          errors: {
            limit: { status: 429, retryAfter: true, latency: 1 },
            poison: { retryAfter: 9 },
          },
          changes: [{ from: 20, to: 60, every: 90, connections: 1, queue: { rate: 9 } }],
          queue: { rate: 50, workers: 2, spread: 2, stalls: [{ from: 5, to: 90 }] },
        },
      };
      const paths = (value) =>
        typeof value === 'object'
          ? Object.keys(value).flatMap((key) => [
              [key],
              ...paths(value[key]).map((rest) => [key, ...rest]),
            ])
          : [];
      const values = fc.oneof(
        fc.jsonValue({ maxDepth: 2 }),
        fc.integer({ min: -2, max: 50 }),
        fc.constantFrom(1e308, 5e-324),
      );
      const property = fc.asyncProperty(
        fc.constantFrom(...paths(whole)),
        values,
        async (path, value) => {
          fc.pre(
            !(
              typeof value === 'number' &&
              value > 50 &&
              ['maxAttempts', 'rate', 'duration', 'count'].includes(path.at(-1)) &&
              value < 1e300
            ),
          );
          fc.pre(!(path.at(-1) === 'maxAttempts' && value > 50));
          const scenario = structuredClone(whole);
          path.slice(0, -1).reduce((owner, key) => owner[key], scenario)[path.at(-1)] = value;
          const result = await simulate(scenario).catch((error) => error);
          if (result instanceof Error) {
            expect(result.message).toMatch(new RegExp(`^dasi: .*${path[0]}`, 's'));
          } else {
            expect(
              result.lost >= 0 &&
                result.lost <= 1 &&
                Number.isFinite(result.load + result.duration),
            ).toBe(true);
          }
        },
      );
      await fc.assert(property, { seed: 4, numRuns: 600 });
    },
  );
});

test('a fallback is no success', async () => {
  const dead = { arrivals: { count: 5 }, dependency: { failureShare: 1 } };
  expect((await simulate(dead, { strategy: { fallback: () => [] } })).lost).toBe(1);
});
