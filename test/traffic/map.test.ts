import { EventEmitter, getEventListeners, on } from 'node:events';
import { PassThrough } from 'node:stream';
import { createRetrier, permanent, retry, retryInfo } from 'dasi';
import { createVirtualClock, seededRandom, type VirtualClock } from 'dasi/testing';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { heapInUse, never, rejection, track } from '../core/helpers.ts';

let clock: VirtualClock;
beforeEach(() => {
  clock = createVirtualClock();
});
const retrierWith = (options = {}) => createRetrier({ clock, jitter: 'none', ...options });
const upTo = (length) => Array.from({ length }, (_, index) => index);
const failure = (fields) => Object.assign(new Error('failed'), fields);

async function collect(outcomes, into = []) {
  for await (const outcome of outcomes) into.push(outcome);
  return into;
}

/** Counts from 0 for ever, and notes how far it has been read and whether it was closed. */
function endless(isAsync) {
  const state = { pulled: 0, closed: false };
  function* numbers() {
    try {
      for (;;) yield state.pulled++;
    } finally {
      state.closed = true;
    }
  }
  async function* later() {
    yield* numbers();
  }
  return Object.assign(state, { items: isAsync ? later() : numbers() });
}

describe('map', () => {
  test('gives the results in order, retries each item, and tells it its place', async () => {
    const random = seededRandom(1);
    const results = await clock.run(
      retrierWith().map(new Set('abcd'), async (item, context) => {
        await clock.sleep(random() * 100);
        if (item === 'b' && context.attempt < 3) throw new Error('down');
        const { attempt, index, signal } = { ...context };
        return `${item}${index}${attempt}${signal.aborted}`;
      }),
    );
    expect(results).toEqual(['a01false', 'b13false', 'c21false', 'd31false']);
    expect(await retrierWith().map([], never)).toEqual([]);
    expect(clock.pending).toBe(0);
  });

  test.each([false, true])(
    'at the first failure it starts no more, and waits (async: %s)',
    async (isAsync) => {
      const source = endless(isAsync);
      const error = new Error('no');
      const finished = [];
      const work = async (item, { attempt }) => {
        await clock.sleep(item === 1 ? 10 : 100);
        if (item === 1) throw permanent(error);
        if (item === 2 && attempt === 1) throw new Error('down');
        finished.push(item);
      };
      expect(
        await rejection(clock.run(retrierWith().map(source.items, work, { concurrency: 3 }))),
      ).toBe(error);
      expect([finished, source.pulled, source.closed, clock.now()]).toEqual([[0, 2], 3, true, 400]);
    },
  );

  test('an item that is waiting for its turn is then dropped, with no event', async () => {
    const onGiveUp = vi.fn();
    const retrier = retrierWith({ rateLimit: { limit: 1, per: 3_600_000 }, onGiveUp });
    const work = vi.fn(() => clock.sleep(10).then(() => Promise.reject(failure({ status: 404 }))));
    await rejection(clock.run(retrier.map(upTo(5), work)));
    expect([
      work.mock.calls.length,
      onGiveUp.mock.calls.length,
      clock.now(),
      clock.pending,
    ]).toEqual([1, 1, 10, 0]);
    expect(retrier.stats()).toMatchObject({ inFlight: 0, queued: 0 });
  });

  test("a source's error ends it, and a source that hangs does not hold up a failure", async () => {
    const finished = [];
    async function* broken() {
      yield 1;
      throw new Error('source');
    }
    const slow = (item) => clock.sleep(50).then(() => finished.push(item));
    await expect(clock.run(retrierWith().map(broken(), slow))).rejects.toThrow('source');
    expect(finished).toEqual([1]);

    async function* stuck() {
      yield 1;
      await never();
    }
    const fail = () => clock.sleep(5).then(() => Promise.reject(permanent('no')));
    expect(await rejection(clock.run(retrierWith().map(stuck(), fail)))).toBe('no');
  });

  test('fallback stands in for an item', async () => {
    const work = (item) => (item ? Promise.reject(new Error('down')) : item);
    const options = { maxAttempts: 1, fallback: () => null };
    expect(await clock.run(retrierWith().map([0, 1], work, options))).toEqual([0, null]);
  });

  test('an item that leaves a write in doubt is not run again', async () => {
    const write = vi.fn(() => Promise.reject(new Error('cut')));
    const work = () =>
      retry(write, { shouldRetry: () => 'unsafe' }).catch(() => Promise.reject(new Error('mine')));
    const error = await rejection(clock.run(retrierWith().map([1], work)));
    expect([error.message, retryInfo(error).reason, write.mock.calls.length]).toEqual([
      'mine',
      'unsafe',
      1,
    ]);
  });
});

test.each([
  [{ concurrency: 3 }, {}, 3],
  [{}, { concurrency: 4 }, 4],
  [{ concurrency: 3 }, { concurrency: 5 }, 3],
])('under %o and %o it pulls %i items at a time', async (ofRetrier, ofJob, most) => {
  const source = endless(false);
  const job = track(
    retrierWith(ofRetrier).map(
      source.items,
      (item) => (item < 20 ? clock.sleep(10) : never()),
      ofJob,
    ),
  );
  await clock.advance(5);
  expect(source.pulled).toBe(most);
  await clock.advance(1000);
  expect([source.pulled, job.settled]).toEqual([20 + most, false]);
});

test("an item's totalTimeout runs from its start, and its cost is its own", async () => {
  const retrier = retrierWith({
    rateLimit: { limit: 10, per: 1000, unit: 'tokens' },
    totalTimeout: 100,
  });
  const work = (size) => (size === 1 ? never() : clock.now());
  const outcomes = await clock.run(
    collect(retrier.mapSettled([10, 11, 5, 5, 1], work, { cost: (tokens) => ({ tokens }) })),
  );
  expect(
    outcomes.map(({ value, reason }) => (reason ? reason.name : Math.floor(value / 1000))),
  ).toEqual([0, 'TypeError', 1, 1, 'TimeoutError']);
});

test.each([
  [3600, 'fulfilled'],
  [3601, 'rejected'],
])('a hint of %i s leaves an item %s', async (seconds, status) => {
  const work = (_, { attempt }) =>
    attempt > 1 ||
    Promise.reject(failure({ status: 429, headers: { 'retry-after': `${seconds}` } }));
  expect(await clock.run(collect(retrierWith().mapSettled([1], work)))).toMatchObject([{ status }]);
});

test('onProgress hears of each item, and of the total where that is known', async () => {
  const onProgress = vi.fn();
  const work = (item) => (item === 1 ? Promise.reject(permanent('no')) : item);
  await collect(retrierWith().mapSettled([0, 1], work, { onProgress, concurrency: 1 }));
  await retrierWith().map([0].values(), work, { onProgress });
  expect(onProgress.mock.calls.flat()).toEqual([
    { done: 1, failed: 0, total: 2 },
    { done: 2, failed: 1, total: 2 },
    { done: 1, failed: 0, total: undefined },
  ]);
  await expect(retrierWith().map([0], work, { onProgress: () => JSON.parse('') })).rejects.toThrow(
    SyntaxError,
  );
});

test('an onProgress that rejects ends the job, and is no unhandled rejection', async () => {
  const onProgress = () => Promise.reject('full');
  const job = retrierWith().map(upTo(9), () => clock.sleep(1), { onProgress, concurrency: 1 });
  expect(await rejection(clock.run(job))).toBe('full');
});

test('onProgress does not count an item that never started', async () => {
  const onProgress = vi.fn();
  const retrier = retrierWith({ rateLimit: { limit: 2, per: 1000 } });
  const work = (item) => clock.sleep(item).then(() => item > 1 || Promise.reject(permanent('no')));
  await rejection(clock.run(retrier.map([1, 5, 5], work, { onProgress })));
  expect(onProgress.mock.calls.map(([{ done }]) => done)).toEqual([1, 2]);
});

describe('stopRetrying', () => {
  test.each([{}, { fallback: () => 0 }])('ends a job in which nothing fails: %o', async (more) => {
    const retrier = retrierWith();
    const work = vi.fn(() => clock.sleep(100));
    clock.schedule(() => retrier.stopRetrying(), 50);
    const job = retrier.map(upTo(100), work, { concurrency: 2, ...more });
    expect(retryInfo(await rejection(clock.run(job))).reason).toBe('stopped');
    expect([work.mock.calls.length, clock.now()]).toEqual([2, 100]);
  });

  test('spares a job whose items have all started, and one begun later', async () => {
    const retrier = retrierWith();
    const work = (item) => clock.sleep(100).then(() => item);
    clock.schedule(() => retrier.stopRetrying(), 50);
    expect(await clock.run(retrier.map([1, 2], work, { concurrency: 2 }))).toEqual([1, 2]);
    expect(await clock.run(retrier.map([1, 2], work, { concurrency: 1 }))).toEqual([1, 2]);
  });
});

test('a fallback does not keep a job going with no credit', async () => {
  const error = failure({ status: 429, code: 'insufficient_quota' });
  const work = vi.fn(() => Promise.reject(error));
  const job = retrierWith().map(upTo(50), work, { concurrency: 1, fallback: () => 0 });
  expect([await rejection(clock.run(job)), work.mock.calls.length]).toEqual([error, 1]);
});

test('a fallback that rethrows does not end a job sooner', async () => {
  const work = () => Promise.reject(failure({ status: 500 }));
  const fallback = (error) => Promise.reject(error);
  const retrier = retrierWith({ pacing: { maxWait: 20_000 }, maxAttempts: 1000 });
  const outcomes = [];
  await rejection(clock.run(collect(retrier.mapSettled(upTo(20), work, { fallback }), outcomes)));
  expect(outcomes).toHaveLength(20);
  expect(outcomes.map(({ reason }) => retryInfo(reason).reason)).not.toContain('stopped');
});

test('a job that ends closes a source that has no item to give', async () => {
  const [emitter, stream, controller] = [
    new EventEmitter(),
    new PassThrough(),
    new AbortController(),
  ];
  const jobs = [on(emitter, 'item'), stream].map((items) =>
    rejection(retrierWith().map(items, never, { signal: controller.signal })),
  );
  controller.abort('stop');
  expect(await Promise.all(jobs)).toEqual(['stop', 'stop']);
  expect([emitter.listenerCount('item'), stream.destroyed]).toEqual([0, true]);
});

describe('mapSettled', () => {
  const error = failure({ status: 404 });
  const work = (item) =>
    clock.sleep(item).then(() => (item === 20 ? Promise.reject(error) : -item));

  test('yields every outcome, in order or as they come', async () => {
    expect(await clock.run(collect(retrierWith().mapSettled([30, 20, 10], work)))).toEqual([
      { item: 30, index: 0, status: 'fulfilled', value: -30 },
      { item: 20, index: 1, status: 'rejected', reason: error },
      { item: 10, index: 2, status: 'fulfilled', value: -10 },
    ]);
    const unordered = await clock.run(
      collect(retrierWith().mapSettled([30, 20, 10], work, { ordered: false })),
    );
    expect(unordered.map(({ index }) => index)).toEqual([2, 1, 0]);
  });

  test('runs only a little ahead of a slow reader, and stops when it leaves', async () => {
    const source = endless(true);
    const retrier = retrierWith({ concurrency: 10 });
    const outcomes = retrier.mapSettled(
      source.items,
      (item) => (item === 5 ? Promise.reject('down') : clock.sleep(1)),
      { ordered: false, baseDelay: 1e9 },
    );
    expect(source.pulled).toBe(0);
    await clock.run(outcomes.next());
    await clock.advance(60_000);
    expect(source.pulled).toBeLessThan(120);
    await outcomes.return();
    expect([source.closed, clock.pending, retrier.stats().inFlight]).toEqual([true, 0, 0]);
  });

  test('keeps a bounded number of outcomes behind an item that is slow', async () => {
    const source = endless(false);
    const outcomes = retrierWith({ concurrency: 5 }).mapSettled(source.items, (item) =>
      item ? item : clock.sleep(1000),
    );
    const first = outcomes.next();
    await clock.advance(999);
    expect(source.pulled).toBe(20_000);
    expect((await clock.run(first)).value.index).toBe(0);
  });

  test('has flat memory', async () => {
    const heap = [];
    for await (const { index } of createRetrier().mapSettled(endless(false).items, async (item) => [
      item,
    ])) {
      if (index === 50_000 || index === 1_000_000) heap.push(await heapInUse());
      if (heap.length === 2) break;
    }
    expect(heap[1] - heap[0]).toBeLessThan(3e6);
  });

  test.each([
    [
      'an abort',
      ({ controller }) => controller.abort('stop'),
      (reason) => expect(reason).toBe('stop'),
    ],
    [
      'stopRetrying',
      ({ retrier }) => retrier.stopRetrying(),
      (reason) => expect(retryInfo(reason).reason).toBe('stopped'),
    ],
  ])('%s ends it, after the outcomes of the items under way', async (_, end, check) => {
    const controller = new AbortController();
    const retrier = retrierWith({ concurrency: 2 });
    const outcomes = [];
    clock.schedule(() => end({ controller, retrier }), 50);
    const job = retrier.mapSettled(
      upTo(100),
      (item) => (item ? clock.sleep(100) : Promise.reject(new Error('down'))),
      { signal: controller.signal },
    );
    check(await rejection(clock.run(collect(job, outcomes))));
    expect(outcomes.map(({ status }) => status)).toEqual(['rejected', 'fulfilled']);
    expect([clock.now(), clock.pending, getEventListeners(controller.signal, 'abort')]).toEqual([
      100,
      0,
      [],
    ]);
  });
});

test.each([
  [5, never, undefined, /items must be an iterable/],
  ['abc', never, undefined, /items must be an iterable/],
  [Promise.resolve([]), never, undefined, /items must be an iterable/],
  [[], 5, undefined, /function to map must be/],
  [[], never, { concurrency: 0 }, /concurrency must be/],
  [[], never, { onProgress: true }, /onProgress must be/],
  [[], never, { stopOnError: false }, /unknown option stopOnError/],
])('%o, %o and %o are refused by name', async (items, fn, options, message) => {
  await expect(retrierWith().map(items, fn, options)).rejects.toThrow(message);
  expect(() => retrierWith().mapSettled(items, fn, options)).toThrow(message);
});
