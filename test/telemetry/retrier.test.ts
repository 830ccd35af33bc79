import { setTimeout as sleep } from 'node:timers/promises';
import { DiagLogLevel, diag, metrics } from '@opentelemetry/api';
import { createRetrier, permanent, retry, retryStream } from 'dasi';
import { otel } from 'dasi/otel';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { waitFor } from '../support/process.ts';
import { failing, startSdk } from './support.ts';

const QUICK = { baseDelay: 0, pacing: false };
const ignore = () => {};

/** A retrier named `inventory` on a virtual clock, which waits 100, 200, 400… milliseconds. */
function setUp(options = {}) {
  const sdk = startSdk();
  const clock = createVirtualClock();
  const retrier = createRetrier({
    name: 'inventory',
    observer: sdk.observer,
    clock,
    random: seededRandom(1),
    baseDelay: 100,
    jitter: 'none',
    pacing: false,
    ...options,
  });
  const run = (operation, overrides?) => clock.run(retrier.run(operation, overrides));
  return { ...sdk, clock, retrier, run };
}

describe('metrics', () => {
  test('have fixed names, units and attributes', async () => {
    const { run, collect } = setUp({ breaker: true, maxAttempts: 2 });
    await run(failing(2)).catch(ignore);
    const shapes = (await collect()).map(({ descriptor, dataPoints }) => [
      descriptor.name,
      descriptor.unit,
      ...Object.keys(dataPoints[0].attributes),
    ]);
    expect(shapes).toEqual([
      ['dasi.retries', '{retry}', 'dasi.name'],
      ['dasi.give_ups', '{call}', 'dasi.name', 'dasi.reason'],
      ['dasi.retry.delay', 's', 'dasi.name'],
      ['dasi.queued', '{call}', 'dasi.name'],
      ['dasi.breakers', '{breaker}', 'dasi.name', 'dasi.breaker.state'],
    ]);
  });

  test('count retries, and put their waits in seconds into buckets that tell them apart', async () => {
    const { run, read } = setUp();
    await run(failing(0));
    await run(failing(3));
    expect(await read('dasi.retries')).toEqual({ inventory: 3 });
    expect(await read('dasi.give_ups')).toEqual({});
    const waits = (await read('dasi.retry.delay')).inventory;
    expect(waits).toMatchObject({ count: 3, min: 0.1, max: 0.4 });
    expect(waits.buckets.counts.filter(Boolean)).toEqual([1, 1, 1]);
  });

  test('count give-ups by reason, with a fallback too, and not aborts', async () => {
    const { run, read } = setUp({ maxAttempts: 2 });
    await run(failing(2)).catch(ignore);
    await run(failing(2), { fallback: ignore });
    await run(failing(1, permanent(new Error('no')))).catch(ignore);
    await run(failing(1), { shouldRetry: () => 'unsafe' }).catch(ignore);
    await run(failing(1), { totalTimeout: 50 }).catch(ignore);
    await run(failing(1), { signal: AbortSignal.abort() }).catch(ignore);
    expect(await read('dasi.give_ups')).toEqual({
      'inventory exhausted': 2,
      'inventory permanent': 1,
      'inventory unsafe': 1,
      'inventory timeout': 1,
    });
  });

  test("follow the pacer's queue", async () => {
    const { retrier, clock, read } = setUp({ pacing: true });
    let isDown = true;
    const operation = async () => {
      if (isDown) throw new Error('down');
    };
    const calls = Promise.allSettled(Array.from({ length: 200 }, () => retrier.run(operation)));
    await clock.advance(1000);
    const { queued } = retrier.stats();
    expect(queued).toBeGreaterThan(0);
    expect(await read('dasi.queued')).toEqual({ inventory: queued });
    isDown = false;
    await clock.run(calls);
    expect(await read('dasi.queued')).toEqual({ inventory: 0 });
  });

  test('show the limit that was found, the refusals and the time held', async () => {
    const { run, retrier, clock, read } = setUp({ pacing: true });
    let [refusals, second, used] = [0, 0, 0];
    const limited = async () => {
      if (Math.floor(clock.now() / 1000) > second)
        [second, used] = [Math.floor(clock.now() / 1000), 0];
      if (++used <= 50) return clock.sleep(100);
      refusals++;
      throw Object.assign(new Error('slow down'), { status: 429 });
    };
    await run(failing(0));
    expect(await read('dasi.limit.rate')).toEqual({});
    const job = Promise.all(Array.from({ length: 1000 }, () => retrier.run(limited)));
    await clock.advance(10_000);
    expect((await read('dasi.limit.rate')).inventory).toBeGreaterThan(35);
    expect((await read('dasi.limit.rate')).inventory).toBeLessThan(100);
    expect((await read('dasi.limit.concurrency')).inventory).toBeLessThan(60);
    await clock.run(job);
    expect(await read('dasi.refusals')).toEqual({ inventory: refusals });
    // The mean call waits for half of the job.
    expect((await read('dasi.held.time')).inventory / (clock.now() / 2)).toBeCloseTo(1, 0);
    await clock.advance(600_000);
    await run(failing(0));
    expect(await read('dasi.limit.rate')).toEqual({ inventory: 0 });
  });

  test('count hedges, and go on counting those of a retrier that is gone', async () => {
    const { observer, read } = startSdk();
    const clock = createVirtualClock();
    const hedgeOnce = async () => {
      const options = { name: 'search', hedge: { after: 10 }, idempotent: true };
      const retrier = createRetrier({ ...options, clock, observer });
      await clock.run(retrier.run(() => clock.sleep(50)));
      return new WeakRef(retrier);
    };
    const first = await hedgeOnce();
    expect(await read('dasi.hedges')).toEqual({ search: 1 });
    await vi.waitFor(() => {
      gc();
      expect(first.deref()).toBeUndefined();
    });
    await hedgeOnce();
    expect(await read('dasi.hedges')).toEqual({ search: 2 });
  });

  test('follow the breaker through its states', async () => {
    const { run, clock, read } = setUp({ breaker: { minimumCalls: 2, cooldown: 5000 } });
    const only = (state) => ({
      'inventory closed': 0,
      'inventory open': 0,
      'inventory half-open': 0,
      [`inventory ${state}`]: 1,
    });
    expect(await read('dasi.breakers')).toEqual(only('closed'));
    await run(failing(Infinity)).catch(ignore);
    expect(await read('dasi.breakers')).toEqual(only('open'));
    expect(await read('dasi.give_ups')).toEqual({ 'inventory circuit-open': 1 });
    await clock.advance(5000);
    expect(await read('dasi.breakers')).toEqual(only('half-open'));
    await run(failing(0));
    expect(await read('dasi.breakers')).toEqual(only('closed'));
  });

  test('add up retriers of one name, each with its own otel()', async () => {
    const { meterProvider, read } = startSdk();
    const retriers = [2, 3].map((calls) => {
      const observer = otel({ meterProvider });
      const retrier = createRetrier({ name: 'shard', concurrency: 1, observer });
      for (let call = 0; call < calls; call++) retrier.run(() => new Promise(ignore));
      return retrier;
    });
    expect(await read('dasi.queued')).toEqual({ shard: 3 });
    expect(await read('dasi.breakers')).toEqual({});
    expect(retriers.map((retrier) => retrier.stats().queued)).toEqual([1, 2]);
  });

  test('cover retry and retryStream, which have no queue, and need no name', async () => {
    const { observer, read } = startSdk();
    await retry(failing(1), { observer, baseDelay: 0 });
    const open = failing(2);
    const source = async function* () {
      yield await open();
    };
    for await (const _ of retryStream(source, { observer, baseDelay: 0, name: 'feed' }));
    expect(await read('dasi.retries')).toEqual({ '': 1, feed: 2 });
    expect(await read('dasi.queued')).toEqual({});
  });
});

describe('span events', () => {
  test('tell of each retry and of giving up', async () => {
    const { run, eventsOf } = setUp({ maxAttempts: 3 });
    const common = { 'dasi.name': 'inventory', 'error.type': 'Error' };
    expect(await eventsOf(() => run(failing(3)))).toEqual([
      { name: 'dasi.retry', 'dasi.attempt': 1, 'dasi.retry.delay': 0.1, ...common },
      { name: 'dasi.retry', 'dasi.attempt': 2, 'dasi.retry.delay': 0.2, ...common },
      { name: 'dasi.give_up', 'dasi.attempt': 3, 'dasi.reason': 'exhausted', ...common },
    ]);
  });

  test("go to each call's own span, after waiting in a queue too", async () => {
    const { retrier, clock, eventsOf } = setUp({ concurrency: 1, pacing: true });
    const calls = [1, 3, 0, 2].map((times) => eventsOf(() => retrier.run(failing(times))));
    const events = await clock.run(Promise.all(calls));
    expect(events.map(({ length }) => length)).toEqual([1, 3, 0, 2]);
  });

  test.each([
    ['503', Object.assign(new Error('hunter2'), { status: 503 })],
    [
      'SyntaxError',
      Object.assign(new SyntaxError('hunter2'), { name: 'hunter2', code: 'hunter2' }),
    ],
    ['Object', { constructor: { name: 'hunter2' }, status: 'hunter2' }],
    ['object', Object.create(null)],
    ['string', 'hunter2'],
  ])('say %s of an error, and nothing that it holds', async (type, error) => {
    const { run, eventsOf, collect } = setUp({ maxAttempts: 2 });
    const events = await eventsOf(() => run(failing(2, error)));
    expect(events.map((event) => event['error.type'])).toEqual([type, type]);
    expect(JSON.stringify([events, await collect()])).not.toContain('hunter2');
  });
});

describe('bounds', () => {
  test('names after the first 100 share one label, and lose no counts', async () => {
    const { observer, read } = startSdk();
    const names = Array.from({ length: 150 }, (_, index) => `tenant-${index}`);
    const call = (name) => createRetrier({ ...QUICK, name, observer }).run(failing(1));
    await Promise.all([...names, 'tenant-0'].map(call));
    const retries = await read('dasi.retries');
    expect(Object.keys(retries)).toHaveLength(101);
    expect(retries).toMatchObject({ 'tenant-0': 2, 'tenant-99': 1, _OTHER: 50 });
    expect(Object.keys(await read('dasi.queued'))).toHaveLength(101);
  });

  test('a long name is cut to 128 characters', async () => {
    const { run, read } = setUp({ name: 'n'.repeat(10_000) });
    await run(failing(1));
    expect(await read('dasi.retries')).toEqual({ ['n'.repeat(128)]: 1 });
  });

  test('a retrier that is dropped is collected, and its open breaker forgotten', async () => {
    const { observer, read } = startSdk();
    const held = [createRetrier({ ...QUICK, name: 'old', breaker: { minimumCalls: 1 }, observer })];
    await held[0].run(failing(1)).catch(ignore);
    expect((await read('dasi.breakers'))['old closed']).toBe(0);
    const total = async () => Object.values(await read('dasi.breakers')).reduce((a, b) => a + b);
    expect(await total()).toBe(1);
    held.pop();
    await waitFor('the breaker to be forgotten', async () => {
      gc();
      return (await total()) === 0;
    });
  });

  test('100,000 retriers come and go, with no collection of metrics, and leave nothing', async () => {
    const { meterProvider } = startSdk();
    const churn = async (count) => {
      for (let index = 0; index < count; index++) {
        createRetrier({ name: `tenant-${index}`, observer: otel({ meterProvider }) });
        if (index % 1000 === 0) await sleep(0);
      }
    };
    const liveHeap = () => {
      gc();
      return process.memoryUsage().heapUsed;
    };
    await churn(1000);
    const before = liveHeap();
    await churn(100_000);
    // A weak reference left behind for each would be 5 MB.
    await waitFor('the heap to shrink', () => liveHeap() - before < 2_000_000, 30_000);
  });
});

describe('setting up', () => {
  test('the SDK may be registered after otel() was called', async () => {
    const retrier = createRetrier({ ...QUICK, name: 'early', breaker: true, observer: otel() });
    expect(await retrier.run(failing(1))).toBe('done');
    const { meterProvider, read, eventsOf } = startSdk();
    metrics.setGlobalMeterProvider(meterProvider);
    expect(await eventsOf(() => retrier.run(failing(2)))).toHaveLength(2);
    expect(await read('dasi.retries')).toEqual({ early: 2 });
    expect(await read('dasi.breakers')).toMatchObject({ 'early closed': 1 });
    expect(retrier.stats().retries).toBe(3);
  });

  test("the user's callbacks still run, for a retrier and for one call", async () => {
    const onRetry = vi.fn();
    const onGiveUp = vi.fn();
    const { run, read } = setUp({ onRetry, maxAttempts: 3 });
    await run(failing(3), { onGiveUp }).catch(ignore);
    expect([onRetry.mock.calls.length, onGiveUp.mock.calls.length]).toEqual([2, 1]);
    expect(await read('dasi.retries')).toEqual({ inventory: 2 });
    expect(await read('dasi.give_ups')).toEqual({ 'inventory exhausted': 1 });
  });

  test("a broken provider is reported to OpenTelemetry's log, and not to the caller", async () => {
    const error = vi.fn();
    diag.setLogger({ error }, DiagLogLevel.ERROR);
    onTestFinished(() => diag.disable());
    const fault = new Error('broken');
    const meterProvider = {
      getMeter() {
        throw fault;
      },
    };
    const retrier = createRetrier({ ...QUICK, maxAttempts: 2, observer: otel({ meterProvider }) });
    expect(await retrier.run(failing(1))).toBe('done');
    await expect(retrier.run(failing(2))).rejects.toThrow(/^down$/);
    expect(error).toHaveBeenCalledWith(expect.stringContaining('dasi'), fault);
  });

  test('bad options are refused by name', () => {
    expect(() => otel({ meter: {} })).toThrow('unknown option meter');
    expect(() => otel({ meterProvider: {} })).toThrow('meterProvider must be a MeterProvider');
    expect(() => createRetrier({ observer: otel })).toThrow('observer must be an object');
  });
});
