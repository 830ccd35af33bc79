import { parseScenario, simulate } from 'dasi/simulate';
import { expect, test } from 'vitest';
import { families, play, seeds, survey, world } from './worlds.ts';

const noRetry = { strategy: { maxAttempts: 1, pacing: false } };

test.each(Object.keys(families))('%s draws valid worlds, the same for the same seed', (family) => {
  const worlds = seeds(1, 40).map((seed) => world(family, seed));
  for (const each of worlds) {
    expect(parseScenario(JSON.parse(JSON.stringify(each)))).toEqual(each);
    // A job has an ideal, and so more than a stream's minute.
    expect(each.lostAfter > 60_000).toBe(family.startsWith('job'));
  }
  expect(world(family, 7)).toEqual(worlds[6]);
  expect(new Set(worlds.map((each) => JSON.stringify(each.dependency))).size).toBeGreaterThan(15);
});

test.each(
  Object.keys(families).filter(
    (name) => !['healthy', 'dead', 'tenant', 'job, no limit'].includes(name),
  ),
)('%s costs calls to a client that never retries', async (family) => {
  const { lost, load, worst } = await survey(family, seeds(1, 3), noRetry);
  expect(lost).toBeGreaterThan(0.005);
  expect(worst.lost).toBeGreaterThanOrEqual(lost);
  expect(load).toBeCloseTo(1);
});

test.each(['healthy', 'dead', 'tenant'])('%s loses no call that could succeed', async (family) => {
  expect(await survey(family, seeds(1, 4), noRetry)).toMatchObject({ lost: 0, load: 1 });
});

test("a healthy world's time is the wait that the client adds", async () => {
  const late = (operation) => new Promise((resolve) => setTimeout(resolve, 250)).then(operation);
  expect((await play('healthy', 1, noRetry)).time).toBe(0);
  expect((await play('healthy', 1, { strategy: late })).time).toBeCloseTo(0.25);
});

test("a survey's loss is the mean of its worlds' failure shares", async () => {
  const { lost, worlds } = await survey('flaky', seeds(1, 6), noRetry);
  const shares = worlds.map(({ scenario }) => scenario.dependency.failureShare);
  expect(lost).toBeCloseTo(shares.reduce((sum, share) => sum + share) / 6, 1);
});

test.each([
  ['job, connection limit', ({ connections }) => connections],
  ['job, worker pool', ({ queue }) => queue.workers + 1],
])('in %s, a client that knows the limit takes the ideal time', async (family, limitOf) => {
  for (const seed of seeds(1, 5)) {
    const scenario = { ...world(family, seed), processes: 1 };
    const strategy = { ...noRetry.strategy, concurrency: limitOf(scenario.dependency) };
    const { lost, duration, ideal } = await simulate(scenario, { strategy, seed });
    expect(lost).toBe(0);
    expect(duration / ideal).toBeCloseTo(1, 1);
  }
});

test('a job with no limit is measured against 100 calls at a time', async () => {
  const seed = seeds(1, 40).find((each) => {
    const { failureShare, latency } = world('job, no limit', each).dependency;
    return failureShare === 0 && latency.max < 4 * latency.min;
  });
  const strategy = { ...noRetry.strategy, concurrency: 100 };
  expect((await play('job, no limit', seed, { strategy })).time).toBeCloseTo(1, 1);
});
