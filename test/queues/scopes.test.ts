// Handlers that write, on virtual time and with deliveries that only take notes.
import { retry, withScope } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, instantRetries } from 'dasi/testing';
import { expect, onTestFinished, test } from 'vitest';
import { startConsumer } from '../../src/queues/consumer.ts';
import { LONGEST_RUNG } from '../../src/queues/format.ts';
import { queuePolicy } from '../../src/queues/options.ts';
import { Worker } from '../../src/queues/worker.ts';
import { failing, never } from '../core/helpers.ts';

function setUp(options = {}) {
  const clock = createVirtualClock();
  const moves = new Map();
  const delays = [];
  const fetch = createFetch({
    clock,
    fetch: (url, { signal }) =>
      new Promise((resolve, reject) => {
        signal?.addEventListener('abort', () => reject(signal.reason));
        if (url.endsWith('500')) resolve(new Response(null, { status: 500 }));
        if (url.endsWith('cut'))
          reject(new TypeError('fetch failed', { cause: { code: 'ECONNRESET' } }));
      }),
  });
  const post = (path, signal?) => fetch(`http://127.0.0.1/${path}`, { method: 'POST', signal });
  const handlers = {
    posting: ({ signal }) => post('hang', signal),
    reading: ({ signal }) => fetch('http://127.0.0.1/hang', { signal }),
    waiting: ({ signal }) => clock.sleep(20).then(() => signal.throwIfAborted()),
    cut: () => post('cut'),
    ownError: () => post('500').then(failing()),
    slow: () => post('500').then(never),
    flaky: () => retry(failing(2), { clock }),
  };
  const policy = queuePolicy({ clock, pacing: false, ...options }, LONGEST_RUNG);
  const worker = new Worker((name, context) => handlers[name](context), policy);
  const deliver = (message) =>
    worker.handle({
      ...{ message, attempt: 1, recounted: 0, waited: 0, roundUp: (delay) => delay },
      signal: new AbortController().signal,
      acknowledge: () => void moves.set(message, moves.get(message) ?? 'acknowledged'),
      redeliver: async (delay) => {
        delays.push(delay);
        moves.set(message, 'redelivered');
      },
      deadLetter: async () => void moves.set(message, 'dead'),
    });
  const outcomes = async (...names) => {
    await clock.run(Promise.all(names.map(deliver)));
    return names.map((name) => moves.get(name) ?? 'released');
  };
  return { clock, worker, delays, outcomes };
}

test('an abort dead-letters the handler whose POST is in flight, and releases its siblings', async () => {
  const controller = new AbortController();
  const { clock, outcomes } = setUp({ signal: controller.signal });
  clock.schedule(() => controller.abort(), 10);
  expect(await outcomes('reading', 'posting', 'waiting')).toEqual(['released', 'dead', 'released']);
});

test.for([
  [false, 'dead'],
  [true, 'redelivered'],
])(
  'with idempotent: %s, a message whose error is unsafe is %s, and any other comes back',
  async ([idempotent, fate]) => {
    const { outcomes } = setUp({ idempotent, attemptTimeout: 100 });
    expect(await outcomes('cut', 'ownError', 'slow', 'posting')).toEqual([
      fate,
      'redelivered',
      'redelivered',
      'redelivered',
    ]);
  },
);

test('a consumer does not belong to the scope that it was made in', async () => {
  const { clock, worker, outcomes } = setUp();
  let handled: Promise<string[]>;
  const subscribe = async () => {
    handled = retry(failing(1), { clock }).then(() => outcomes('flaky'));
    return async () => {};
  };
  await withScope({ clock, timeout: 0 }, async () => {
    const consumer = await startConsumer(worker, subscribe);
    expect(await clock.run(handled)).toEqual(['acknowledged']);
    await clock.run(consumer.stop());
  });
});

test('under instantRetries a message is redelivered with no wait', async () => {
  onTestFinished(instantRetries());
  const { delays, outcomes } = setUp();
  await outcomes('ownError');
  expect(delays).toEqual([0]);
});
