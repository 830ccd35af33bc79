import {
  CircuitOpenError,
  createRetrier,
  NotReadyError,
  NotSentError,
  permanent,
  QueueFullError,
  retryInfo,
  TimeoutError,
} from 'dasi';
import { simulate } from 'dasi/simulate';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { failing, never, rejection, runScript, throwing, track } from '../core/helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});

const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const retrierWith = (options = {}) => createRetrier({ clock, random: seededRandom(1), ...options });
const all = (count, make) => clock.run(Promise.all(many(count, make)));
const reasonsOf = (errors) => [...new Set(errors.map((error) => retryInfo(error).reason))];

function refusal(status, wait?) {
  const headers = wait ? { 'retry-after': `${Math.ceil(wait / 1000)}` } : {};
  return Object.assign(new Error(`status ${status}`), { status, headers });
}

/** A dependency that fails a request with whatever `judge` gives. `sent` has the time of each. */
function dependency(judge: (item?) => unknown = () => undefined, latency = 20) {
  const sent = [];
  const call = async (item?) => {
    sent.push(clock.now());
    const error = judge(item);
    await clock.sleep(latency);
    if (error) throw error;
    return 'ok';
  };
  return { sent, call };
}

/** Allows `rate` a second, and says nothing of that but 429. */
function limitedTo(rate, latency = 20) {
  let [tokens, at] = [rate, 0];
  return dependency(() => {
    tokens = Math.min(rate, tokens + ((clock.now() - at) * rate) / 1000);
    at = clock.now();
    if (tokens < 1) return refusal(429);
    tokens--;
  }, latency);
}

const closedUntil = (end) => dependency(() => clock.now() < end && refusal(429, end - clock.now()));

/** Makes `rate` calls a second. Gives how long each took, and its error if it failed. */
function steadily(rate, seconds, call) {
  return all(rate * seconds, async (index) => {
    await clock.sleep((index * 1000) / rate);
    const start = clock.now();
    const error = await call(index).then(
      () => undefined,
      (thrown) => thrown,
    );
    return { took: clock.now() - start, error };
  });
}

const failuresIn = (calls) => calls.map(({ error }) => error).filter(Boolean);
const longest = (calls) => Math.max(...calls.map(({ took }) => took));

/** Reads a job to its end. Gives its outcomes, and the error that ended it, if any. */
function drain(job) {
  const outcomes = [];
  const read = async () => {
    for await (const outcome of job) outcomes.push(outcome);
  };
  return clock.run(
    read().then(
      () => ({ outcomes, error: undefined }),
      (error) => ({ outcomes, error }),
    ),
  );
}

/** A retrier that has just seen twenty failures, and so holds the next retry. */
async function afterOutage(options = {}) {
  const retrier = retrierWith(options);
  await Promise.allSettled(many(20, () => retrier.run(failing(), { maxAttempts: 1 })));
  return retrier;
}

test('a lone call keeps to its own schedule', async () => {
  const error = await rejection(clock.run(retrierWith({ jitter: 'none' }).run(failing())));
  expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 8, waited: 22_600 });
});

test('stats counts calls, retries and give-ups, and what is running and held', async () => {
  const retrier = await afterOutage({ jitter: 'none' });
  const controller = new AbortController();
  const running = retrier.run(() => clock.sleep(9000));
  const calls = many(10, () => retrier.run(failing(), { signal: controller.signal }));
  const settled = Promise.allSettled([...calls, running]);
  await clock.advance(200);
  const { retries, ...rest } = retrier.stats();
  expect(rest).toEqual({ calls: 31, gaveUp: 20, inFlight: 1, queued: 10 - retries });
  controller.abort();
  await clock.run(settled);
  expect(retrier.stats()).toEqual({ calls: 31, retries, gaveUp: 20, inFlight: 0, queued: 0 });
});

describe('while the dependency is well', () => {
  test.each([
    [5, 20],
    [200, 20],
    [200, 8000],
    [1000, 500],
  ])('%d calls a second that take %d ms never wait', async (rate, latency) => {
    const retrier = retrierWith();
    const calls = await steadily(rate, 10, () => retrier.run(() => clock.sleep(latency)));
    expect(longest(calls)).toBeCloseTo(latency);
  });

  test.each([20, 500, 3000, 60_000])(
    'a burst of 1,000 ramps up within six round trips of %d ms, or 6 s',
    async (latency) => {
      const retrier = retrierWith();
      const { sent, call } = dependency(undefined, latency);
      await all(1000, () => retrier.run(call));
      expect(sent.filter((time) => time === 0).length).toBeLessThan(200);
      expect(sent.at(-1)).toBeLessThanOrEqual(6 * Math.min(latency, 1000));
    },
  );

  test('a burst of calls that call their own retrier does not stall', async () => {
    const retrier = retrierWith();
    await all(1000, () => retrier.run(() => retrier.run(() => clock.sleep(20))));
    expect(clock.now()).toBeLessThan(10_000);
  });
});

describe('a refusal with a wait', () => {
  test('holds other and new calls too, but for a few probes', async () => {
    const retrier = retrierWith();
    const { sent, call } = closedUntil(3000);
    expect(failuresIn(await steadily(50, 6, () => retrier.run(call)))).toEqual([]);
    expect(sent.filter((time) => time < 3000).length).toBeLessThanOrEqual(10);
  });

  test('that concerns one tenant is lifted by the successes of others', async () => {
    const retrier = retrierWith();
    const { call } = dependency((index) => index % 10 === 0 && refusal(429, 600_000));
    const calls = await steadily(50, 30, (index) => retrier.run(() => call(index)));
    const others = calls.filter((_, index) => index % 10);
    expect(failuresIn(others)).toEqual([]);
    expect(longest(others)).toBeLessThan(2000);
    expect(longest(others.slice(200))).toBeLessThan(500);
  });

  test.each([1, 2, 3, 4, 5, 6])(
    'of a second, for a third of calls, loses none of the rest (%d)',
    async (seed) => {
      const retrier = retrierWith();
      const random = seededRandom(seed);
      const isSpent = many(3000, () => random() < 0.33);
      const { call } = dependency((index) => isSpent[index] && refusal(429, 1000));
      const calls = await steadily(75, 40, (index) => retrier.run(() => call(index)));
      expect(failuresIn(calls.filter((_, index) => !isSpent[index]))).toEqual([]);
    },
  );

  test('is lifted by a probe that fails without one', async () => {
    const retrier = retrierWith();
    const { call } = dependency((index) =>
      index ? clock.now() < 25_000 && refusal(503) : refusal(429, 3_600_000),
    );
    const calls = await steadily(20, 30, (index) => retrier.run(() => call(index)));
    expect(failuresIn(calls.slice(1))).toEqual([]);
    expect(longest(calls)).toBeLessThan(35_000);
  });

  test("is not prolonged by a probe that has a tenant's longer one", async () => {
    const retrier = retrierWith();
    let probes = 0;
    const { call } = dependency(
      () =>
        clock.now() < 20_000 &&
        refusal(429, clock.now() > 5000 && !probes++ ? 600_000 : 20_000 - clock.now()),
    );
    const calls = many(500, () => track(retrier.run(call)));
    await clock.advance(120_000);
    expect(calls.filter(({ value }) => value === 'ok')).toHaveLength(499);
  });

  test("holds another call for no longer than that one's maxRetryAfter", async () => {
    const retrier = retrierWith({ maxRetryAfter: 5000 });
    const { call } = closedUntil(2_400_000);
    const calls = await steadily(20, 20, () => retrier.run(call));
    expect(failuresIn(calls)).toHaveLength(400);
    expect(longest(calls)).toBeLessThanOrEqual(5100);
  });

  test('is waited out by another call whose totalTimeout has room for it', async () => {
    const retrier = retrierWith({ totalTimeout: 400_000 });
    const { call } = closedUntil(200_000);
    expect(failuresIn(await steadily(20, 2, () => retrier.run(call)))).toEqual([]);
  });

  test('of 40 minutes fails 1,900 calls with few of them sent', async () => {
    const retrier = retrierWith();
    const { sent, call } = closedUntil(2_400_000);
    const errors = await all(1900, () => rejection(retrier.run(call)));
    expect(sent.length).toBeLessThan(60);
    expect(errors.at(-1)).toBeInstanceOf(NotSentError);
    expect(clock.now()).toBeLessThan(120_000);
  });

  test('of 40 minutes is waited out by a job', async () => {
    const { sent, call } = closedUntil(2_400_000);
    expect(await clock.run(retrierWith().map(many(1900, Number), call))).toHaveLength(1900);
    expect(sent.filter((time) => time < 2_400_000).length).toBeLessThan(30);
    expect(clock.now()).toBeLessThan(1.15 * 2_400_000);
  });
});

describe('a backlog that is draining', () => {
  test.each([
    [100, 3000],
    [2, 1500],
  ])('at %d a second loses none of %d calls, and wastes little', async (rate, count) => {
    const retrier = retrierWith();
    const { sent, call } = limitedTo(rate);
    await all(count, () => retrier.run(call));
    expect(sent.length / count).toBeLessThan(1.3);
    expect(clock.now()).toBeLessThan((1.6 * 1000 * count) / rate);
  });

  describe('refuses one call more often than it has attempts', () => {
    async function unlucky(options) {
      const retrier = retrierWith(options);
      const { call } = limitedTo(5);
      const others = many(3000, () => track(retrier.run(call)));
      const job = track(
        retrier.map([0], (_, { attempt }) => (attempt > 8 ? call() : Promise.reject(refusal(429)))),
      );
      while (!job.settled) await clock.advance(10_000);
      expect(others.some(({ settled }) => settled)).toBe(true);
      return job;
    }

    test('which does not use them up', async () => {
      expect((await unlucky({})).value).toEqual(['ok']);
    });

    test('unless the caller set maxAttempts', async () => {
      const { error } = await unlucky({ maxAttempts: 8 });
      expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 8 });
    });
  });

  test('is bound by maxWait', async () => {
    const retrier = retrierWith({ pacing: { maxWait: 2000 } });
    const { call } = limitedTo(10);
    const calls = many(500, () => track(retrier.run(call)));
    await clock.advance(1900);
    expect(retrier.stats().gaveUp).toBe(0);
    await clock.advance(200);
    expect(retryInfo(calls.at(-1).error)).toMatchObject({ reason: 'paced', attempts: 0 });
  });

  test('is bound by maxQueued', async () => {
    const retrier = retrierWith({ pacing: { maxQueued: 100 } });
    const calls = many(500, () => track(retrier.run(never)));
    await clock.advance(0);
    const { queued, inFlight, gaveUp } = retrier.stats();
    expect([queued, gaveUp]).toEqual([100, 400 - inFlight]);
    expect(calls.at(-1).error).toBeInstanceOf(QueueFullError);
    expect(retryInfo(calls.at(-1).error).reason).toBe('paced');
  });

  test('is bound by totalTimeout', async () => {
    const retrier = retrierWith({ totalTimeout: 3000 });
    const { call } = limitedTo(10);
    const calls = many(500, () => track(retrier.run(call)));
    await clock.advance(3001);
    expect(calls.every(({ settled }) => settled)).toBe(true);
    expect(retryInfo(calls.at(-1).error).reason).toBe('timeout');
    expect(retrier.stats().queued).toBe(0);
  });

  test('is left at once by calls that are aborted', async () => {
    const controller = new AbortController();
    const retrier = retrierWith({ signal: controller.signal });
    const calls = many(500, () => track(retrier.run(never)));
    controller.abort('stop');
    expect([retrier.stats().queued, clock.pending]).toEqual([0, 0]);
    await clock.advance(0);
    expect(calls.at(-1).error).toBe('stop');
  });
});

test('a backlog that keeps growing is cut, and the dependency is kept busy', async () => {
  const retrier = retrierWith();
  const { call } = limitedTo(10);
  const calls = await steadily(20, 400, () => retrier.run(call));
  expect(failuresIn(calls).length).toBeGreaterThan(1000);
  expect(calls.length - failuresIn(calls).length).toBeGreaterThan(3000);
  expect(longest(calls)).toBeLessThan(240_000);
});

test('time in which the process was frozen does not count', async () => {
  let frozen = 0;
  const retrier = retrierWith({
    clock: { now: () => clock.now() + frozen, schedule: clock.schedule },
  });
  const { call } = dependency(() => !frozen && refusal(503));
  void clock.sleep(2000).then(() => {
    frozen = 43_000;
  });
  expect(failuresIn(await steadily(100, 2, () => retrier.run(call)))).toEqual([]);
});

describe('in an outage', () => {
  test('steady first attempts go at once, retries trickle, and calls give up', async () => {
    const retrier = retrierWith();
    const { sent, call } = dependency(() => refusal(503));
    const calls = await steadily(20, 60, () => retrier.run(call));
    expect(failuresIn(calls).map(({ status }) => status)).toEqual(Array(1200).fill(503));
    expect(sent.length).toBeLessThan(1.15 * 1200);
    expect(longest(calls)).toBeLessThan(45_000);
    expect(clock.pending).toBe(0);
  });

  test('probes find a recovery with no other traffic', async () => {
    const retrier = retrierWith();
    const { call } = dependency(() => clock.now() < 20_000 && refusal(503));
    expect(failuresIn(await steadily(100, 2, () => retrier.run(call)))).toEqual([]);
    expect(clock.now()).toBeLessThan(32_000);
  });

  test('a call with a fallback is not held beyond its own schedule', async () => {
    const retrier = retrierWith({ maxAttempts: 2, fallback: () => 'replica' });
    const { call } = dependency(() => refusal(503));
    const calls = await steadily(50, 20, () => retrier.run(call));
    expect(failuresIn(calls)).toEqual([]);
    expect(calls.map(({ took }) => took).sort((a, b) => a - b)[500]).toBeLessThan(300);
    expect(longest(calls)).toBeLessThan(1000);
  });

  test('maxWait covers all the holds of one call together', async () => {
    const retrier = await afterOutage({
      baseDelay: 0,
      maxAttempts: 1000,
      pacing: { maxWait: 9000 },
    });
    const { reason, attempts, waited } = retryInfo(
      await rejection(clock.run(retrier.run(failing()))),
    );
    expect([reason, Math.round(waited)]).toEqual(['paced', 9000]);
    expect(attempts).toBeGreaterThan(1);
  });

  test('polling is not held', async () => {
    const retrier = await afterOutage({ jitter: 'none' });
    await all(10, () => retrier.run(({ attempt }) => attempt, { until: (value) => value > 2 }));
    expect(clock.now()).toBe(600);
  });

  test('nothing is remembered after ten idle minutes', async () => {
    const retrier = await afterOutage({ jitter: 'none' });
    await clock.advance(600_000);
    await all(3, () => retrier.run(failing(1)));
    expect(clock.now()).toBe(600_200);
  });

  test('pacing: false is plain backoff', async () => {
    const retrier = await afterOutage({ pacing: false, jitter: 'none' });
    await all(500, () => rejection(retrier.run(() => Promise.reject(refusal(429)))));
    expect([retrier.stats().retries, clock.now()]).toEqual([3500, 22_600]);
  });
});

describe.each([503, 429])('a dependency that only ever answers %d', (status) => {
  test('ends a job with that error, and the rest is not burnt', async () => {
    const { sent, call } = dependency(() => refusal(status));
    const { outcomes, error } = await drain(retrierWith().mapSettled(many(20_000, Number), call));
    expect((error.cause ?? error).status).toBe(status);
    expect(Math.max(sent.length, outcomes.length)).toBeLessThan(300);
    expect(clock.now()).toBeLessThan(600_000);
    expect(clock.pending).toBe(0);
  });

  test('makes a backlog give up, with that error or with it as the cause', async () => {
    const retrier = retrierWith();
    const { sent, call } = dependency(() => refusal(status));
    const errors = await all(3000, () => rejection(retrier.run(call)));
    expect(errors.every((error) => (error.cause ?? error).status === status)).toBe(true);
    expect(errors.at(-1).name).toBe('NotSentError');
    expect(reasonsOf(errors.slice(-2000))).toEqual(['paced']);
    expect(sent.length).toBeLessThan(300);
    expect(clock.now()).toBeLessThan(600_000);
  });
});

describe('a job on a dependency with no limit', () => {
  const items = many(3000, Number);
  const healthy = () => clock.sleep(50);
  const reasons = (outcomes) => reasonsOf(outcomes.flatMap(({ reason }) => reason ?? []));

  test.each([1, 60])('gives each of %d items that always hang its 8 attempts', async (count) => {
    const operation = (item) => ((item + 1) % (3000 / count) ? healthy() : never());
    const retrier = retrierWith({ attemptTimeout: 2000 });
    const { outcomes, error } = await drain(retrier.mapSettled(items, operation));
    expect([error, reasons(outcomes)]).toEqual([undefined, ['exhausted']]);
    expect(retrier.stats()).toMatchObject({ gaveUp: count, retries: 7 * count });
    expect(clock.now()).toBeLessThan(60_000);
  });

  test.each([
    [0, 20, undefined],
    [0, 50, undefined],
    [1000, 20, 10],
  ])(
    'gets past bad items from %d on, %d in a row (concurrency %s)',
    async (from, count, concurrency) => {
      const { call } = dependency((item) => item >= from && item < from + count && refusal(500));
      const { outcomes, error } = await drain(
        retrierWith().mapSettled(items, call, { concurrency }),
      );
      expect(error).toBeUndefined();
      expect(outcomes.filter(({ reason }) => !reason)).toHaveLength(3000 - count);
    },
  );

  test('is back to full speed soon after an outage', async () => {
    const { call } = dependency(() => clock.now() > 100 && clock.now() < 4100 && refusal(503), 30);
    await clock.run(retrierWith().map(items, call));
    expect(clock.now()).toBeLessThan(8000);
  });

  test('runs though the job before it has just given up', async () => {
    const retrier = retrierWith();
    await drain(retrier.mapSettled(items, dependency(() => refusal(503)).call));
    expect(await clock.run(retrier.map(items, healthy))).toHaveLength(3000);
  });

  test('ramps up though its first items came from a cache', async () => {
    await clock.run(retrierWith().map(items, (item) => clock.sleep(item < 100 ? 1 : 1000)));
    expect(clock.now()).toBeLessThan(12_000);
  });
});

test('one stray timeout does not hold slower calls after it', async () => {
  const retrier = retrierWith({ attemptTimeout: 1000 });
  await steadily(10, 2, () => retrier.run(() => clock.sleep(10)));
  await clock.run(retrier.run(({ attempt }) => attempt > 1 || never()));
  const start = clock.now();
  await all(20, () => retrier.run(() => clock.sleep(600)));
  expect(clock.now() - start).toBeCloseTo(600);
});

test('attempts that hang do not stall a job that is held to a rate', async () => {
  const retrier = retrierWith({ attemptTimeout: 25_000 });
  const { call } = limitedTo(10);
  const operation = (item, { attempt }) => (item % 50 === 49 && attempt === 1 ? never() : call());
  await clock.run(retrier.map(many(1000, Number), operation));
  expect(clock.now()).toBeLessThan(1.5 * 100_000);
});

test('calls get through if first attempts begin to fail always, after a good start', async () => {
  const retrier = retrierWith();
  await steadily(20, 5, () => retrier.run(() => clock.sleep(20)));
  const operation = ({ attempt }) => attempt > 1 || Promise.reject(refusal(503));
  expect(failuresIn(await steadily(100, 60, () => retrier.run(operation)))).toEqual([]);
});

test('a pause between two jobs is not taken for a lower limit', async () => {
  const retrier = retrierWith();
  const { call } = limitedTo(100);
  await clock.run(retrier.map(many(1000, Number), call));
  await clock.advance(40_000);
  const start = clock.now();
  await clock.run(retrier.map(many(1000, Number), call));
  expect(clock.now() - start).toBeLessThan(12_000);
});

test('an account with no credit ends a job in seconds', async () => {
  const noCredit = () => Object.assign(refusal(429), { code: 'insufficient_quota' });
  const { sent, call } = dependency(noCredit);
  const { error } = await drain(retrierWith().mapSettled(many(20_000, Number), call));
  expect([error.code, retryInfo(error).reason]).toEqual(['insufficient_quota', 'no-credit']);
  expect(sent.length).toBeLessThan(100);
  expect(clock.now()).toBeLessThan(5000);
});

describe('a call that gives up before any attempt', () => {
  const failure = refusal(503);
  const fail = (retrier) => rejection(retrier.run(throwing(failure), { maxAttempts: 1 }));
  const onePerMinute = { rateLimit: { limit: 1, per: 60_000 } };

  test.each([
    [
      NotSentError,
      onePerMinute,
      (retrier) => Promise.all([retrier.run(never), retrier.stopRetrying()]),
    ],
    [TimeoutError, onePerMinute, (retrier) => retrier.run(never, { totalTimeout: 100 })],
    [CircuitOpenError, { breaker: { minimumCalls: 1 } }, (retrier) => retrier.run(never)],
    [
      QueueFullError,
      { pacing: { maxQueued: 1 } },
      (retrier) => Promise.all(many(500, () => retrier.run(never))),
    ],
  ])('as %o is a NotSentError, caused by the latest failure', async (type, options, call) => {
    const retrier = retrierWith(options);
    await fail(retrier);
    const error = await clock.run(rejection(call(retrier)));
    expect(error.constructor).toBe(type);
    expect(error).toBeInstanceOf(NotSentError);
    expect(error.cause).toBe(failure);
  });

  test('has no cause once the dependency has succeeded', async () => {
    const retrier = retrierWith({ rateLimit: { limit: 2, per: 60_000 } });
    await fail(retrier);
    await retrier.run(() => 'ok');
    const error = await clock.run(rejection(retrier.run(never, { totalTimeout: 100 })));
    expect(error.cause).toBeUndefined();
  });

  test('is the only kind that is a NotSentError', async () => {
    const error = await clock.run(rejection(retrierWith().run(never, { totalTimeout: 100 })));
    expect(error).toBeInstanceOf(TimeoutError);
    for (const other of [error, undefined, 'down'])
      expect(other instanceof NotSentError).toBe(false);
  });
});

test.each([
  ['permanent errors', throwing(permanent(new Error('no')))],
  ['a 404', failing(Infinity, { status: 404 })],
  ['polling', throwing(new NotReadyError(0))],
])('%s neither holds retries nor opens the breaker', async (_name, operation) => {
  const retrier = retrierWith({ breaker: true, maxAttempts: 2, jitter: 'none' });
  await steadily(20, 5, () => retrier.run(operation));
  const start = clock.now();
  await all(3, () => retrier.run(failing(1)));
  expect(clock.now() - start).toBe(200);
});

test('retries that run for minutes do not starve the others', async () => {
  const retrier = retrierWith();
  many(15, () => retrier.run(({ attempt }) => (attempt === 1 ? Promise.reject('down') : never())));
  await clock.advance(20_000);
  expect(retrier.stats().inFlight).toBe(15);
  const calls = await steadily(30, 10, () => retrier.run(failing(1)));
  expect(failuresIn(calls)).toEqual([]);
  expect(longest(calls)).toBeLessThan(20_000);
});

test('a flaky endpoint is not starved by a dead one behind the same retrier', async () => {
  const dependency = { poisonShare: 0.5, failureShare: 0.2 };
  const { lost } = await simulate({ arrivals: { rate: 100, duration: 40_000 }, dependency });
  expect(lost).toBeLessThan(0.005);
});

test('a dependency that comes back slower for good is not taken to be overloaded for ever', async () => {
  const retrier = retrierWith({ attemptTimeout: 1000, jitter: 'full' });
  const random = seededRandom(2);
  const operation = async () => {
    const now = clock.now();
    await clock.sleep(now < 2000 ? 20 : now < 6000 ? 5000 : 600);
    if (now > 6000 && random() < 0.2) throw 'down';
  };
  const waits = [];
  for (let time = 0; time < 120_000; time += 50) {
    track(retrier.run(operation).then(() => time > 100_000 && waits.push(clock.now() - time)));
    await clock.advance(50);
  }
  await clock.advance(60_000);
  expect(waits).toHaveLength(399);
  expect(Math.max(...waits)).toBeLessThan(15_000);
});

test('while all is well the clock is read for few calls', async () => {
  const now = vi.fn(() => 0);
  const retrier = createRetrier({ clock: { now, schedule: clock.schedule }, breaker: true });
  for (let call = 0; call < 6400; call++) await retrier.run(() => call);
  expect(now.mock.calls.length).toBeLessThan(6400 / 10);
});

test('no timer keeps the process alive once nothing is running', async () => {
  const { stdout } = await runScript(`
    const retrier = createRetrier({ baseDelay: 1, concurrency: 30, pacing: { maxWait: 1e9 }, breaker: { minimumCalls: 500, cooldown: 1e9 } });
    await Promise.all(Array.from({ length: 40 }, () => retrier.run(({ attempt }) => attempt > 1 || Promise.reject('down'))));
    console.log(process.getActiveResourcesInfo().includes('Timeout'));`);
  expect(stdout).toBe('false\n');
});

test.each([
  [10, 20, 0],
  [1, 20, 0],
  [10, 1000, 0],
  [10, 20, 0.2],
])(
  'calls every %d ms that take %d ms all get through if only first attempts always fail',
  async (gap, latency, share) => {
    const retrier = retrierWith({ jitter: 'full' });
    const random = seededRandom(3);
    const operation = ({ attempt }) =>
      clock.sleep(latency).then(() => (attempt > 1 && random() >= share) || Promise.reject('down'));
    const calls = many(5000, (index) =>
      clock.sleep(index * gap).then(() => retrier.run(operation)),
    );
    await clock.run(Promise.all(calls));
    expect(clock.now()).toBeLessThan(5000 * gap + 60_000);
  },
);

test('holding a call does not ask an endless backoff about retries that never come', async () => {
  const backoff = vi.fn((retry) => [10, 20][retry - 1]);
  const retrier = createRetrier({ clock, backoff, totalTimeout: 20_000 });
  await clock.run(Promise.all(many(30, () => retrier.run(failing(1)))));
  expect(backoff).toHaveBeenCalledTimes(30);
});

test('once an outage is over the clock is again read for few calls', async () => {
  const now = vi.fn(() => 0);
  const retrier = await afterOutage({ clock: { now, schedule: clock.schedule } });
  for (let call = 0; call < 2000; call++) await retrier.run(() => call);
  now.mockClear();
  for (let call = 0; call < 1000; call++) await retrier.run(() => call);
  expect(now.mock.calls.length).toBeLessThan(1000 / 10);
});

test.each([
  [100, 100, 2],
  [10, 20, 50],
])(
  'at %d calls a second, with replies of %d ms and half failing in %d ms, retries flow',
  async (rate, replyTime, failureTime) => {
    const retrier = retrierWith({ jitter: 'full' });
    const random = seededRandom(4);
    const operation = () =>
      random() < 0.5
        ? clock.sleep(failureTime).then(() => Promise.reject({ status: 503 }))
        : clock.sleep(replyTime);
    const durations = many(3000, async (index) => {
      await clock.sleep((index * 1000) / rate);
      const start = clock.now();
      await retrier.run(operation).catch(() => {});
      return clock.now() - start;
    });
    const sorted = (await clock.run(Promise.all(durations))).sort((a, b) => a - b);
    expect(sorted[2940]).toBeLessThan(15_000);
  },
);

describe('what only looks like a limit', () => {
  describe.each([503, 429])('every call gets %d at first', (status) => {
    test.each([1, 2, 4])('%d times: a burst and a job get through', async (times) => {
      const operation = ({ attempt }) => attempt > times || Promise.reject(refusal(status));
      const retrier = retrierWith();
      await all(300, () => retrier.run(operation));
      await clock.run(retrierWith().map(many(300, Number), (_, context) => operation(context)));
      expect(clock.now()).toBeLessThan(30_000);
    });
  });

  test('a limit is still found behind first attempts that always fail', async () => {
    const { sent, call } = limitedTo(50);
    const operation = (_, { attempt }) => (attempt > 1 ? call() : Promise.reject(refusal(503)));
    await clock.run(retrierWith().map(many(2000, Number), operation));
    expect(sent.length).toBeLessThan(1.5 * 2000);
    expect(clock.now()).toBeLessThan(3 * 40_000);
  });

  test.each([
    ['stray 429s', (_, random) => random() < 0.06 && refusal(429)],
    ['a tenant with no quota', (item) => item % 12 === 0 && refusal(429, 5000)],
    ['items that always fail', (item) => item % 8 === 0 && refusal(503)],
  ])('%s do not hide the real limit from a job', async (_name, judge) => {
    const random = seededRandom(5);
    const { call } = limitedTo(80);
    const operation = (item) => {
      const error = judge(item, random);
      return error ? clock.sleep(10).then(() => Promise.reject(error)) : call();
    };
    let finishedAt = 0;
    const timed = (item) => operation(item).then(() => (finishedAt = clock.now()));
    const { outcomes } = await drain(
      retrierWith().mapSettled(many(4000, Number), timed, { ordered: false }),
    );
    const done = new Set(outcomes.filter(({ reason }) => !reason).map(({ item }) => item));
    expect(many(4000, Number).filter((item) => !done.has(item) && !judge(item, () => 1))).toEqual(
      [],
    );
    expect(finishedAt).toBeLessThan(1.6 * 50_000);
  });

  test('timeouts just above the usual reply time are no overload', async () => {
    const dependency = { latency: { mean: 100, deviation: 10 }, timeout: 110 };
    const { lost } = await simulate({ arrivals: { rate: 250, duration: 20_000 }, dependency });
    expect(lost).toBeLessThan(0.005);
  });

  test('a job keeps its pace where a busy event loop fires timers every 50 ms', async () => {
    const schedule = (callback, delay) =>
      clock.schedule(callback, Math.ceil((clock.now() + delay) / 50) * 50 - clock.now());
    const retrier = retrierWith({ clock: { now: clock.now, schedule } });
    await clock.run(retrier.map(many(6000, Number), limitedTo(200, 50).call));
    expect(clock.now()).toBeLessThan(1.4 * 30_000);
  });
});
