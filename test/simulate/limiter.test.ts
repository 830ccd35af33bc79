// The defaults are held to generated worlds: strictly on lost calls, and loosely on load and time.
import { scenarios, simulate } from 'dasi/simulate';
import { describe, expect, test } from 'vitest';
import { type FamilyName, families, seeds, survey } from './worlds.ts';

/** The most for the means of a family: per cent lost, requests per call, and its `time`. */
const BOUNDS: Record<FamilyName, [number, number, number]> = {
  healthy: [0, 1, 0.001],
  flaky: [0.5, 1.8, 4],
  outage: [0.1, 1.8, 8],
  flapping: [0.5, 2.6, 4],
  dead: [0, 1.15, 0],
  stall: [0.1, 1.2, 4],
  surge: [0.1, 1.4, 15],
  throttled: [0.1, 1.3, 12],
  'stray 429s': [0.05, 1.15, 1],
  tenant: [0.1, 3, 0.5],
  shard: [1.5, 4.5, 3],
  'job, rate limit': [0, 1.25, 1.5],
  'job, limit per minute': [0, 1.25, 1.4],
  'job, worker pool': [0, 1.3, 1.4],
  'job, connection limit': [0.05, 1.25, 1.8],
  'job, no limit': [0.02, 1.45, 1.5],
  'overload and noise': [0.5, 1.5, 20],
  'tenant and trouble': [1, 3.5, 8],
  'limit dips': [0.1, 1.3, 8],
  'job, limit and noise': [0.1, 1.5, 3],
  'job, limit and outage': [0.1, 1.3, 1.9],
  'job, limit and flapping': [0.1, 1.8, 3],
  'job, limit falls': [0.1, 1.3, 1.7],
  'job, limit rises': [0.1, 1.3, 1.8],
};

async function expectWithinBounds(family, client) {
  const [lost, load, time] = BOUNDS[family];
  const result = await survey(family, seeds(1, 3), client);
  expect(100 * result.lost).toBeLessThanOrEqual(lost);
  expect(result.load).toBeLessThanOrEqual(load);
  expect(result.time).toBeLessThanOrEqual(time);
}

const names = Object.keys(families);

test.each(names)('%s', (family) => expectWithinBounds(family, {}));

test.each(['stall', 'surge'])('%s, with hedging', (family) =>
  expectWithinBounds(family, { strategy: { hedge: true, idempotent: true } }),
);

describe('through mapSettled', () => {
  test.each(names.filter((name) => name.startsWith('job')))('%s', (family) =>
    expectWithinBounds(family, { map: true }),
  );

  test('what a job never starts is lost', async () => {
    const scenario = { arrivals: { count: 2000 }, dependency: { outages: [{ from: 0 }] } };
    const result = await simulate(scenario, { map: true });
    expect(result).toMatchObject({ calls: 2000, lost: 1, unfinished: 0 });
    expect(result.requests).toBeLessThan(300);
  });

  test('each process has a part, and each layer retries', async () => {
    const scenario = {
      arrivals: { count: 30 },
      processes: 3,
      layers: 2,
      dependency: { poisonShare: 1 },
    };
    const strategy = { pacing: false, maxAttempts: 2, retryNested: true };
    expect((await simulate(scenario, { map: true, strategy })).load).toBe(4);
  });

  test.each([
    [scenarios.flaky, {}],
    [scenarios.batch, { strategy: (operation) => operation() }],
  ])('a stream, or another library, is refused', (scenario, options) =>
    expect(simulate(scenario, { ...options, map: true })).rejects.toThrow('map needs a job'),
  );
});

test.each([false, true])('a healthy job of over 20 minutes finishes (map: %s)', async (map) => {
  const scenario = {
    arrivals: { count: 3000 },
    options: { concurrency: 20 },
    dependency: { latency: 10_000 },
  };
  const { lost, unfinished, duration } = await simulate(scenario, { map });
  expect([lost, unfinished]).toEqual([0, 0]);
  expect(duration / 1_500_000).toBeCloseTo(1, 1);
});
