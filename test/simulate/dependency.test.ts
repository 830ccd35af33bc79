import { simulate } from 'dasi/simulate';
import { describe, expect, test } from 'vitest';

const noRetry = { maxAttempts: 1, pacing: false };
const sum = (values) => values.reduce((total, value) => total + value, 0);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Sends one request at each of `times`, and tells how each was answered and how soon. */
async function replies(dependency, times) {
  const seen = [];
  let next = 0;
  const strategy = async (operation) => {
    const index = next++;
    await sleep(times[index]);
    const answer = await operation().then(
      () => 'ok',
      ({ code, status, headers }) => code ?? [status, ...Object.values(headers)].join(' wait '),
    );
    seen[index] = `${answer} in ${Math.round(performance.now() - times[index])}`;
  };
  await simulate({ arrivals: { count: times.length }, dependency }, { strategy });
  return seen.join(', ');
}

const hinted = { limit: { status: 429, retryAfter: true, latency: 1 } };

test.each([
  [
    'a quota starts afresh with each window',
    { quota: { limit: 2, per: 5000 }, errors: hinted },
    [0, 1000, 1500, 4999, 5000],
    'ok in 20, ok in 20, 429 wait 4 in 1, 429 wait 1 in 1, ok in 20',
  ],
  [
    'a bucket hints at its next token',
    { rateLimit: { rate: 0.25, burst: 1 }, errors: hinted },
    [0, 1000, 4000],
    'ok in 20, 429 wait 3 in 1, ok in 20',
  ],
  [
    'refusals that count put the next token off, by at most a second',
    { rateLimit: { rate: 2, burst: 1, refusalsCount: true } },
    [0, 0, 0, 0, 0, 1000, 2000],
    'ok in 20, 503 in 20, 503 in 20, 503 in 20, 503 in 20, 503 in 20, ok in 20',
  ],
  [
    'a request that one limit refuses uses nothing of another',
    { connections: 1, quota: { limit: 2, per: 9000 } },
    [0, 10, 20, 40],
    'ok in 20, 503 in 20, ok in 20, 503 in 20',
  ],
  [
    'a connection stays taken after its caller has timed out',
    { connections: 1, latency: 500, timeout: 100, errors: { limit: { latency: 5 } } },
    [0, 499, 500],
    'ETIMEDOUT in 100, 503 in 5, ETIMEDOUT in 100',
  ],
  [
    'an outage recurs, and can say when it ends',
    {
      outages: [{ from: 1000, to: 4000, every: 10_000 }],
      errors: { outage: { retryAfter: true } },
    },
    [999, 1000, 4000, 22_500, 24_000],
    'ok in 20, 503 wait 3 in 20, ok in 20, 503 wait 2 in 20, ok in 20',
  ],
  [
    'an outage can be silent',
    { outages: [{ from: 0, to: 50 }], timeout: 300, errors: { outage: { latency: 9000 } } },
    [0, 50],
    'ETIMEDOUT in 300, ok in 20',
  ],
  [
    'each kind of failure has its own reply',
    {
      poisonShare: 1,
      outages: [{ from: 5 }],
      errors: { poison: { status: 429, retryAfter: 1500 } },
    },
    [0, 5],
    '429 wait 2 in 20, 503 in 20',
  ],
  [
    'a change lasts for its period, and the later one wins',
    {
      changes: [
        { from: 100, to: 400, latency: 70 },
        { from: 200, to: 300, latency: 5, failureShare: 1 },
      ],
    },
    [0, 100, 200, 300, 400],
    'ok in 20, ok in 70, 503 in 5, ok in 70, ok in 20',
  ],
  [
    'a limit that appears counts the requests in progress',
    { latency: 100, changes: [{ from: 50, connections: 1 }] },
    [0, 0, 50, 100],
    'ok in 100, ok in 100, 503 in 100, ok in 100',
  ],
  [
    'a queue that slows down slows the work already in it',
    { latency: 0, queue: { rate: 10 }, changes: [{ from: 200, queue: { rate: 2 } }] },
    [0, 0, 0, 0],
    'ok in 100, ok in 200, ok in 700, ok in 1200',
  ],
])('%s', async (_, dependency, times, expected) => {
  expect(await replies(dependency, times)).toBe(expected);
});

test('dasi reads a simulated Retry-After as it does a real one', async () => {
  const { requests, duration } = await simulate(
    { arrivals: { count: 2 }, dependency: { quota: { limit: 1, per: 7000 }, errors: hinted } },
    { strategy: { pacing: false, jitter: 'none' } },
  );
  expect(requests).toBe(3);
  expect(duration).toBeGreaterThan(7000);
});

test('work that varies keeps the rate of its queue', async () => {
  const dependency = { latency: 0, queue: { rate: 100, workers: 4, spread: 10 } };
  const run = (concurrency) =>
    simulate({ arrivals: { count: 2000 }, dependency }, { strategy: { ...noRetry, concurrency } });
  const [{ duration }, other] = [await run(4), await run(2000)];
  expect(duration).not.toBe(20_000);
  for (const each of [duration, other.duration]) expect(each / 20_000).toBeCloseTo(1, 1);
});

test('a surge has its own rate', async () => {
  const arrivals = {
    rate: 100,
    duration: 30_000,
    surges: [{ from: 10_000, to: 20_000, rate: 500 }],
  };
  const { series } = await simulate({ arrivals, dependency: {} }, { strategy: noRetry });
  for (const [third, calls] of [1000, 5000, 1000].entries()) {
    const sent = sum(series.requests.slice(100 * third, 100 * third + 100));
    expect(Math.abs(sent / calls - 1)).toBeLessThan(0.1);
  }
});

describe('a job', () => {
  const bucket = { rateLimit: { rate: 100, burst: 100 } };
  test.each([
    [{}, 20],
    [bucket, 9020],
    [{ ...bucket, failureShare: 0.5 }, 19_020],
    [{ ...bucket, poisonShare: 0.5 }, 9020],
    [{ ...bucket, outages: [{ from: 0, to: 5000 }] }, 14_020],
    [{ ...bucket, changes: [{ from: 4000, rateLimit: { rate: 50, burst: 50 } }] }, 14_020],
    [{ quota: { limit: 300, per: 60_000 } }, 180_020],
    [{ connections: 10 }, 2000],
    [{ queue: { rate: 50, workers: 5, stalls: [{ from: 1000, to: 3000 }] } }, 22_020],
    [{ failureShare: 1 }, undefined],
    [
      {
        outages: [
          { from: 0, to: 2, every: 3 },
          { from: 1, to: 3, every: 3 },
        ],
      },
      undefined,
    ],
    [{ latency: 50, timeout: 10 }, undefined],
  ])('of 1,000 calls to %j ideally takes %d ms', async (dependency, expected) => {
    const { ideal } = await simulate(
      { arrivals: { count: 1000 }, dependency },
      { strategy: noRetry },
    );
    expect(ideal && Math.round(ideal)).toBe(expected);
  });

  const slow = { arrivals: { count: 3000 }, dependency: { latency: 60_000 } };
  const strategy = { ...noRetry, concurrency: 20 };

  test('runs for as long as calls settle, in a series of bounded length', async () => {
    const { series, ...result } = await simulate(slow, { strategy });
    expect(result).toMatchObject({ lost: 0, unfinished: 0, duration: 150 * 60_000 });
    expect(series.step).toBe(800);
    expect([sum(series.requests), sum(series.successes)]).toEqual([3000, 3000]);
    expect([0, 74, 75, -1].map((at) => series.pending.at(at))).toEqual([3000, 3000, 2980, 0]);
  });

  test('is held to a lostAfter that it sets', async () => {
    expect((await simulate({ ...slow, lostAfter: 30 * 60_000 }, { strategy })).lost).toBe(0.8);
  });

  test('may wait out a window of an hour, and even miss one', async () => {
    const dependency = { quota: { limit: 1, per: 3_600_000 } };
    const patient = (operation) => operation().catch(() => sleep(7_200_000).then(operation));
    const result = await simulate({ arrivals: { count: 2 }, dependency }, { strategy: patient });
    expect(result).toMatchObject({ lost: 0, unfinished: 0, ideal: 3_600_020 });
  });

  test('that stands still is cut off 20 minutes after its last call settled', async () => {
    const dependency = { latency: 0, queue: { rate: 1, stalls: [{ from: 2000 }] } };
    const result = await simulate({ arrivals: { count: 5 }, dependency }, { strategy: noRetry });
    expect(result).toMatchObject({
      lost: 0.6,
      unfinished: 3,
      duration: 1_202_000,
      ideal: undefined,
    });
  });
});
