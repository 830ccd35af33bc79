import { CircuitOpenError, createRetrier, permanent, retryInfo } from 'dasi';
import { scenarios, simulate } from 'dasi/simulate';
import { createVirtualClock, type VirtualClock } from 'dasi/testing';
import { beforeEach, expect, test, vi } from 'vitest';
import { failing, never, rejection, throwing, track } from '../core/helpers.ts';

let clock: VirtualClock;
let state: () => unknown;
beforeEach(() => {
  clock = createVirtualClock();
});

function retrierWith(options = {}) {
  const observer = { onTraffic: (gauge) => (state = () => gauge.breakerState) };
  return createRetrier({
    clock,
    jitter: 'none',
    maxAttempts: 1,
    breaker: true,
    observer,
    ...options,
  });
}

/** Makes one call for each character: `x` fails, `.` succeeds. */
async function play(retrier, outcomes) {
  for (const outcome of outcomes)
    await retrier.run(failing(outcome === 'x' ? 1 : 0)).catch(() => {});
}

async function cooledDown() {
  const retrier = retrierWith();
  await play(retrier, 'x'.repeat(20));
  await clock.advance(10_000);
  return retrier;
}

test.each([
  [true, 'x'.repeat(19), 'closed'],
  [true, 'x'.repeat(20), 'open'],
  [true, 'x.'.repeat(10), 'open'],
  [true, `${'.'.repeat(500)}${'x'.repeat(19)}`, 'closed'],
  [true, `${'.'.repeat(500)}${'x'.repeat(20)}`, 'open'],
  [true, `${'.'.repeat(500)}${'.x'.repeat(49)}`, 'closed'],
  [true, `${'.'.repeat(500)}${'.x'.repeat(50)}`, 'open'],
  [true, 'x..'.repeat(100), 'closed'],
  [{ minimumCalls: 4, failureRate: 0.75 }, 'xx..xx', 'closed'],
  [{ minimumCalls: 4, failureRate: 0.75 }, 'xx.x', 'open'],
  [{ minimumCalls: 4, failureRate: 1 }, '.xxx', 'closed'],
  [false, 'x'.repeat(20), undefined],
])('breaker %o, case %#', async (breaker, outcomes, expected) => {
  await play(retrierWith({ breaker }), outcomes);
  expect(state()).toBe(expected);
});

test('while open it fails fast, to the fallback if there is one', async () => {
  const retrier = retrierWith({ breaker: { cooldown: 500 } });
  await play(retrier, 'x'.repeat(20));
  await clock.advance(499);
  const operation = vi.fn();
  const error = await rejection(retrier.run(operation, { maxAttempts: 8 }));
  expect(error).toBeInstanceOf(CircuitOpenError);
  expect(error.name).toBe('CircuitOpenError');
  expect(retryInfo(error)).toMatchObject({ reason: 'circuit-open', attempts: 0, errors: [] });
  expect(await retrier.run(operation, { fallback: () => 'spare' })).toBe('spare');
  expect(operation).not.toHaveBeenCalled();
  expect(retrier.stats()).toEqual({ calls: 22, retries: 0, gaveUp: 22, inFlight: 0, queued: 0 });
  await clock.advance(1);
  expect(state()).toBe('half-open');
});

test('calls that are backing off or held end when it opens, with their last error as the cause', async () => {
  const retrier = retrierWith({ breaker: { minimumCalls: 40 } });
  const calls = Array.from({ length: 30 }, () => track(retrier.run(failing(), { maxAttempts: 8 })));
  await clock.advance(200);
  expect(retrier.stats().queued).toBeGreaterThan(20);
  await play(retrier, 'x'.repeat(10));
  await clock.advance(400);
  for (const { error } of calls)
    expect([error.name, error.cause.name]).toEqual(['CircuitOpenError', 'Error']);
  expect(clock.pending).toBe(0);
});

test('it works with pacing off', async () => {
  const retrier = retrierWith({ pacing: false });
  await play(retrier, 'x'.repeat(19));
  await expect(retrier.run(failing())).rejects.toThrow('failure 1');
  await expect(retrier.run(never)).rejects.toThrow(CircuitOpenError);
});

test('of 100 calls right after the cool-down one goes out, and its success closes the breaker', async () => {
  const retrier = await cooledDown();
  const operation = vi.fn(() => clock.sleep(10));
  const calls = Promise.allSettled(Array.from({ length: 100 }, () => retrier.run(operation)));
  expect(state()).toBe('half-open');
  await clock.run(calls);
  expect(operation).toHaveBeenCalledTimes(1);
  await play(retrier, 'x'.repeat(19));
  expect(state()).toBe('closed');
});

test('a failed probe begins another cool-down', async () => {
  const retrier = await cooledDown();
  await clock.run(rejection(retrier.run(() => clock.sleep(3000).then(failing()))));
  await clock.advance(9999);
  expect(state()).toBe('open');
  await clock.advance(1);
  expect(await retrier.run(() => 'ok')).toBe('ok');
});

test('a probe that fails permanently or is aborted passes its turn on at once', async () => {
  const retrier = await cooledDown();
  await expect(retrier.run(throwing(permanent(new Error('no'))))).rejects.toThrow('no');
  const controller = new AbortController();
  const abortItself = () => Promise.reject(controller.abort('stop'));
  expect(await rejection(retrier.run(abortItself, { signal: controller.signal }))).toBe('stop');
  expect(state()).toBe('half-open');
  expect(await retrier.run(() => 'ok')).toBe('ok');
});

test('a probe that hangs loses its turn after a cool-down, and its late answer is ignored', async () => {
  const retrier = await cooledDown();
  track(retrier.run(() => clock.sleep(15_000)));
  await clock.advance(9999);
  await expect(retrier.run(never)).rejects.toThrow(CircuitOpenError);
  await clock.advance(1);
  await play(retrier, 'x');
  await clock.advance(5000);
  expect(state()).toBe('open');
});

test('slow failures from before a change of state are ignored', async () => {
  const retrier = retrierWith();
  for (let call = 0; call < 30; call++)
    track(retrier.run(() => clock.sleep(11_000).then(failing())));
  await play(retrier, 'x'.repeat(20));
  await clock.advance(10_000);
  await play(retrier, '.');
  await clock.advance(1000);
  expect([state(), retrier.stats().inFlight]).toEqual(['closed', 0]);
});

test.each([
  { attemptTimeout: 10 },
  { totalTimeout: 10 },
  { shouldRetry: () => 'unsafe', attemptTimeout: 10 },
])('%o counts as a failure', async (options) => {
  const retrier = retrierWith({ breaker: { minimumCalls: 1 }, ...options });
  await clock.run(rejection(retrier.run(never)));
  expect(state()).toBe('open');
});

test('a bug counts neither as a failure nor as a success', async () => {
  const retrier = retrierWith();
  await play(retrier, 'x'.repeat(19));
  await rejection(retrier.run(() => undefined.field));
  expect(state()).toBe('closed');
  await play(retrier, 'x');
  expect(state()).toBe('open');
});

test.each([
  [60_000, 'open'],
  [60_001, 'closed'],
])('a twentieth failure %d ms after the others leaves it %s', async (pause, expected) => {
  const retrier = retrierWith();
  await clock.advance(3_600_000);
  await play(retrier, 'x'.repeat(19));
  await clock.advance(pause);
  await play(retrier, 'x');
  expect(state()).toBe(expected);
});

test('it stays closed on a dependency that is merely flaky', async () => {
  for (const seed of [2, 3, 4]) {
    expect((await simulate(scenarios.flaky, { strategy: { breaker: true }, seed })).lost).toBe(0);
  }
});
