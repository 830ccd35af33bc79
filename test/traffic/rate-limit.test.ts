import { CircuitOpenError, createRetrier, NotSentError, retry, retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, instantRetries, seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { DEFAULT_POLICY } from '../../src/retry/policy.ts';
import { LocalBudget } from '../../src/traffic/budget.ts';
import { Quota } from '../../src/traffic/quota.ts';
import { RateLimiter } from '../../src/traffic/rate-limiter.ts';
import { Traffic } from '../../src/traffic/traffic.ts';
import { failing, heapInUse, rejection } from '../core/helpers.ts';
import { busiestSpan } from './spans.ts';

const ONE = { limit: 1, per: 1000 };
const TOKENS = { limit: 100, per: 1000, unit: 'tokens' };

function setUp(options) {
  const clock = createVirtualClock();
  const retrier = createRetrier({ clock, random: seededRandom(1), pacing: false, ...options });
  /** Gives the time at which the call started. */
  const start = (tokens?, more?) =>
    retrier.run(() => clock.now(), { cost: tokens && { tokens }, ...more });
  return { clock, retrier, start };
}

test('a burst goes at once up to the limit, and the rest as the span slides', async () => {
  const { clock, retrier, start } = setUp({ rateLimit: { limit: 2, per: 1000 } });
  const first = start();
  await clock.advance(600);
  const calls = [first, start(), start(), start(), start()];
  expect(retrier.stats().queued).toBe(3);
  await clock.advance(0);
  expect(clock.pending).toBe(1);
  expect(await clock.run(Promise.all(calls))).toEqual([0, 600, 1000, 1600, 2000]);
  expect([retrier.stats().queued, clock.pending]).toEqual([0, 0]);
});

test('no span holds more than any limit, whatever arrives, fails or is aborted', async () => {
  const call = fc.record({
    at: fc.nat(3000),
    tokens: fc.nat(100),
    failures: fc.nat(2),
    takes: fc.nat(500),
    totalTimeout: fc.option(fc.integer({ min: 1, max: 5000 }), { nil: undefined, freq: 2 }),
  });
  const property = fc.asyncProperty(
    fc.array(call, { maxLength: 40, size: 'max' }),
    fc.integer({ min: 1, max: 6 }),
    fc.boolean(),
    async (calls, limit, pacing) => {
      const { clock, retrier } = setUp({ rateLimit: [{ limit, per: 700 }, TOKENS], pacing });
      const starts = [];
      const outcomes = calls.map(async ({ at, tokens, failures, takes, totalTimeout }) => {
        await clock.sleep(at);
        const operation = async ({ attempt }) => {
          starts.push([clock.now(), tokens]);
          await clock.sleep(takes);
          if (attempt <= failures) throw new Error('busy');
        };
        await retrier.run(operation, { cost: { tokens }, totalTimeout }).catch((error) => {
          if (!totalTimeout && !pacing) throw error;
        });
      });
      await clock.run(Promise.all(outcomes));
      const times = starts.map(([time]) => time);
      expect(busiestSpan(times, 700)).toBeLessThanOrEqual(limit);
      expect(busiestSpan(starts, 1000)).toBeLessThanOrEqual(100);
      expect(retrier.stats()).toMatchObject({ queued: 0, inFlight: 0 });
    },
  );
  await fc.assert(property, { seed: 12, numRuns: 100 });
});

test.each(['createRetrier', 'createFetch'])(
  '%s counts an attempt from when it really starts, on a busy event loop',
  async (kind) => {
    const virtual = createVirtualClock();
    let busy = 0;
    const clock = { now: () => virtual.now() + busy, schedule: virtual.schedule };
    const options = { clock, rateLimit: { limit: 5, per: 1000 } };
    const starts = [];
    const send = async () => {
      starts.push(clock.now());
      busy += starts.length <= 10 ? 70 : 0;
      return new Response();
    };
    const retrier = createRetrier(options);
    const fetch = createFetch({ ...options, fetch: send });
    const calls = Array.from({ length: 20 }, () => {
      busy += 30;
      return kind === 'createFetch' ? fetch('http://127.0.0.1/') : retrier.run(send);
    });
    await virtual.run(Promise.all(calls));
    expect(busiestSpan(starts, 1000)).toBe(5);
  },
);

describe('costs', () => {
  test('cheap calls do not overtake a costly one', async () => {
    const { clock, start } = setUp({ rateLimit: TOKENS });
    const calls = [start(10), start(100), start(1), start()];
    expect(await clock.run(Promise.all(calls))).toEqual([0, 1000, 2000, 2000]);
  });

  test('those behind a costly call go as soon as it leaves', async () => {
    const { clock, start } = setUp({ rateLimit: TOKENS });
    const calls = [start(10), start(100, { totalTimeout: 50, fallback: () => 'left' }), start(1)];
    expect(await clock.run(Promise.all(calls))).toEqual([0, 'left', 50]);
  });

  test('the whole limit still fits after fractions', async () => {
    const { clock, start } = setUp({ rateLimit: { ...TOKENS, limit: 0.7 } });
    const calls = [0.1, 0.2, 0.3, 0.7].map((tokens) => start(tokens));
    expect(await clock.run(Promise.all(calls))).toEqual([0, 0, 0, 1000]);
  });

  test("a retrier's cost is the default, and a call's is read once", async () => {
    const { clock, start } = setUp({ rateLimit: TOKENS, cost: { tokens: 100 } });
    const cost = { tokens: 50 };
    const calls = [start(), start(undefined, { cost }), start(undefined, { cost })];
    cost.tokens = 1e6;
    expect(await clock.run(Promise.all(calls))).toEqual([0, 1000, 1000]);
  });

  test.each([
    [{ tokens: 101 }, 'cost.tokens must be from 0 to its rateLimit of 100; got 101'],
    [{ tokens: -1 }, 'cost.tokens must be'],
    [{ tokens: NaN }, 'cost.tokens must be'],
    [{ tokens: '5' }, 'cost.tokens must be'],
    [{ tokens: undefined }, 'cost.tokens must be'],
    [{ token: 1 }, 'cost.token is not the unit of any rateLimit'],
    [5, 'cost must be an object'],
    [new Map([['tokens', 1]]), 'cost must be an object'],
  ])('%o is refused', async (cost, message) => {
    const rateLimit = [{ ...TOKENS, limit: 500, per: 60_000 }, TOKENS];
    const operation = failing(0);
    await expect(createRetrier({ rateLimit }).run(operation, { cost })).rejects.toThrow(message);
    const fetch = createFetch({ rateLimit, fetch: operation });
    await expect(fetch('http://127.0.0.1/', { retry: { cost } })).rejects.toThrow(message);
    expect(() => createRetrier({ rateLimit, cost })).toThrow(message);
    expect(operation).not.toHaveBeenCalled();
  });

  test('a cost is refused where there is no rate limit', async () => {
    for (const run of [retry, createRetrier().run])
      await expect(run(() => 1, { cost: { tokens: 1 } })).rejects.toThrow('cost.tokens');
  });
});

test.each([
  [{ rateLimit: 5 }, 'rateLimit must be'],
  [{ rateLimit: [ONE, null] }, 'rateLimit must be'],
  [{ rateLimit: { per: 1000 } }, 'rateLimit.limit must be'],
  [{ rateLimit: { limit: 0.5, per: 1000 } }, 'rateLimit.limit must be'],
  [{ rateLimit: { ...TOKENS, limit: Infinity } }, 'rateLimit.limit must be'],
  [{ rateLimit: { limit: 1 } }, 'rateLimit.per must be'],
  [{ rateLimit: { limit: 1, per: 0 } }, 'rateLimit.per must be'],
  [{ rateLimit: { ...ONE, unit: '' } }, 'unit must be'],
  [{ rateLimit: { ...ONE, burst: 5 } }, 'unknown option burst'],
  [{ share: 'openai' }, 'share must be the result of shareLimits'],
])('%j is refused', (options, message) => {
  expect(() => createRetrier(options)).toThrow(message);
  expect(() => createFetch(options)).toThrow(message);
});

describe('waiting calls leave at once, and leave no timer', () => {
  async function expectGone({ clock, retrier }, calls, time) {
    const errors = await clock.run(Promise.all(calls.map(rejection)));
    expect([clock.now(), clock.pending, retrier.stats().queued]).toEqual([time, 0, 0]);
    return errors;
  }

  test('on an abort', async () => {
    const world = setUp({ rateLimit: ONE });
    const controller = new AbortController();
    await world.start();
    const calls = [1, 2].map(() => world.start(undefined, { signal: controller.signal }));
    world.clock.schedule(() => controller.abort('stop'), 10);
    expect(await expectGone(world, calls, 10)).toEqual(['stop', 'stop']);
    expect(await world.clock.run(world.start())).toBe(1000);
  });

  test('on totalTimeout, which events show as held', async () => {
    const onGiveUp = vi.fn();
    const world = setUp({ rateLimit: ONE, totalTimeout: 300, onGiveUp });
    await world.start();
    await expectGone(world, [world.start()], 300);
    expect(onGiveUp.mock.calls[0][0]).toMatchObject({ reason: 'timeout', attempt: 0, held: 300 });
  });

  test('on stopRetrying, even those that would then fit', async () => {
    const world = setUp({ rateLimit: TOKENS });
    await world.start(50);
    const calls = [world.start(100), world.start(1)];
    world.clock.schedule(world.retrier.stopRetrying, 10);
    for (const error of await expectGone(world, calls, 10)) {
      expect(error).toBeInstanceOf(NotSentError);
      expect(retryInfo(error).reason).toBe('stopped');
    }
  });

  test('when the breaker opens', async () => {
    const world = setUp({ rateLimit: ONE, breaker: { minimumCalls: 1 } });
    const slow = world.retrier.run(() => world.clock.sleep(10).then(failing()));
    for (const error of await expectGone(world, [slow, world.start(), world.start()], 10))
      expect(error).toBeInstanceOf(CircuitOpenError);
  });
});

test('a permit that is not used gives its cost to the next call', async () => {
  const { clock, retrier, start } = setUp({ rateLimit: { limit: 2, per: 1000 } });
  const controller = new AbortController();
  const calls = [
    start(),
    start(),
    retrier.run(() => controller.abort()),
    start(undefined, { signal: controller.signal }).catch(() => 'aborted'),
    start(),
  ];
  expect(await clock.run(Promise.all(calls))).toEqual([0, 0, undefined, 'aborted', 1000]);
});

test('retries wait too, past their schedule, and events show it', async () => {
  const onRetry = vi.fn();
  const { clock, retrier } = setUp({
    rateLimit: { limit: 1, per: 600_000 },
    ...{ pacing: true, backoff: [100], jitter: 'none', fallback: () => 'fallback', onRetry },
  });
  expect(await clock.run(retrier.run(failing(2)))).toBe('ok');
  expect(clock.now()).toBe(1_200_000);
  expect(onRetry.mock.calls[1][0]).toMatchObject({ waited: 600_000, held: 599_900 });
});

test('other limiters are not told of the time that a retry waited here', async () => {
  const clock = createVirtualClock();
  const traffic = new Traffic({ ...DEFAULT_POLICY, clock, rateLimit: ONE, breaker: true });
  const call = { attempts: 0, waited: 0, policy: {} };
  const admission = traffic.admit(call);
  admission.release(admission.acquire(), { health: 'unknown' });
  call.attempts = 1;
  await clock.run(new Promise(admission.acquire()));
  call.waited = clock.now();
  expect(admission).toMatchObject({ timeHeld: 1000, held: 0, waited: 0 });
});

test('instantRetries lifts the wait, and charges nothing', async () => {
  const { start } = setUp({ rateLimit: ONE });
  const restore = instantRetries();
  onTestFinished(restore);
  expect(await Promise.all([start(), start(), start()])).toEqual([0, 0, 0]);
  restore();
  expect(await start()).toBe(0);
});

test('it keeps time under fake timers', async () => {
  vi.useFakeTimers({ now: 0 });
  onTestFinished(() => void vi.useRealTimers());
  const retrier = createRetrier({ rateLimit: ONE });
  const calls = Promise.all([1, 2, 3].map(() => retrier.run(() => Date.now())));
  await vi.advanceTimersByTimeAsync(2000);
  expect(await calls).toEqual([0, 1000, 2000]);
});

describe('bounds', () => {
  test('a full queue refuses', () => {
    const limiter = new RateLimiter(new LocalBudget([ONE]), createVirtualClock(), 2);
    const acquire = () => limiter.acquire({ policy: {} });
    acquire();
    for (const _ of [1, 2]) acquire()(() => {});
    expect(acquire()).toBe('queue-full');
  });

  test('a huge limit has a short history, which errs by 0.1% of the span at most', async () => {
    const per = 1_000_000;
    const quota = new Quota({ limit: 1e9, per });
    const before = await heapInUse();
    for (let time = 0; time < per; time++) quota.record(1, time);
    expect((await heapInUse()) - before).toBeLessThan(2_000_000);
    expect(quota.used(1.5 * per)).toBeGreaterThanOrEqual(499_999);
    expect(quota.used(1.5 * per)).toBeLessThan(501_000);
  });
});

test('createFetch limits each key by itself, and drops none that has spent something', async () => {
  const clock = createVirtualClock();
  const send = async () => new Response(`${clock.now()}`);
  const fetch = createFetch({ clock, rateLimit: ONE, key: (url) => url.pathname, fetch: send });
  const start = async (key) => (await fetch(`http://127.0.0.1/${key}`)).text();
  for (let key = 0; key < 2500; key++) expect(await start(key)).toBe('0');
  const again = Array.from({ length: 2500 }, (_, key) => start(key));
  expect(new Set(await clock.run(Promise.all(again)))).toEqual(new Set(['1000']));
});
