// Troubles that are easy to mistake for one another, each at sizes where a mistake loses calls.
import { simulate } from 'dasi/simulate';
import { expect, test } from 'vitest';

const steady = (rate) => ({ rate, duration: 40_000 });
const varied = (typical) => ({ min: typical * 0.6, max: typical * 1.7 });
const quick = (status, more = {}) => ({ status, latency: 10, ...more });
const flapping = (every, down) => [{ from: 3000, to: 3000 + down, every }];
const rateLimit = (rate) => ({ rateLimit: { rate, burst: rate }, latency: varied(40) });
const pool = { latency: 1, queue: { rate: 60, workers: 6 }, timeout: 1200 };

const CASES = {
  'more processes than connections, refused with 503': {
    arrivals: { count: 400 },
    processes: 4,
    dependency: { connections: 3, latency: varied(900), errors: { limit: quick(503) } },
    most: { load: 3, time: 1.8 },
  },
  'a connection limit that falls': {
    arrivals: { count: 5000 },
    dependency: {
      connections: 60,
      latency: varied(250),
      errors: { limit: quick(503) },
      changes: [{ from: 6000, connections: 22 }],
    },
    most: { load: 1.15, time: 1.25 },
  },
  'a fixed concurrency above a connection limit': {
    arrivals: { count: 1500 },
    options: { concurrency: 19 },
    dependency: { connections: 13, latency: varied(800), errors: { limit: quick(503) } },
    most: { load: 1.3, time: 1.2 },
  },
  'a fixed concurrency above a rate limit': {
    arrivals: { count: 2500 },
    options: { concurrency: 16 },
    dependency: { ...rateLimit(40), errors: { limit: quick(429, { latency: 30 }) } },
    most: { load: 1.15, time: 1.2 },
  },
  'a rate limit that refuses with 503': {
    arrivals: { count: 2000 },
    dependency: { quota: { limit: 80, per: 2000 }, errors: { limit: quick(503) } },
    most: { load: 1.5, time: 1.3 },
  },
  'a rate limit that is up and down': {
    arrivals: { count: 4000 },
    dependency: { ...rateLimit(80), outages: flapping(1500, 300) },
    most: { load: 1.4, time: 1.6 },
  },
  'a worker pool that is up and down': {
    arrivals: { count: 3000 },
    dependency: { ...pool, outages: flapping(2500, 500) },
    most: { load: 1.4, time: 1.8 },
  },
  'a job with no limit, of which two fifths get 429 by chance': {
    arrivals: { count: 3000 },
    dependency: { failureShare: 0.4, latency: varied(200), errors: { failure: quick(429) } },
    most: { load: 1.8, seconds: 90 },
  },
  'two fifths of steady calls get 429 by chance': {
    arrivals: steady(60),
    dependency: { failureShare: 0.4, latency: varied(50), errors: { failure: quick(429) } },
    most: { load: 1.8, seconds: 90 },
  },
  'a large tenant has no quota, and is told of no wait': {
    arrivals: steady(60),
    dependency: { poisonShare: 0.45, latency: varied(50), errors: { poison: quick(429) } },
    most: { load: 4.5, seconds: 240 },
  },
  'a tenant has no quota, and the dependency is up and down': {
    arrivals: steady(25),
    processes: 8,
    dependency: {
      poisonShare: 0.2,
      latency: varied(30),
      outages: flapping(6000, 3800),
      errors: { poison: quick(429, { retryAfter: 90_000 }) },
    },
    most: { load: 2.5, seconds: 120 },
  },
  'an overload, and the dependency is up and down': {
    arrivals: { ...steady(30), surges: [{ from: 5000, to: 10_000, rate: 180 }] },
    dependency: { ...pool, outages: flapping(1100, 280) },
    most: { load: 2.6, seconds: 120 },
  },
};

test.each(Object.entries(CASES))('%s: no call is lost', async (_name, { most, ...scenario }) => {
  for (const seed of [1, 2, 3]) {
    const { lost, load, duration, ideal } = await simulate(scenario, { seed });
    expect(lost).toBeLessThanOrEqual(0.001);
    expect(load).toBeLessThan(most.load);
    expect(duration).toBeLessThan(most.time ? most.time * ideal : 1000 * most.seconds);
  }
});
