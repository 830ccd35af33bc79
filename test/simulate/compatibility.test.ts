import { scenarios, simulate } from 'dasi/simulate';
import { expect, test } from 'vitest';
// Scenario files as 0.1.0 documented them, and the figures that its simulator gave for `strategy`.
import recorded from './scenarios-0.1.0.json' with { type: 'json' };

/** Not dasi, so that only the simulator decides the figures. */
const strategy = (operation) =>
  operation().catch(() => new Promise((resolve) => setTimeout(resolve, 300)).then(operation));

async function figuresOf(scenario) {
  const { calls, requests, lost, peak, duration, series } = await simulate(scenario, { strategy });
  const queued = series.queued.reduce((sum, count) => sum + count);
  return {
    calls,
    requests,
    lost: Number(lost.toFixed(4)),
    peak,
    duration: Math.round(duration),
    queued,
  };
}

test.each(recorded.files)('$name means what it did in 0.1.0', async ({ scenario, figures }) => {
  expect(await figuresOf(scenario)).toEqual(figures);
});

test.each(Object.entries(recorded.builtIn))(
  '%s means what it did in 0.1.0',
  async (name, figures) => {
    expect(await figuresOf(scenarios[name])).toEqual(figures);
  },
);

test('a rate limit with no errors key refuses with the status, and no hint', async () => {
  const errors = [];
  await simulate(
    { arrivals: { count: 2 }, dependency: { rateLimit: { rate: 1, burst: 1 } } },
    { strategy: (operation) => operation().catch((error) => errors.push({ ...error })) },
  );
  expect(errors).toEqual([{ status: 503, headers: {} }]);
});
