// A consumer in front of a limited or failing dependency, on virtual time and with a broker in memory.
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { describe, expect, test } from 'vitest';
import { LONGEST_RUNG, rungFor } from '../../src/queues/format.ts';
import { queuePolicy } from '../../src/queues/options.ts';
import { Worker } from '../../src/queues/worker.ts';

const MINUTE = 60_000;

function fail(): never {
  throw new Error('failed');
}

function throttled(headers = {}): never {
  throw Object.assign(new Error('slow down'), { status: 429, headers });
}

/** It keeps `concurrency` messages in hand, and a retry joins the back unless `retriesFirst`. */
function setUp(handler, options = {}, retriesFirst = false) {
  const clock = createVirtualClock();
  const policy = queuePolicy({ clock, random: seededRandom(7), ...options }, LONGEST_RUNG);
  const tally = { runs: 0, retried: 0, dead: 0, handledAt: new Map() };
  const worker = new Worker(async (id, context) => {
    tally.runs++;
    await handler(id, clock, context);
    tally.handledAt.set(id, clock.now());
  }, policy);
  const { signal } = new AbortController();
  const ready = [];
  let inHand = 0;
  function pump() {
    while (inHand < policy.concurrency && ready.length) {
      const { id, attempt } = ready.shift();
      inHand++;
      worker
        .handle({
          ...{ message: id, attempt, recounted: 0, waited: 0, signal, roundUp: rungFor },
          holdUntil: clock.now() + 10 * MINUTE,
          acknowledge() {},
          async redeliver(delay, notes) {
            const next = { id, attempt: Number(notes['dasi-attempts']) + 1 };
            if (next.attempt > attempt) tally.retried++;
            clock.schedule(() => ready[retriesFirst ? 'unshift' : 'push'](next) && pump(), delay);
          },
          deadLetter: async () => void tally.dead++,
        })
        .then(() => inHand-- && pump());
    }
  }
  function send(count: number, first = 0) {
    for (let at = 0; at < count; at++) ready.push({ id: first + at, attempt: 1 });
    pump();
  }
  return { clock, tally, send };
}

/** An API that takes 200 requests a second and 10 ms over each. */
function limitedApi(kind: string, headers = {}) {
  let tokens = 200;
  let last = 0;
  return async (_, clock) => {
    const now = clock.now();
    if (kind === 'bucket') tokens = Math.min(200, tokens + (now - last) / 5);
    else if (Math.floor(now / 1000) > Math.floor(last / 1000)) tokens = 200;
    last = now;
    const isRefused = tokens < 1;
    if (!isRefused) tokens--;
    await clock.sleep(isRefused ? 1 : 10);
    if (isRefused) throttled(headers);
  };
}

describe('5,000 messages and an API that takes 200 a second', () => {
  const cases = [4, 10, 100].flatMap((concurrency) =>
    ['bucket', 'window'].flatMap((kind) =>
      [{}, { 'retry-after': '1' }].map((headers) => ({ concurrency, kind, headers })),
    ),
  );
  test.for(cases)('$concurrency handlers, a $kind, $headers', async (each) => {
    const { concurrency, kind, headers } = each;
    for (const maxAttempts of [undefined, 3]) {
      const { clock, tally, send } = setUp(limitedApi(kind, headers), { concurrency, maxAttempts });
      send(5000);
      await clock.advance(2 * MINUTE);
      expect([tally.handledAt.size, tally.dead]).toEqual([5000, 0]);
      expect(tally.runs / 5000).toBeLessThan(1.2);
      if (maxAttempts) expect(tally.retried).toBe(tally.runs - 5000);
      else expect(tally.retried).toBeLessThan(100);
    }
  });

  test.for([1, 2])('with maxAttempts: %i no message is run more often', async (maxAttempts) => {
    const api = limitedApi('window');
    const runs = Array(5000).fill(0);
    const handler = (id, clock) => ++runs[id] && api(id, clock);
    const { clock, tally, send } = setUp(handler, { concurrency: 100, maxAttempts });
    send(5000);
    await clock.advance(2 * MINUTE);
    expect([Math.max(...runs), tally.handledAt.size + tally.dead]).toEqual([maxAttempts, 5000]);
  });

  test('with rateLimit none is refused', async () => {
    const rateLimit = { limit: 200, per: 1000 };
    const { clock, tally, send } = setUp(limitedApi('window'), { rateLimit });
    send(5000);
    await clock.advance(MINUTE);
    expect([tally.handledAt.size, tally.runs]).toEqual([5000, 5000]);
  });
});

describe('a limiter costs no message', () => {
  test('however long rateLimit holds it', async () => {
    const options = { rateLimit: { limit: 1, per: 60 * MINUTE }, maxAttempts: 1 };
    const attempts = [];
    const { clock, tally, send } = setUp((_, __, { attempt }) => attempts.push(attempt), options);
    send(5);
    await clock.advance(3.5 * 60 * MINUTE);
    expect(attempts).toEqual([1, 1, 1, 1]);
    await clock.advance(60 * MINUTE);
    expect([tally.handledAt.size, tally.dead]).toEqual([5, 0]);
  });

  test('when everything is refused for longer than the pacer waits', async () => {
    const { clock, tally, send } = setUp((_, clock) => clock.now() < 8 * MINUTE && throttled());
    send(2000);
    await clock.advance(8 * MINUTE);
    expect(tally.runs).toBeLessThan(1000);
    await clock.advance(30 * MINUTE);
    expect([tally.handledAt.size, tally.dead]).toEqual([2000, 0]);
  });
});

describe('bad messages hold up no others', () => {
  test.for([
    { bad: 'one in ten fails', isBad: (id) => id % 10 === 0, failure: fail },
    { bad: 'one in two fails', isBad: (id) => id % 2 === 0, failure: fail },
    { bad: 'the last twelve fail too', isBad: (id) => id % 10 === 0 || id > 4987, failure: fail },
    {
      bad: 'one in ten fails slowly',
      isBad: (id) => id % 10 === 0,
      failure: (clock) => clock.sleep(20).then(fail),
    },
    { bad: 'one in ten is throttled', isBad: (id) => id % 10 === 0, failure: () => throttled() },
    {
      bad: 'one in ten is told to wait',
      isBad: (id) => id % 10 === 0,
      failure: () => throttled({ 'retry-after': '5' }),
      // A run of such refusals looks like a spent quota, until a probe gets through.
      mayWait: 1,
    },
  ])('when $bad', async ({ isBad, failure, mayWait = 0 }) => {
    const { clock, tally, send } = setUp(async (id, clock) => {
      await clock.sleep(1);
      if (id < 5000 && isBad(id)) await failure(clock);
    });
    send(5000);
    await clock.advance(10_000);
    const sentAt = new Map();
    for (let id = 5000; id < 5020; id++) {
      sentAt.set(id, clock.now());
      send(1, id);
      await clock.advance(2000);
    }
    await clock.advance(5000);
    const lates = [...sentAt].map(([id, at]) => tally.handledAt.get(id) - at);
    expect(lates.filter((late) => late >= 2000).length).toBeLessThanOrEqual(mayWait);
    expect(Math.max(...lates)).toBeLessThan(5000);
  });
});

test.for([false, true])(
  'an outage of half an hour dead-letters under 2% (retries first: %s)',
  async (retriesFirst) => {
    const handler = (_, clock) => clock.now() < 30 * MINUTE && fail();
    const { clock, tally, send } = setUp(handler, {}, retriesFirst);
    send(5000);
    await clock.advance(60 * MINUTE);
    expect(tally.handledAt.size + tally.dead).toBe(5000);
    expect(tally.dead).toBeLessThan(100);
  },
);
