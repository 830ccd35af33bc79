import type { Dependency, Scenario } from './scenario.ts';

export type ScenarioName =
  | 'flaky'
  | 'flaky-slow'
  | 'half-down'
  | 'blip'
  | 'blip-fleet'
  | 'dead'
  | 'overload'
  | 'overload-fleet'
  | 'batch'
  | 'batch-concurrency'
  | 'poison'
  | 'nested'
  | 'herd'
  | 'contention'
  | 'surge'
  | 'flapping'
  | 'tenant'
  | 'job-quota'
  | 'job-connections'
  | 'job-moving-limit';

const STALLING: Dependency = {
  latency: 10,
  queue: { rate: 150, stalls: [{ from: 5000, to: 10_000 }] },
  timeout: 1000,
};

const RATE_LIMITED: Dependency = { rateLimit: { rate: 100, burst: 100 }, status: 429 };

/** Ordinary ways for a dependency to fail. */
export const scenarios: Readonly<Record<ScenarioName, Scenario & { description: string }>> = {
  flaky: {
    description: 'One request in five fails at random',
    arrivals: { rate: 100, duration: 30_000 },
    dependency: { failureShare: 0.2 },
  },
  'flaky-slow': {
    description: 'One request in five fails, and replies take from 50 ms to 2.7 s',
    arrivals: { rate: 500, duration: 20_000 },
    dependency: { failureShare: 0.2, latency: { min: 50, max: 2730 } },
  },
  'half-down': {
    description: 'Half of all requests fail',
    arrivals: { rate: 100, duration: 60_000 },
    dependency: { failureShare: 0.5 },
  },
  blip: {
    description: 'Down for 8 s, then back with room for 2.5 times the usual traffic',
    arrivals: { rate: 100, duration: 20_000 },
    dependency: { outages: [{ from: 5000, to: 13_000 }], rateLimit: { rate: 250, burst: 62.5 } },
  },
  'blip-fleet': {
    description: 'The blip at twice the rates, with the callers in 20 processes',
    arrivals: { rate: 200, duration: 20_000 },
    processes: 20,
    dependency: { outages: [{ from: 5000, to: 13_000 }], rateLimit: { rate: 500, burst: 125 } },
  },
  dead: {
    description: 'Every request fails, for two minutes',
    arrivals: { rate: 50, duration: 120_000 },
    dependency: { failureShare: 1 },
  },
  overload: {
    description: 'A server stalls for 5 s, then works through requests whose callers have left',
    arrivals: { rate: 100, duration: 90_000 },
    dependency: STALLING,
  },
  'overload-fleet': {
    description: 'The overload, with the callers in 10 processes',
    arrivals: { rate: 100, duration: 90_000 },
    processes: 10,
    dependency: STALLING,
  },
  batch: {
    description: '1,500 calls at once to an API that allows 100 a second',
    arrivals: { count: 1500 },
    lostAfter: 60_000,
    dependency: RATE_LIMITED,
  },
  'batch-concurrency': {
    description: 'The batch, 20 calls at a time',
    arrivals: { count: 1500 },
    options: { concurrency: 20 },
    lostAfter: 60_000,
    dependency: RATE_LIMITED,
  },
  poison: {
    description: 'One call in ten can never succeed, and one request in ten of the rest fails',
    arrivals: { rate: 100, duration: 60_000 },
    dependency: { poisonShare: 0.1, failureShare: 0.1 },
  },
  nested: {
    description: 'Three layers of retries above a dead dependency',
    arrivals: { rate: 1, duration: 20_000 },
    layers: 3,
    dependency: { failureShare: 1 },
  },
  herd: {
    description: '1,000 separate clients fail at one instant, and the server is back 5 s later',
    arrivals: { count: 1000 },
    processes: 1000,
    options: { baseDelay: 1000 },
    lostAfter: 60_000,
    dependency: { outages: [{ from: 0, to: 5000 }], rateLimit: { rate: 500, burst: 125 } },
  },
  contention: {
    description: '100 clients each need one write to the same row, under optimistic concurrency',
    arrivals: { count: 100 },
    processes: 100,
    options: { maxAttempts: 1_000_000, baseDelay: 10, maxDelay: 2000, pacing: false },
    lostAfter: 1_200_000,
    dependency: { contended: true, latency: { mean: 10, deviation: 2 } },
  },
  surge: {
    description: 'For 6 s, calls arrive at over twice the rate that 8 workers can serve',
    arrivals: { rate: 40, duration: 45_000, surges: [{ from: 5000, to: 11_000, rate: 180 }] },
    dependency: { latency: 5, queue: { rate: 80, workers: 8, spread: 3 }, timeout: 1500 },
  },
  flapping: {
    description: 'Down for 2 s in every 5',
    arrivals: { rate: 80, duration: 40_000 },
    dependency: { outages: [{ from: 3000, to: 5000, every: 5000 }] },
  },
  tenant: {
    description: 'One call in five is for a tenant that always gets 429 and Retry-After: 20',
    arrivals: { rate: 50, duration: 40_000 },
    dependency: { poisonShare: 0.2, errors: { poison: { status: 429, retryAfter: 20_000 } } },
  },
  'job-quota': {
    description: '2,000 calls at once to an API that allows 500 each minute, with Retry-After',
    arrivals: { count: 2000 },
    dependency: {
      latency: { min: 400, max: 2000 },
      quota: { limit: 500, per: 60_000 },
      errors: { limit: { status: 429, retryAfter: true, latency: 20 } },
    },
  },
  'job-connections': {
    description: '2,000 calls at once to a server that takes 25 at a time',
    arrivals: { count: 2000 },
    dependency: {
      latency: { min: 200, max: 800 },
      connections: 25,
      errors: { limit: { latency: 10 } },
    },
  },
  'job-moving-limit': {
    description: '3,000 calls at once to an API that allows 100 a second, then 25, then 100 again',
    arrivals: { count: 3000 },
    dependency: {
      ...RATE_LIMITED,
      changes: [{ from: 10_000, to: 30_000, rateLimit: { rate: 25, burst: 25 } }],
    },
  },
};
