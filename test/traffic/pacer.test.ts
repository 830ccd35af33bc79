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

/** An operation that fails once, and then notes when it is retried and does `next`. */
const retriedAt =
  (times, next = never) =>
  ({ attempt }) => {
    if (attempt === 1) return Promise.reject('down');
    times.push(clock.now());
    return next();
  };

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

test.each([
  [500, false],
  [700, true],
])('after timeouts of 900 ms and a reply of %d, held calls give up: %s', async (reply, giveUp) => {
  const retrier = retrierWith({ pacing: { maxWait: 1000 } });
  await clock.run(retrier.run(() => clock.sleep(100)));
  const operation = ({ attempt }) => (attempt === 1 ? clock.sleep(900).then(failing()) : never());
  many(30, () => track(retrier.run(operation)));
  await clock.advance(900);
  retrier.run(() => clock.sleep(reply));
  await clock.advance(1199);
  const { queued } = retrier.stats();
  await clock.advance(1);
  expect(queued).toBeGreaterThan(25);
  expect(retrier.stats()).toMatchObject({ queued: 0, gaveUp: giveUp ? queued : 0 });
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

test('holding a call does not ask an endless backoff about retries that never come', async () => {
  const backoff = vi.fn((retry) => [10, 20][retry - 1]);
  const retrier = createRetrier({ clock, backoff, totalTimeout: 20_000 });
  await clock.run(Promise.all(many(30, () => retrier.run(failing(1)))));
  expect(backoff).toHaveBeenCalledTimes(30);
});

describe('the window', () => {
  test('bounds the retries in flight, and the rest go as probes, five a second', async () => {
    const retrier = retrierWith({ random: () => 0.5 });
    const times = [];
    many(8, () => retrier.run(retriedAt(times)));
    await clock.advance(2000);
    expect(times.map(Math.round)).toEqual([200, 200, 200, 400, 600, 800, 1000, 1200]);
  });

  test('has room again as soon as a retry ends, though its call goes on', async () => {
    const retrier = retrierWith({ random: () => 0.5, backoff: [200, 60_000] });
    const notReady = () => clock.sleep(10).then(throwing(new NotReadyError(0)));
    const times = [];
    many(9, () => retrier.run(retriedAt(times, notReady)));
    await clock.advance(300);
    expect(times).toHaveLength(9);
  });

  test.each([
    [1000, 1],
    [1001, 0],
  ])(
    'takes retries for long work if a success began over 1 s after them: %d ms',
    async (later, held) => {
      const retrier = retrierWith({ random: () => 0.5 });
      many(3, () => retrier.run(retriedAt([])));
      await clock.advance(200 + later);
      await retrier.run(() => 'ok');
      many(3, () => retrier.run(retriedAt([])));
      await clock.advance(200);
      expect(retrier.stats().queued).toBe(held);
    },
  );

  test('saves up no more than 10 plus the calls in progress', async () => {
    const retrier = retrierWith();
    for (let call = 0; call < 1000; call++) await retrier.run(() => 'ok');
    many(20, () => retrier.run(retriedAt([])));
    await clock.advance(200);
    expect(retrier.stats()).toMatchObject({ inFlight: 1, queued: 19 });
  });
});

test('calls that have made fewer attempts go first, and equals in the order they came', async () => {
  const retrier = retrierWith({ random: () => 0.5, backoff: [10] });
  const order = [];
  const call = (id, failures) =>
    retrier.run(async ({ attempt }) => {
      if (attempt > failures) return order.push(id) && never();
      // Each call's last failure comes at 100 ms, so that all join the queue together.
      if (attempt === failures) await clock.sleep(100 - clock.now());
      throw 'down';
    });
  call('third', 3);
  call('second', 2);
  await clock.advance(50);
  many(12, () => retrier.run(retriedAt([])));
  call('first a', 1);
  call('first b', 1);
  await clock.advance(25_000);
  expect(order).toEqual(['first a', 'first b', 'second', 'third']);
});

test('probes are spaced at random, so that processes do not fall into step', async () => {
  const gaps = [];
  for (const draw of [0, 0.5, 0.9]) {
    const retrier = await afterOutage({ random: () => draw });
    const times = [];
    many(3, () => retrier.run(retriedAt(times)));
    await clock.advance(5000);
    gaps.push(Math.round(times[2] - times[1]));
  }
  expect(gaps).toEqual([500, 1000, 1400]);
});

test('a dead server gets about one retry for each hundred calls', async () => {
  const retrier = await afterOutage();
  many(580, (index) => track(clock.sleep(50 * index).then(() => retrier.run(failing()))));
  await clock.advance(50 * 580);
  expect(retrier.stats().retries).toBeGreaterThanOrEqual(4);
  expect(retrier.stats().retries).toBeLessThanOrEqual(7);
});

test.each([
  ['30 s with no call', 30_000, false, true],
  ['just over 30 s with no call', 30_001, false, false],
  ['a minute with a call running', 60_000, true, true],
])('whether an outage is remembered after %s', async (_name, pause, busy, held) => {
  await clock.advance(3_600_000);
  const retrier = await afterOutage();
  if (busy) retrier.run(never);
  await clock.advance(pause);
  many(4, () => retrier.run(retriedAt([])));
  await clock.advance(200);
  expect(retrier.stats().queued > 0).toBe(held);
});

test('an outage that begins after a long healthy spell is not taken for an old one', async () => {
  const retrier = retrierWith();
  for (let call = 0; call < 1000; call++) await retrier.run(() => 'ok');
  await clock.advance(60_000);
  await Promise.allSettled(many(20, () => retrier.run(failing(), { maxAttempts: 1 })));
  many(4, () => retrier.run(retriedAt([])));
  await clock.advance(200);
  expect(retrier.stats().queued).toBeGreaterThan(0);
});

test("an outage is not forgotten during a lone call's long backoff", async () => {
  const retrier = await afterOutage();
  retrier.run(retriedAt([]), { baseDelay: 60_000 });
  await clock.advance(60_000);
  many(4, () => retrier.run(retriedAt([])));
  await clock.advance(200);
  expect(retrier.stats().queued).toBeGreaterThan(0);
});

test('once an outage is over the clock is again read for few calls', async () => {
  const now = vi.fn(() => 0);
  const retrier = await afterOutage({ clock: { now, schedule: clock.schedule } });
  for (let call = 0; call < 200; call++) await retrier.run(() => call);
  now.mockClear();
  for (let call = 0; call < 1000; call++) await retrier.run(() => call);
  expect(now.mock.calls.length).toBeLessThan(1000 / 20);
});

describe('while calls wait for a place', () => {
  /** One call fails while `count` new ones run one after another. Lists what starts, and when. */
  async function amidNewCalls(failures, count, duration = 70) {
    const retrier = retrierWith({ concurrency: 2, random: () => 0.5, backoff: [100] });
    const starts = [];
    const retried = retrier.run(({ attempt }) =>
      attempt > failures ? starts.push(`retry@${Math.round(clock.now())}`) : Promise.reject('down'),
    );
    const others = many(count, () =>
      retrier.run(() => starts.push(`new@${clock.now()}`) && clock.sleep(duration)),
    );
    await clock.run(Promise.all([retried, ...others]));
    return starts;
  }

  test('a first retry goes when its backoff ends', async () => {
    expect(await amidNewCalls(1, 10)).toContain('retry@100');
  });

  test('a second retry goes just ahead of the next new call', async () => {
    expect((await amidNewCalls(2, 10)).slice(2, 5)).toEqual(['new@140', 'retry@210', 'new@210']);
  });

  test('but waits no more than 200 ms for one', async () => {
    expect(await amidNewCalls(2, 10, 5000)).toContain('retry@400');
  });

  test('and not at all if none is waiting', async () => {
    expect(await amidNewCalls(2, 1, 5000)).toContain('retry@200');
  });

  test('with the window shut, retries go with successes, and no faster than a trickle', async () => {
    const retrier = retrierWith({ concurrency: 32, random: () => 0.5 });
    await Promise.allSettled(many(20, () => retrier.run(failing(), { maxAttempts: 1 })));
    const times = [];
    many(30, () => retrier.run(retriedAt(times)));
    retrier.run(never);
    many(10, () => retrier.run(() => clock.sleep(130)));
    await clock.advance(1000);
    expect(times).toEqual([260, 520, 780]);
  });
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
    expect(sorted[2940]).toBeLessThan(8000);
  },
);
