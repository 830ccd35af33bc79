import { createRetrier, NotReadyError, permanent, retryInfo } from 'dasi';
import { simulate } from 'dasi/simulate';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { failing, never, rejection, runScript, throwing, track } from '../core/helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});

const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const retrierWith = (options = {}) =>
  createRetrier({ clock, random: seededRandom(1), jitter: 'none', ...options });

/** A retrier that has just seen twenty failures, and so holds the next retry. */
async function afterOutage(options = {}) {
  const retrier = retrierWith(options);
  await Promise.allSettled(many(20, () => retrier.run(failing(), { maxAttempts: 1 })));
  return retrier;
}

test('a lone call keeps to its own schedule', async () => {
  const error = await rejection(clock.run(retrierWith().run(failing())));
  expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 8, waited: 22_600 });
});

test('stats counts calls, retries and give-ups, and what is running and held', async () => {
  const retrier = await afterOutage();
  const controller = new AbortController();
  const calls = many(50, () => retrier.run(failing(), { signal: controller.signal }));
  const settled = Promise.allSettled([...calls, retrier.run(() => clock.sleep(9000))]);
  await clock.advance(200);
  const { retries, ...rest } = retrier.stats();
  expect(rest).toEqual({ calls: 71, gaveUp: 20, inFlight: 1, queued: 50 - retries });
  controller.abort();
  await clock.run(settled);
  expect(retrier.stats()).toEqual({ calls: 71, retries, gaveUp: 20, inFlight: 0, queued: 0 });
});

describe('in an outage', () => {
  test('first attempts go at once, retries trickle, and calls give up after 30 s', async () => {
    const retrier = await afterOutage();
    const operation = failing();
    const calls = many(200, () => rejection(retrier.run(operation)));
    expect(operation).toHaveBeenCalledTimes(200);
    await clock.advance(30_199);
    expect(retrier.stats().gaveUp).toBe(20);
    const errors = await clock.run(Promise.all(calls));
    expect(new Set(errors.map((error) => retryInfo(error).reason))).toEqual(new Set(['paced']));
    expect(retryInfo(errors.at(-1))).toMatchObject({ attempts: 1, waited: 30_200 });
    expect(retrier.stats().retries).toBeGreaterThan(20);
    expect(retrier.stats().retries).toBeLessThan(45);
    expect(clock.pending).toBe(0);
  });

  test('probes find a recovery with no other traffic', async () => {
    const retrier = await afterOutage();
    const operation = () => (clock.now() < 20_000 ? Promise.reject('down') : 'ok');
    await clock.run(Promise.all(many(500, () => retrier.run(operation))));
    expect(clock.now()).toBeLessThan(23_000);
  });

  test.each([
    [{ pacing: { maxWait: 500 } }, 700],
    [{ baseDelay: 10_000, maxAttempts: 4 }, 80_000],
  ])('under %o the last call gives up at %d ms', async (options, waited) => {
    const retrier = await afterOutage(options);
    const errors = await clock.run(Promise.all(many(200, () => rejection(retrier.run(failing())))));
    expect(retryInfo(errors.at(-1))).toMatchObject({ reason: 'paced', waited });
  });

  test('maxWait covers all the holds of one call together', async () => {
    const retrier = await afterOutage({
      baseDelay: 0,
      maxAttempts: 1000,
      pacing: { maxWait: 5000 },
    });
    const { reason, attempts, waited } = retryInfo(
      await rejection(clock.run(retrier.run(failing()))),
    );
    expect([reason, Math.round(waited)]).toEqual(['paced', 5000]);
    expect(attempts).toBeGreaterThan(3);
  });

  test('one success meanwhile earns each call one last attempt', async () => {
    const retrier = await afterOutage({ pacing: { maxWait: 1000 } });
    const calls = many(100, (index) => track(retrier.run(failing(index === 99 ? 1 : Infinity))));
    await clock.advance(500);
    await retrier.run(() => 'ok');
    await clock.advance(700);
    expect(calls[99].value).toBe('ok');
    expect(retryInfo(calls[98].error)).toMatchObject({ reason: 'paced', attempts: 2 });
  });

  test.each([
    [{ pacing: { maxQueued: 5 } }, 30, 5],
    [{}, 10_100, 10_000],
  ])('under %o the queue is bounded', async (options, count, bound) => {
    const retrier = await afterOutage(options);
    const calls = many(count, () => track(retrier.run(() => Promise.reject({}))));
    await clock.advance(200);
    expect(retrier.stats().queued).toBe(bound);
    expect(retryInfo(calls.at(-1).error).reason).toBe('paced');
  });

  test('a held call leaves at once when it is aborted or meets totalTimeout', async () => {
    const retrier = await afterOutage();
    const controller = new AbortController();
    const ahead = many(50, () => track(retrier.run(failing(), { signal: controller.signal })));
    const timed = track(retrier.run(failing(), { totalTimeout: 1000 }));
    await clock.advance(1000);
    expect([timed.error.message, retryInfo(timed.error).reason]).toEqual(['failure 1', 'timeout']);
    controller.abort('stop');
    expect([retrier.stats().queued, clock.pending]).toEqual([0, 0]);
    await clock.advance(0);
    expect(ahead.map(({ error }) => error)).toEqual(Array(50).fill('stop'));
  });

  test('pacing: false holds nothing', async () => {
    const retrier = await afterOutage({ pacing: false });
    await clock.run(Promise.allSettled(many(50, () => retrier.run(failing()))));
    expect([retrier.stats().retries, clock.now()]).toEqual([350, 22_600]);
  });
});

test.each([
  ['permanent errors', throwing(permanent(new Error('no')))],
  ['a 404', failing(Infinity, { status: 404 })],
  ['polling', throwing(new NotReadyError(0))],
])('%s neither narrows the window nor opens the breaker', async (_name, operation) => {
  const retrier = retrierWith({ breaker: true, maxAttempts: 2 });
  await clock.run(Promise.allSettled(many(100, () => retrier.run(operation))));
  const start = clock.now();
  await clock.run(Promise.all(many(5, () => retrier.run(failing(1)))));
  expect(clock.now() - start).toBe(200);
});

test('polling is not held even while the dependency is down', async () => {
  const retrier = await afterOutage();
  await clock.run(
    Promise.all(
      many(50, () => retrier.run(({ attempt }) => attempt, { until: (value) => value > 2 })),
    ),
  );
  expect(clock.now()).toBe(600);
});

test('a flaky endpoint is not starved by a dead one behind the same retrier', async () => {
  const dependency = { poisonShare: 0.5, failureShare: 0.2 };
  const { lost } = await simulate({ arrivals: { rate: 100, duration: 40_000 }, dependency });
  expect(lost).toBeLessThan(0.005);
});

test('retries that run for minutes do not starve the others', async () => {
  const retrier = retrierWith();
  many(15, () => retrier.run(({ attempt }) => (attempt === 1 ? Promise.reject('down') : never())));
  await clock.advance(5000);
  expect(retrier.stats().inFlight).toBe(15);
  await clock.run(Promise.all(many(300, () => retrier.run(failing(1)))));
  expect(clock.now()).toBeLessThan(8000);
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
  expect(now.mock.calls.length).toBeLessThan(6400 / 20);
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
    expect(clock.now()).toBeLessThan(5000 * gap + 10_000);
  },
);
