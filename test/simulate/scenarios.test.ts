import { scenarios, simulate } from 'dasi/simulate';
import { describe, expect, test } from 'vitest';

async function mean(scenario, strategy = {}, seeds = 3) {
  const sum = { lost: 0, load: 0, p99: 0, requests: 0, duration: 0 };
  for (let seed = 1; seed <= seeds; seed++) {
    const result = await simulate(scenario, { strategy, seed });
    for (const key in sum) sum[key] += (result[key] ?? result.latency?.[key] ?? 0) / seeds;
  }
  return sum;
}

async function expectWithin(scenario, lost, load, p99 = 60_000) {
  const result = await mean(scenario);
  expect(result.lost * 100).toBeLessThanOrEqual(lost + 1e-9);
  expect(result.load).toBeLessThanOrEqual(load);
  expect(result.p99).toBeLessThanOrEqual(p99);
}

test.each([
  ['flaky', 0.1, 1.3, 1000],
  ['flaky-slow', 0.1, 1.3, 5000],
  ['half-down', 1, 2.1],
  ['blip', 0.1, 1.6, 12_000],
  ['blip-fleet', 0.1, 1.65],
  ['dead', 100, 1.05],
  ['overload', 0.5, 1.2, 8000],
  ['overload-fleet', 3, 1.3],
  ['batch', 0, 1.25, 16_000],
  ['batch-concurrency', 0, 1.2, 18_000],
  ['poison', 0.1, 1.85, 1000],
  ['nested', 100, 5],
])('the defaults get through %s with at most %d percent lost and a load of %d', (name, ...limits) =>
  expectWithin(scenarios[name], ...limits),
);

describe('the defaults get through other failures', () => {
  const steady = { rate: 60, duration: 50_000 };
  const down = (from, to) => [{ from, to }];
  test.each([
    [
      'a batch that half fails',
      { count: 800 },
      { failureShare: 0.5, latency: { min: 10, max: 300 } },
      1,
      2.1,
    ],
    [
      'a batch of slow calls',
      { count: 900 },
      { latency: { min: 1000, max: 3000 }, rateLimit: { rate: 90, burst: 90 } },
      0,
      2.4,
    ],
    [
      'a limit with no burst',
      { count: 800 },
      { latency: 2, rateLimit: { rate: 80, burst: 2 } },
      0,
      2.4,
    ],
    ['a batch that floods a queue', { count: 1200 }, { timeout: 800, queue: { rate: 150 } }, 0, 2],
    [
      'flakiness after an outage',
      steady,
      { failureShare: 0.4, outages: down(4000, 9000) },
      0.5,
      1.9,
    ],
    [
      'a restart with little room to spare',
      steady,
      { outages: down(4000, 9000), rateLimit: { rate: 80, burst: 20 } },
      0.1,
      1.4,
    ],
    [
      'a restart into a queue',
      steady,
      { timeout: 1500, outages: down(4000, 10_000), queue: { rate: 100 } },
      0.1,
      1.3,
    ],
    [
      'a stall from the start',
      steady,
      { timeout: 700, queue: { rate: 110, workers: 6, stalls: down(0, 4000) } },
      0.1,
      1.3,
    ],
    [
      'timeouts in a long tail',
      steady,
      { timeout: 1000, latency: { min: 200, max: 2000 } },
      0.1,
      1.5,
    ],
  ])('%s', (_name, arrivals, dependency, lost, load) =>
    expectWithin({ arrivals, dependency }, lost, load),
  );
});

test('without pacing an overload never ends, and a dead server takes eight times the load', async () => {
  expect((await mean(scenarios.overload, { pacing: false }, 1)).lost).toBeGreaterThan(0.9);
  expect((await mean(scenarios.dead, { pacing: false }, 1)).load).toBe(8);
});

test('a herd comes back all at once without jitter, and less so with each kind', async () => {
  const peak = async (strategy) =>
    (await simulate(scenarios.herd, { strategy: { pacing: false, ...strategy } })).peak;
  expect([await peak({ jitter: 'none', factor: 1 }), await peak({ jitter: 'none' })]).toEqual([
    10_000, 10_000,
  ]);
  for (const jitter of ['full', 'equal', 'decorrelated'])
    expect(await peak({ jitter })).toBeLessThan(2500);
});

describe('in an overload', () => {
  const arrivals = { rate: 80, duration: 80_000 };
  const stalling = (rate, from, latency: unknown = 10) => ({
    latency,
    timeout: 1000,
    queue: { rate, stalls: [{ from, to: from + 5000 }] },
  });

  test('processes that start during it get through', () =>
    expectWithin({ arrivals, processes: 8, dependency: stalling(120, 0) }, 1, 1.3));

  test('a batch that starts during it gets through, though replies are always slow', () =>
    expectWithin({ arrivals: { count: 800 }, dependency: stalling(300, 0, 580) }, 0, 2.4));

  test('a surge gets through, though a usual reply takes two thirds of the timeout', () => {
    const { surge } = scenarios;
    return expectWithin({ ...surge, dependency: { ...surge.dependency, timeout: 160 } }, 1, 1.6);
  });

  test('a backlog too large to save does not bring it back with its last attempts', () =>
    expectWithin({ arrivals, dependency: stalling(100, 5000) }, 20, 1.25));
});
