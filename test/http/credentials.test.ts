import { CircuitOpenError, NotSentError } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test } from 'vitest';
import { heapInUse, rejection, track } from '../core/helpers.ts';
import { tokenLimits } from '../support/token-api.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});

const URL = 'http://127.0.0.1/items';
const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const as = (who) => ({ headers: { Authorization: `Bearer ${who}` } });
const spent = {
  'x-ratelimit-limit': '100',
  'x-ratelimit-remaining': '0',
  'x-ratelimit-reset': '40',
};

/** A `fetch` whose requests are answered as `reply` says. `sent` has who sent each, and when. */
function api(reply, options = {}) {
  const sent = [];
  const fetch = createFetch({
    clock,
    random: seededRandom(1),
    async fetch(_url, init) {
      const who = new Headers(init.headers).get('authorization')?.slice('Bearer '.length);
      sent.push({ who, at: clock.now() });
      const answer = reply(who);
      await clock.sleep(20);
      return new Response(null, answer);
    },
    ...options,
  });
  return { fetch, sent };
}

const steadily = (rate, seconds, call) =>
  Promise.all(
    many(rate * seconds, (index) => clock.sleep((index * 1000) / rate).then(() => call(index))),
  );

test.each([
  ['Authorization', (who) => [URL, as(who)]],
  ['X-Api-Key', (who) => [URL, { headers: [['X-Api-Key', who]] }]],
  ['a cookie', (who) => [URL, { headers: new Headers({ cookie: `session=${who}` }) }]],
  ["a Request's header", (who) => [new Request(URL, { headers: { 'private-token': who } })]],
  ['the query', (who) => [`${URL}?page=${clock.now()}&key=${who}`]],
])('a spent quota holds only those with the same credential, in %s', async (_, args) => {
  const { fetch, sent } = api(() => ({ headers: spent }));
  await clock.run(fetch(...args('ann')));
  const calls = [fetch(...args('ann')), fetch(...args('bob')), fetch(URL)];
  expect(fetch.stats().queued).toBe(1);
  await clock.run(Promise.all(calls));
  expect(sent.map(({ at }) => at)).toEqual([0, 20, 20, 40_020]);
});

test('headers that are no credential do not split a quota', async () => {
  const { fetch, sent } = api(() => ({ headers: spent }));
  for (const id of ['1', '2'])
    await clock.run(
      fetch(URL, { headers: { ...as('ann').headers, 'Idempotency-Key': id, 'X-Request-Id': id } }),
    );
  expect(sent[1].at).toBeGreaterThan(40_000);
});

test("one credential's wait holds its own calls, and no other's", async () => {
  const { fetch, sent } = api((who) =>
    who === 'ann' && clock.now() < 3000 ? { status: 429, headers: { 'retry-after': '3' } } : {},
  );
  const timeBob = async () => {
    const start = clock.now();
    await fetch(URL, as('bob'));
    return clock.now() - start;
  };
  const [ann, bob] = await clock.run(
    Promise.all([steadily(50, 3, () => fetch(URL, as('ann'))), steadily(50, 9, timeBob)]),
  );
  expect(ann.every(({ ok }) => ok)).toBe(true);
  expect(sent.filter(({ who, at }) => who === 'ann' && at < 3000).length).toBeLessThanOrEqual(10);
  expect(Math.max(...bob)).toBe(20);
});

test("each credential's job finds its own limit", async () => {
  const limitOf = (requests) => tokenLimits({ requests, tokens: 1 }, 1000, clock.now);
  const limits = { ann: limitOf(10), bob: limitOf(100) };
  const { fetch, sent } = api((who) => ({ status: limits[who](0).status }));
  const job = async (who, count) => {
    const responses = await Promise.all(many(count, () => fetch(URL, as(who))));
    expect(responses.every(({ ok }) => ok)).toBe(true);
    return clock.now();
  };
  const [ann, bob] = await clock.run(Promise.all([job('ann', 1000), job('bob', 2000)]));
  expect(ann).toBeLessThan(1.6 * 100_000);
  expect(bob).toBeLessThan(1.6 * 20_000);
  expect(sent.length).toBeLessThan(1.3 * 3000);
});

test("a call that is never sent is not given another credential's refusal", async () => {
  const { fetch } = api(() => ({ status: 429 }), { rateLimit: { limit: 1, per: 60_000 } });
  await clock.run(fetch(URL, { ...as('ann'), retry: false }));
  const unsent = (who) =>
    clock.run(rejection(fetch(URL, { ...as(who), retry: { totalTimeout: 50 } })));
  const [ann, bob] = [await unsent('ann'), await unsent('bob')];
  expect(ann).toBeInstanceOf(NotSentError);
  expect([ann.cause.response.status, bob.cause]).toEqual([429, undefined]);
});

describe('all credentials share', () => {
  test('an outage', async () => {
    const { fetch, sent } = api(() => ({ status: 503 }));
    await clock.run(steadily(20, 30, (index) => fetch(URL, as(index % 100))));
    expect(sent.length).toBeLessThan(1.2 * 600);
  });

  test('an outage that only the first has seen', async () => {
    const { fetch, sent } = api(() => ({ status: clock.now() < 50 ? 200 : 503 }));
    await clock.run(steadily(20, 5, () => fetch(URL, { ...as('ann'), retry: false })));
    for (const who of 'bcdef') track(fetch(URL, as(who)));
    await clock.advance(500);
    expect(sent.length).toBeLessThan(100 + 2 * 5);
  });

  test('the breaker', async () => {
    const { fetch } = api(() => ({ status: 503 }), {
      breaker: { minimumCalls: 3 },
      maxAttempts: 1,
    });
    for (const who of 'abc') await clock.run(fetch(URL, as(who)));
    await expect(fetch(URL, as('d'))).rejects.toThrow(CircuitOpenError);
  });

  test('concurrency', async () => {
    const { fetch, sent } = api(() => ({}), { concurrency: 1 });
    await clock.run(Promise.all(many(3, (who) => fetch(URL, as(who)))));
    expect(sent.map(({ at }) => at)).toEqual([0, 20, 40]);
  });
});

describe('signed requests', () => {
  test('are paced together', async () => {
    const take = tokenLimits({ requests: 50, tokens: 1 }, 1000, clock.now);
    const { fetch, sent } = api(() => ({ status: take(0).status }));
    const responses = await clock.run(Promise.all(many(3000, (index) => fetch(URL, as(index)))));
    expect(responses.every(({ ok }) => ok)).toBe(true);
    expect(sent.length).toBeLessThan(1.3 * 3000);
    expect(clock.now()).toBeLessThan(1.6 * 60_000);
  });

  test("obey each other's waits", async () => {
    const isClosed = (time) => time >= 1000 && time < 4000;
    const { fetch, sent } = api(() =>
      isClosed(clock.now()) ? { status: 429, headers: { 'retry-after': '3' } } : {},
    );
    await clock.run(steadily(50, 6, (index) => fetch(URL, as(index))));
    expect(sent.filter(({ at }) => isClosed(at)).length).toBeLessThanOrEqual(10);
  });

  test("are not held by each other's quotas, as they may be tenants", async () => {
    const { fetch } = api(() => ({ headers: spent }));
    for (let who = 0; who < 50; who++) await clock.run(fetch(URL, as(who)));
    expect(clock.now()).toBe(50 * 20);
  });

  test('do not grow memory', async () => {
    const response = new Response();
    const fetch = createFetch({ fetch: async () => response });
    let signature = 0;
    const heapAfter = async (count) => {
      for (let sent = 0; sent < count; sent++) await fetch(URL, as(signature++));
      return heapInUse();
    };
    const before = await heapAfter(3000);
    expect((await heapAfter(10_000)) - before).toBeLessThan(2_000_000);
  });
});

describe('180 calls where 100 a minute are allowed', () => {
  test.each([[{ concurrency: 20 }], [{}]])(
    'lose none, and are hardly refused, under %o',
    async (options) => {
      const take = tokenLimits({ requests: 100, tokens: 1_000_000 }, 60_000, clock.now);
      const { fetch, sent } = api(() => take(100), options);
      const responses = await clock.run(Promise.all(many(180, () => fetch(URL, as('ann')))));
      expect(responses.every(({ ok }) => ok)).toBe(true);
      expect(sent.length).toBeLessThanOrEqual(182);
      expect(clock.now()).toBeLessThan(1.25 * 48_000);
    },
  );
});

test.each([
  [500, 10_000_000, 2000],
  [5000, 200_000, 2000],
  [500, 200_000, 15_000],
  [60, 30_000, 300],
])(
  'at %d requests and %d tokens a minute, with replies of %d ms, few are refused',
  async (requests, tokens, latency) => {
    const random = seededRandom(2);
    const take = tokenLimits({ requests, tokens }, 60_000, clock.now);
    let refused = 0;
    const fetch = createFetch({
      clock,
      random,
      async fetch() {
        const answer = take(200 + 600 * random());
        if (answer.status === 429) refused++;
        await clock.sleep(answer.status === 429 ? 20 : latency * (0.3 + 1.4 * random()));
        return new Response(null, answer);
      },
    });
    const responses = await clock.run(Promise.all(many(2000, () => fetch(URL, as('ann')))));
    const minutes = Math.max(2000 / requests, (2000 * 500) / tokens) - 1;

    expect(responses.every(({ ok }) => ok)).toBe(true);
    expect(refused).toBeLessThan(20);
    expect(clock.now()).toBeLessThan(1.3 * (minutes * 60_000 + latency));
  },
);

test('of 1,900 calls, none is sent once the quota is spent for 40 minutes', async () => {
  const { fetch, sent } = api(() => ({ headers: { ...spent, 'x-ratelimit-reset': '2400' } }));
  await clock.run(fetch(URL, as('ann')));
  const errors = await clock.run(Promise.all(many(1900, () => rejection(fetch(URL, as('ann'))))));
  expect(errors.every((error) => error instanceof NotSentError)).toBe(true);
  expect(sent).toHaveLength(1);
});
