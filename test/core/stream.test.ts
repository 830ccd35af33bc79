import { getEventListeners } from 'node:events';
import { permanent, retryInfo, retryStream } from 'dasi';
import { createVirtualClock, type VirtualClock } from 'dasi/testing';
import { beforeEach, expect, test, vi } from 'vitest';
import { never, rejection } from './helpers.ts';

let clock: VirtualClock;
let items: unknown[];
beforeEach(() => {
  clock = createVirtualClock();
  items = [];
});

function consume(open, options = {}, onItem = (_item) => {}) {
  return clock.run(
    (async () => {
      for await (const item of retryStream(open, { clock, jitter: 'none', ...options })) {
        items.push(item);
        if ((await onItem(item)) === 'break') break;
      }
    })(),
  );
}

test('reopens after the last item, and progress resets the count and the delay', async () => {
  const open = vi.fn(async function* ({ last = 0 }) {
    if (last === 10) return;
    yield last + 1;
    throw new Error('cut');
  });
  await consume(open, { maxAttempts: 2 });
  expect(items).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
  expect(open.mock.calls.map(([{ attempt }]) => attempt)).toEqual([1, ...Array(10).fill(2)]);
  expect(clock.now()).toBe(2000);
});

test.each([
  ['throws', () => JSON.parse('')],
  ['rejects', () => Promise.reject(new Error('down'))],
])('gives up on a source that always %s', async (_name, open) => {
  expect(retryInfo(await rejection(consume(open, { maxAttempts: 3 })))).toMatchObject({
    reason: 'exhausted',
    attempts: 3,
  });
});

test('stops at permanent(), and at a source that is not iterable', async () => {
  const error = new Error('no');
  const open = async function* () {
    yield 1;
    throw permanent(error);
  };
  expect(await rejection(consume(open))).toBe(error);
  expect(items).toEqual([1]);
  expect(retryInfo(await rejection(consume(() => 5))).reason).toBe('permanent');
});

test('opens nothing until asked, and leaving the loop closes the source and waits for it', async () => {
  let closed = false;
  const open = vi.fn(async function* () {
    try {
      for (;;) yield 1;
    } finally {
      await clock.sleep(5);
      closed = true;
    }
  });
  const { signal } = new AbortController();
  retryStream(open);
  expect(open).not.toHaveBeenCalled();
  await consume(open, { signal }, () => 'break');
  expect([closed, open.mock.calls[0][0].signal.aborted]).toEqual([true, true]);
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

test("leaving the loop calls the source's return once", async () => {
  const source = { next: async () => ({ value: 1 }), return: vi.fn() };
  await consume(
    () => ({ [Symbol.asyncIterator]: () => source }),
    {},
    () => 'break',
  );
  expect(source.return).toHaveBeenCalledTimes(1);
});

test("the consumer's own error is not retried", async () => {
  const open = vi.fn(async () => ReadableStream.from([1, 2]));
  await expect(consume(open, {}, () => Promise.reject(new Error('mine')))).rejects.toThrow('mine');
  expect(open).toHaveBeenCalledTimes(1);
});

test('attemptTimeout limits the wait for each item, not the consumer, and a late item is dropped', async () => {
  const open = vi.fn(async function* ({ attempt, last = 0 }) {
    for (let item = last + 1; item <= 4; item++) {
      await clock.sleep(item === 3 && attempt === 1 ? 150 : 90);
      yield item;
    }
  });
  await consume(open, { attemptTimeout: 100 }, () => clock.sleep(1000));
  expect(items).toEqual([1, 2, 3, 4]);
  expect(open.mock.calls.map(([{ signal }]) => signal.reason.name)).toEqual([
    'TimeoutError',
    'AbortError',
  ]);
});

test('a source that opens after its timeout is closed', async () => {
  const cancel = vi.fn();
  const open = () => clock.sleep(500).then(() => new ReadableStream({ cancel }));
  await rejection(consume(open, { attemptTimeout: 100, maxAttempts: 1 }));
  await clock.advance(500);
  expect(cancel).toHaveBeenCalledTimes(1);
});

test.each([
  ['waits for an item', () => {}],
  ['handles an item', () => clock.sleep(100)],
])('an abort while the consumer %s is not taken for the end', async (_name, onItem) => {
  const controller = new AbortController();
  clock.schedule(() => controller.abort('stop'), 50);
  const open = vi.fn(async function* ({ signal }) {
    yield 1;
    await new Promise((resolve) => signal.addEventListener('abort', resolve));
  });
  expect(await rejection(consume(open, { signal: controller.signal }, onItem))).toBe('stop');
  expect(open).toHaveBeenCalledTimes(1);
});

test.each([
  ['a source that hangs', never, () => {}, 1000],
  ['a source that is always ready', () => {}, () => clock.sleep(300), 1200],
])('totalTimeout limits the whole stream of %s', async (_name, pause, onItem, end) => {
  const open = async function* () {
    for (;;) {
      yield 1;
      await pause();
    }
  };
  const error = await rejection(consume(open, { totalTimeout: 1000 }, onItem));
  expect([error.name, clock.now(), clock.pending]).toEqual(['TimeoutError', end, 0]);
});

test('refuses what has no meaning for a stream', () => {
  expect(() => retryStream(never, { until: () => true })).toThrow(/until must be left out/);
  expect(() => retryStream(never, { fallback: () => 1 })).toThrow(/fallback/);
  expect(() => retryStream([])).toThrow(/source must be a function/);
});

test('an abort before the first item opens nothing', async () => {
  const open = vi.fn();
  expect(await rejection(consume(open, { signal: AbortSignal.abort('stop') }))).toBe('stop');
  expect(open).not.toHaveBeenCalled();
});

test('an item that arrives after an abort is still delivered', async () => {
  const controller = new AbortController();
  const open = async function* () {
    controller.abort('stop');
    yield* [1, 2];
  };
  expect(await rejection(consume(open, { signal: controller.signal }))).toBe('stop');
  expect(items).toEqual([1]);
});

test('a source that hangs for good is closed once, at its timeout, and opened again', async () => {
  const closedAt = [];
  const hanging = { next: never, return: () => closedAt.push(clock.now()) };
  const open = ({ attempt }) =>
    attempt === 1 ? { [Symbol.asyncIterator]: () => hanging } : ReadableStream.from([1]);
  await consume(open, { attemptTimeout: 100 });
  expect([items, closedAt]).toEqual([[1], [100]]);
});

test('totalTimeout counts from the start of the stream, and no item comes at the deadline', async () => {
  await clock.advance(5000);
  const open = () => ReadableStream.from([1, 2, 3]);
  const error = await rejection(consume(open, { totalTimeout: 1000 }, () => clock.sleep(500)));
  expect([error.name, items]).toEqual(['TimeoutError', [1, 2]]);
});

test('without totalTimeout a stream that starts late has no deadline', async () => {
  await clock.advance(5000);
  await consume(
    () => ReadableStream.from([1, 2]),
    {},
    () => clock.sleep(60_000),
  );
  expect(items).toEqual([1, 2]);
});
