import { createRetrier, permanent, retry, retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { never, rejection } from '../core/helpers.ts';
import { answer, hang, ok, serve } from '../http/server.ts';
import { waitFor } from '../support/process.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const hedging = (options = {}) =>
  createRetrier({ clock, jitter: 'none', idempotent: true, hedge: { after: 100 }, ...options });

/** An operation whose attempts take these times, and then give their number or throw. */
const attempts = (...plan) =>
  vi.fn(async ({ attempt }) => {
    const [time, error] = plan[attempt - 1];
    await (time === Infinity ? never() : clock.sleep(time));
    if (error) throw error;
    return attempt;
  });
const abortsOf = (operation) => operation.mock.calls.map(([{ signal }]) => signal.aborted);
const down = new Error('down');

test.each([
  ['a prompt first attempt is alone', [[99]], 1, 99, [false]],
  ['the second wins', [[Infinity], [10]], 2, 110, [true, false]],
  ['the first still wins', [[150], [Infinity]], 1, 150, [false, true]],
  ['the second covers for the first', [[120, down], [50]], 2, 150, [false, false]],
  ['the first covers for the second', [[300], [10, down]], 1, 300, [false, false]],
  ['both fail, and a retry follows', [[120, down], [50, down], [1]], 3, 551, [false, false, false]],
  ['a quick failure is retried as ever', [[10, down], [500]], 2, 710, [false, false]],
])('%s', async (_, plan, winner, time, aborts) => {
  const retrier = hedging();
  const operation = attempts(...plan);
  expect([await clock.run(retrier.run(operation)), clock.now(), clock.pending]).toEqual([
    winner,
    time,
    0,
  ]);
  expect(abortsOf(operation)).toEqual(aborts);
  expect(retrier.stats()).toMatchObject({ calls: 1, retries: plan.length - 1, inFlight: 0 });
});

test.each([Object.assign(new Error('gone'), { status: 404 }), permanent(down)])(
  '%o does not wait for the other attempt',
  async (error) => {
    const operation = attempts([120, error], [Infinity]);
    expect(retryInfo(await rejection(clock.run(hedging().run(operation)))).reason).toBe(
      'permanent',
    );
    expect([clock.now(), abortsOf(operation)]).toEqual([120, [false, true]]);
  },
);

test.each([
  ['totalTimeout', () => ({ totalTimeout: 500 }), 500],
  ['attemptTimeout', () => ({ attemptTimeout: 500, maxAttempts: 2 }), 600],
  [
    'an abort',
    () => {
      const controller = new AbortController();
      clock.schedule(() => controller.abort(), 500);
      return { signal: controller.signal };
    },
    500,
  ],
])('%s reaches both attempts, and the calls inside them', async (_, options, time) => {
  const cut = ({ signal }) => new Promise((_, reject) => signal.addEventListener('abort', reject));
  const inner = vi.fn(cut);
  await rejection(clock.run(hedging().run(() => retry(inner, { clock }), options())));
  expect([clock.now(), clock.pending, abortsOf(inner)]).toEqual([time, 0, [true, true]]);
});

test('the result that comes second is disposed of', async () => {
  const disposed = [];
  const open = async ({ attempt }) => {
    await clock.sleep(attempt === 1 ? 500 : 10);
    return { attempt, [Symbol.dispose]: () => disposed.push(attempt) };
  };
  expect((await clock.run(hedging().run(open))).attempt).toBe(2);
  await clock.advance(1000);
  expect(disposed).toEqual([1]);
});

test.each([
  ['with maxAttempts: 1', {}, { maxAttempts: 1 }],
  ['for a call that is not idempotent', {}, { idempotent: false }],
  ['past a rate limit', { rateLimit: { limit: 1, per: 1000 } }, {}],
])('there is no hedge %s', async (_, options, overrides) => {
  const operation = attempts([300], [1]);
  expect(await clock.run(hedging(options).run(operation, overrides))).toBe(1);
  expect([operation.mock.calls.length, clock.pending]).toEqual([1, 0]);
});

test.each([503, 429])(
  'hedges stop after a %i, and come back once the dependency is well',
  async (status) => {
    const retrier = hedging();
    await clock.run(retrier.run(attempts([1, Object.assign(new Error('no'), { status })], [1])));
    expect(await clock.run(retrier.run(attempts([300], [1])))).toBe(1);
    for (let call = 0; call < 30; call++) await clock.run(retrier.run(attempts([1])));
    expect(await clock.run(retrier.run(attempts([300], [1])))).toBe(2);
  },
);

/** Sends steady traffic, and gives the 99th percentile of its times and the requests for each call. */
async function play(options, latency) {
  let sent = 0;
  const retrier = hedging(options);
  const call = async (_, index) => {
    await clock.sleep(index * 5);
    const began = clock.now();
    await retrier.run(() => clock.sleep(latency(sent++)));
    return clock.now() - began;
  };
  const times = await clock.run(Promise.all(Array.from({ length: 5000 }, call)));
  return { p99: times.sort((a, b) => a - b)[4950], load: sent / times.length };
}

test.each([1, 1.5, 3])(
  'where 2%% of replies take 100 times as long and the rest vary %d-fold, p99 falls tenfold',
  async (spread) => {
    const random = seededRandom(spread * 10);
    const latency = () => 20 * spread ** random() * (random() < 0.02 ? 100 : 1);
    const [plain, hedged] = [
      await play({ hedge: false }, latency),
      await play({ hedge: true }, latency),
    ];
    expect(plain.p99 / hedged.p99).toBeGreaterThan(10);
    expect(hedged.load).toBeLessThan(1.1);
  },
);

test('hedges add at most a tenth even when every call is slow', async () => {
  const { load } = await play({ hedge: { after: 0 } }, () => 50);
  expect(load).toBeGreaterThan(1.05);
  expect(load).toBeLessThanOrEqual(1.1);
});

test('bad options are refused by name', async () => {
  expect(() => createRetrier({ hedge: true })).toThrow(/needs idempotent: true/);
  expect(() => hedging({ hedge: { after: -1 } })).toThrow(/after must be/);
  expect(() => hedging({ hedge: { delay: 5 } })).toThrow(/unknown option delay/);
  await expect(retry(never, { hedge: true })).rejects.toThrow(/hedge; use createRetrier/);
});

test('a result that both attempts give is not disposed of', async () => {
  const connection = { [Symbol.dispose]: vi.fn() };
  const shared = clock.sleep(200).then(() => connection);
  expect(await clock.run(hedging().run(() => shared))).toBe(connection);
  await clock.advance(1);
  expect(connection[Symbol.dispose]).not.toHaveBeenCalled();
});

describe('createFetch', () => {
  /** The hedge goes once the server has the first request, however slow the machine is. */
  async function hedgedFetch(replies, init = {}) {
    const server = await serve(...replies);
    const call = createFetch({ clock, hedge: { after: 100 } })(server.url, init);
    await waitFor('the first request', () => server.received.length);
    await clock.advance(100);
    return { server, call };
  }

  test('takes the hedge of a GET, and closes the slow request', async () => {
    const { server, call } = await hedgedFetch([hang, ok]);
    expect(await (await call).text()).toBe('done');
    await waitFor('the socket to close', () => !server.unfinished.size);
  });

  test('hears the quota of a hedge that wins, and not that of the request that failed', async () => {
    const left = (remaining) => ({ 'ratelimit-remaining': remaining, 'ratelimit-reset': 5 });
    const server = await serve(hang, hang, ok);
    const fetch = createFetch({ clock, hedge: { after: 100 }, shouldRetryResponse: hear });
    let heard = false;
    function hear() {
      heard = true;
    }
    const call = fetch(server.url);
    await waitFor('the first request', () => server.received.length);
    await clock.advance(100);
    await waitFor('the hedge', () => server.received.length === 2);
    const [first, second] = server.unfinished;
    answer(500, left(1000))(first);
    await waitFor('the failure', () => heard);
    answer(200, left(0))(second);
    await call;
    const next = fetch(server.url);
    expect(fetch.stats()).toMatchObject({ inFlight: 0, queued: 1 });
    await clock.advance(6000);
    expect((await next).status).toBe(200);
  });

  test('closes the body of a hedge that failed', async () => {
    const { server, call } = await hedgedFetch([
      hang,
      (response) => response.writeHead(503).write('no'),
    ]);
    await waitFor('the hedge', () => server.received.length === 2);
    answer(200, {}, 'first')([...server.unfinished][0]);
    expect(await (await call).text()).toBe('first');
    await waitFor('the socket to close', () => !server.unfinished.size);
  });

  test("the caller's abort ends a download that the hedge began", async () => {
    const controller = new AbortController();
    const { call } = await hedgedFetch([hang, (response) => response.write('start')], {
      signal: controller.signal,
    });
    const text = (await call).text();
    controller.abort('stop');
    expect(await rejection(text)).toBe('stop');
  });

  test.each([
    { method: 'POST' },
    { method: 'PUT' },
    { method: 'POST', retry: { idempotent: true } },
    { retry: false },
  ])('never hedges %o', async (init) => {
    const { server, call } = await hedgedFetch([hang, ok], init);
    expect(clock.pending).toBe(0);
    answer(200, {}, 'first')([...server.unfinished][0]);
    expect([await (await call).text(), server.received.length]).toEqual(['first', 1]);
  });
});
