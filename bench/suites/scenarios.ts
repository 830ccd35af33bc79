// Calls lost and load in the simulator, for dasi's defaults and its peers.
import { StandardRetryStrategy } from '@smithy/util-retry';
import * as cockatiel from 'cockatiel';
import {
  type Scenario,
  type SimulateOptions,
  type Strategy,
  scenarios,
  simulate,
} from 'dasi/simulate';
import pRetry from 'p-retry';
import { cpuTime, printTable, type Suite } from '../harness.ts';
import { awsStrategy } from '../support/aws.ts';

const SEEDS = [1, 2, 3];

const cockatielRetry = (): cockatiel.RetryPolicy =>
  cockatiel.retry(cockatiel.handleAll, {
    maxAttempts: 9,
    backoff: new cockatiel.ExponentialBackoff(),
  });

function runWith(policy: cockatiel.IPolicy): Strategy {
  return (operation) => policy.execute(operation);
}

const contenders: Record<string, SimulateOptions> = {
  dasi: {},
  'p-retry': { strategy: (operation) => pRetry(operation) },
  cockatiel: { createStrategy: () => runWith(cockatielRetry()) },
  '+ breaker': {
    createStrategy() {
      const settings = { halfOpenAfter: 10_000, breaker: new cockatiel.ConsecutiveBreaker(5) };
      return runWith(
        cockatiel.wrap(cockatielRetry(), cockatiel.circuitBreaker(cockatiel.handleAll, settings)),
      );
    },
  },
  'AWS SDK': { createStrategy: () => awsStrategy(new StandardRetryStrategy(3)) },
};

/** Calls lost, load and, if asked for, the 99th percentile, as means over the seeds. */
async function cell(
  scenario: Scenario,
  options: SimulateOptions,
  withLatency = false,
): Promise<string> {
  let [lost, load, p99] = [0, 0, 0];
  for (const seed of SEEDS) {
    const result = await simulate(scenario, { ...options, seed });
    lost += result.lost / SEEDS.length;
    load += result.load / SEEDS.length;
    p99 += (result.latency?.p99 ?? 0) / SEEDS.length;
  }
  const latency = withLatency && p99 ? `, ${(p99 / 1000).toFixed(1)} s` : '';
  return `${(lost * 100).toFixed(1)}%, ${load.toFixed(2)}${latency}`;
}

/** Each changes a copy of a scenario by a factor, and says whether there was anything to change. */
const scalers: Record<string, (scenario: Scenario, by: number) => boolean> = {
  rates({ arrivals, options, dependency }, by) {
    if ('count' in arrivals) arrivals.count *= by;
    else for (const stream of [arrivals, ...(arrivals.surges ?? [])]) stream.rate *= by;
    if (options?.concurrency) options.concurrency *= by;
    for (const limits of [dependency, ...(dependency.changes ?? [])]) {
      const { rateLimit, quota, connections, queue } = limits;
      if (rateLimit)
        Object.assign(rateLimit, { rate: rateLimit.rate * by, burst: rateLimit.burst * by });
      if (quota) quota.limit = Math.ceil(quota.limit * by);
      if (connections) limits.connections = Math.ceil(connections * by);
      if (queue) queue.rate *= by;
    }
    return true;
  },
  latency({ dependency }, by) {
    const { latency = 20 } = dependency;
    if (typeof latency === 'number') dependency.latency = latency * by;
    else if ('min' in latency)
      dependency.latency = { min: latency.min * by, max: latency.max * by };
    return true;
  },
  timeout({ dependency }, by) {
    if (dependency.timeout) dependency.timeout *= by;
    return !!dependency.timeout;
  },
};

const failures = Object.entries(scenarios).filter(
  ([name]) => name !== 'herd' && name !== 'contention',
);

async function printPeers(): Promise<void> {
  const rows = [['', ...Object.keys(contenders)]];
  for (const [name, scenario] of failures) {
    const row = [name];
    for (const [contender, options] of Object.entries(contenders)) {
      const isOurs = contender === 'dasi';
      row.push(isOurs || !scenario.options ? await cell(scenario, options, isOurs) : '');
    }
    rows.push(row);
  }
  printTable('Calls lost, requests per call and, for dasi, the 99th percentile', rows);
}

async function printSweep(): Promise<void> {
  const columns = Object.entries(scalers).flatMap(([name, scale]) =>
    [0.1, 10].map((by) => ({ name, scale, by })),
  );
  const rows = [['', ...columns.map(({ name, by }) => `${name} × ${by}`)]];
  for (const [name, scenario] of failures) {
    const row = [name];
    for (const { scale, by } of columns) {
      const scaled = structuredClone(scenario);
      row.push(scale(scaled, by) ? await cell(scaled, {}) : '');
    }
    rows.push(row);
  }
  printTable("dasi's defaults at a tenth and at ten times the scale", rows);
}

export default {
  comparisons: [
    {
      title: 'The simulator, for 100,000 requests',
      rounds: 3,
      contenders: {
        async dasi() {
          const scenario = {
            arrivals: { rate: 700, duration: 100_000 },
            dependency: { failureShare: 0.3 },
          };
          return { 'CPU ms': await cpuTime(() => simulate(scenario)) };
        },
      },
    },
  ],
  async report() {
    await printPeers();
    await printSweep();
  },
} satisfies Suite;
