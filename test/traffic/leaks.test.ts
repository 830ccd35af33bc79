import { getEventListeners } from 'node:events';
import { createRetrier, permanent } from 'dasi';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { never } from '../core/helpers.ts';

const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
// Round numbers make events coincide, which is where slots get lost.
const time = fc.nat(20).map((ticks) => ticks * 50);
const limit = time.map((value) => value + 50);

const settings = fc.record({
  concurrency: maybe(fc.integer({ min: 1, max: 30 })),
  breaker: maybe(fc.record({ minimumCalls: fc.integer({ min: 1, max: 40 }), cooldown: limit })),
  pacing: fc.oneof(
    fc.boolean(),
    fc.record({ maxWait: time, maxQueued: fc.integer({ min: 1, max: 20 }) }),
  ),
  jitter: fc.constantFrom('none', 'full'),
});

const plannedCall = fc.record({
  at: time,
  outcomes: fc.array(fc.constantFrom('ok', 'fail', 'fail', 'fail', 'fail', 'hang', 'permanent'), {
    minLength: 1,
    maxLength: 4,
  }),
  latency: time,
  abortAfter: maybe(time),
  totalTimeout: maybe(limit),
  onRetry: fc.constantFrom('none', 'none', 'slow', 'throws'),
});

test('in any mix of outcomes every call settles, and no place, credit, timer or listener leaks', async () => {
  const plans = fc.array(plannedCall, { maxLength: 80, size: 'max' });
  const property = fc.asyncProperty(settings, plans, async (options, plan) => {
    const clock = createVirtualClock();
    const gauges = [];
    const observer = { onTraffic: (gauge) => gauges.push(gauge) };
    const retrier = createRetrier({
      ...options,
      clock,
      observer,
      random: seededRandom(1),
      baseDelay: 50,
      attemptTimeout: 600,
    });
    const callbacks = { slow: () => clock.sleep(100), throws: () => JSON.parse('') };
    const behaviours = {
      ok: () => {},
      fail: () => Promise.reject({}),
      hang: never,
      permanent: () => Promise.reject(permanent({})),
    };
    let attempts = 0;

    const make = async ({ at, outcomes, latency, abortAfter, totalTimeout, onRetry }) => {
      await clock.sleep(at);
      const controller = new AbortController();
      if (abortAfter !== undefined) clock.schedule(() => controller.abort('stop'), abortAfter);
      const operation = async ({ attempt }) => {
        if (attempt > 1) attempts++;
        peak = Math.max(peak, retrier.stats().inFlight);
        await clock.sleep(latency);
        return behaviours[outcomes[attempt - 1] ?? outcomes.at(-1)]();
      };
      const { signal } = controller;
      await retrier
        .run(operation, { signal, totalTimeout, onRetry: callbacks[onRetry] })
        .catch(() => {});
      return getEventListeners(signal, 'abort').length;
    };
    let peak = 0;
    expect(await clock.run(Promise.all(plan.map(make)))).toEqual(plan.map(() => 0));

    await clock.advance(5000); // The test's own sleeps and aborts, and a rest after timeouts.
    expect(clock.pending).toBe(0);
    expect(peak).toBeLessThanOrEqual(options.concurrency ?? Infinity);
    expect(retrier.stats()).toMatchObject({
      calls: plan.length,
      retries: attempts,
      inFlight: 0,
      queued: 0,
    });
    const [{ isIdle, pacer, calls, watched }] = gauges;
    expect([isIdle, pacer?.pace.inFlight ?? 0, calls?.taken ?? 0, watched.size]).toEqual([
      true,
      0,
      0,
      0,
    ]);
    expect(await clock.run(retrier.run(() => 'ok'))).toBe('ok');
  });
  await fc.assert(property, { seed: 11, numRuns: 300 });
});
