import { getEventListeners } from 'node:events';
import {
  CircuitOpenError,
  createRetrier,
  decide,
  NotSentError,
  permanent,
  retry,
  retryInfo,
  retryStream,
} from 'dasi';
import { createVirtualClock, instantRetries } from 'dasi/testing';
import { pino } from 'pino';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { failing, never, rejection, throwing, track } from './helpers.ts';

const withStatus = (status, headers?) => Object.assign(new Error(`${status}`), { status, headers });
const times = (count, make) => Array.from({ length: count }, make);
const reasonsOf = (calls) => calls.map(({ error }) => retryInfo(error)?.reason);

describe('stopRetrying', () => {
  test('ends backoffs and holds at once, with the fallback, and lets attempts finish', async () => {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock, fallback: (_, { reason }) => reason });
    const waiting = times(20, () =>
      track(retrier.run(failing(), { fallback: undefined, maxAttempts: 99 })),
    );
    const sparing = track(retrier.run(failing(), { minDelay: 9000, baseDelay: 9000 }));
    const running = [() => 'ok', failing()].map((end) =>
      track(retrier.run(() => clock.sleep(5000).then(end))),
    );
    await clock.advance(3000);
    const stopped = track(retrier.stopRetrying());
    await clock.advance(0);
    expect(
      [...waiting, sparing].map(({ value, error }) => value ?? retryInfo(error)?.reason),
    ).toEqual(Array(21).fill('stopped'));
    expect(stopped.settled).toBe(false);
    await clock.advance(2000);
    expect([stopped.settled, ...running.map(({ value }) => value)]).toEqual([
      true,
      'ok',
      'stopped',
    ]);
    expect(retrier.stats()).toMatchObject({ calls: 23, gaveUp: 22, inFlight: 0, queued: 0 });
    expect(clock.pending).toBe(0);
  });

  test('gives later calls one attempt, and may be called again', async () => {
    const retrier = createRetrier();
    await retrier.stopRetrying();
    expect(await retrier.run(() => 'ok')).toBe('ok');
    expect(retryInfo(await rejection(retrier.run(failing())))).toMatchObject({
      reason: 'stopped',
      attempts: 1,
    });
    await retrier.stopRetrying();
  });

  test('turns away calls that wait for a place, unsent', async () => {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock, concurrency: 1 });
    const [running, queued] = times(2, () => track(retrier.run(() => clock.sleep(100))));
    await clock.run(retrier.stopRetrying());
    expect(running).toMatchObject({ settled: true, error: undefined });
    expect(queued.error).toBeInstanceOf(NotSentError);
    expect(reasonsOf([queued])).toEqual(['stopped']);
  });

  test('is heard by a call that is in onRetry', async () => {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock, minDelay: 9000, baseDelay: 9000 });
    const call = track(retrier.run(failing(), { onRetry: () => clock.sleep(10) }));
    await clock.advance(5);
    await clock.run(retrier.stopRetrying());
    await clock.advance(0);
    expect([...reasonsOf([call]), clock.now()]).toEqual(['stopped', 10]);
  });
});

describe('decide', () => {
  test('retries nothing once its signal has aborted', () => {
    const options = { attempt: 1, signal: AbortSignal.abort() };
    expect(decide(new Error('down'), options)).toEqual({ retry: false, reason: 'stopped' });
    expect(decide({ status: 404 }, options)).toEqual({ retry: false, reason: 'permanent' });
  });

  test.for([{}, { jitter: 'none' }, { backoff: [5, 50, 500] }, { maxAttempts: 3 }])(
    'agrees with retry under %o',
    async (given) => {
      const clock = createVirtualClock();
      const options = { ...given, random: () => 0.3 };
      const error = new Error('down');
      const decisions = [];
      const onRetry = ({ delay }) => decisions.push({ retry: true, delay });
      const onGiveUp = ({ reason }) => decisions.push({ retry: false, reason });
      await rejection(clock.run(retry(throwing(error), { ...options, clock, onRetry, onGiveUp })));
      expect(decisions.map((_, at) => decide(error, { ...options, attempt: at + 1 }))).toEqual(
        decisions,
      );
    },
  );

  test.for([
    ['permanent', withStatus(404), {}],
    ['permanent', permanent(new Error('no')), { shouldRetry: () => true }],
    ['unsafe', new Error('cut'), { shouldRetry: () => 'unsafe' }],
    ['retry-after', withStatus(429, { 'retry-after': '3600' }), {}],
  ])('gives up as %s', ([reason, error, options]) => {
    expect(decide(error, { attempt: 1, ...options })).toEqual({ retry: false, reason });
  });

  test("follows the server's wait, and knows an inner call's unsafe error", async () => {
    expect(
      decide(withStatus(429, { 'retry-after': '7' }), { attempt: 1 }).delay,
    ).toBeGreaterThanOrEqual(7000);
    const error = await rejection(retry(failing(), { shouldRetry: () => 'unsafe' }));
    expect(decide(error, { attempt: 1 })).toEqual({ retry: false, reason: 'unsafe' });
    expect(decide(error, { attempt: 1, idempotent: true }).retry).toBe(true);
  });

  test.for([
    ['attempt', {}],
    ['attempt', { attempt: 0 }],
    ['fallback', { attempt: 1, fallback() {} }],
    ['shouldRetry', { attempt: 1, shouldRetry: async () => true }],
    ['shouldRetry', { attempt: 1, shouldRetry: () => 'permanent' }],
  ])('refuses a bad %s by name', ([name, options]) => {
    expect(() => decide(new Error('down'), options)).toThrow(name);
  });
});

test.for(['permanent', 'retry', 1])('shouldRetry may not answer %o', async (answer) => {
  const operation = failing();
  expect((await rejection(retry(operation, { shouldRetry: () => answer }))).message).toMatch(
    /shouldRetry must return/,
  );
  expect(operation).toHaveBeenCalledOnce();
});

describe('instantRetries', () => {
  test('takes out waits, hints, holds and the breaker, and leaves no state behind', async () => {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock, breaker: true, jitter: 'none', baseDelay: 100 });
    const restore = instantRetries();
    onTestFinished(restore);
    const busy = () => Promise.reject(withStatus(429, { 'retry-after': '30' }));
    const errors = await Promise.all(
      times(40, (_, at) => rejection(retrier.run(at % 2 ? busy : failing()))),
    );
    for (const error of errors)
      expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 8 });
    expect(decide(new Error('down'), { attempt: 5 })).toEqual({ retry: true, delay: 0 });
    restore();
    expect(await clock.run(retrier.run(failing(1)))).toBe('ok');
    expect(clock.now()).toBe(100);
  });

  test('lasts until each caller has ended it, and works under fake timers', async () => {
    vi.useFakeTimers();
    onTestFinished(() => vi.useRealTimers());
    const [first, second] = [instantRetries(), instantRetries()];
    onTestFinished(second);
    first();
    first();
    expect(await retry(failing(5))).toBe('ok');
  });
});

test('a retrier carries no state from one test under fake timers to the next', async () => {
  const retrier = createRetrier({ breaker: true, random: () => 0.5 });
  onTestFinished(() => vi.useRealTimers());
  const stories = [];
  for (let round = 0; round < 8; round++) {
    vi.useFakeTimers();
    const call = rejection(retrier.run(failing()));
    await vi.runAllTimersAsync();
    const { reason, attempts, waited } = retryInfo(await call);
    stories.push({ reason, attempts, waited });
    vi.useRealTimers();
  }
  expect(stories).toEqual(Array(8).fill({ ...stories[0], reason: 'exhausted', attempts: 8 }));
  expect(await retrier.run(failing(1), { baseDelay: 1, totalTimeout: 10_000 })).toBe('ok');
});

describe('the breaker', () => {
  test('counts an answer such as a 404 as a success', async () => {
    const retrier = createRetrier({ breaker: true, maxAttempts: 1, clock: createVirtualClock() });
    let attempts = 0;
    const answer = () => {
      const share = (attempts++ * 37) % 100;
      if (share < 96) throw withStatus(share < 90 ? 404 : 500);
    };
    for (let call = 0; call < 2000; call++) await retrier.run(answer).catch(() => {});
    expect(attempts).toBe(2000);
  });

  test('fails waiting and new calls at once when it opens, under concurrency too', async () => {
    const clock = createVirtualClock();
    const retrier = createRetrier({
      clock,
      concurrency: 5,
      breaker: { minimumCalls: 5 },
      minDelay: 30_000,
      baseDelay: 30_000,
    });
    const calls = times(9, (_, at) => track(retrier.run(() => clock.sleep(at).then(failing()))));
    await clock.advance(4);
    calls.push(track(retrier.run(never)));
    await clock.advance(0);
    expect(reasonsOf(calls)).toEqual(Array(10).fill('circuit-open'));
    expect(calls.at(-1).error).toBeInstanceOf(CircuitOpenError);
    await clock.advance(10_000);
    expect(await retrier.run(() => 'ok')).toBe('ok');
  });
});

test('calls with a fallback are not held beyond their schedule by a dead dependency', async () => {
  const clock = createVirtualClock();
  const retrier = createRetrier({
    clock,
    maxAttempts: 2,
    baseDelay: 100,
    fallback: () => clock.now(),
  });
  const timed = async (_, at) => {
    await clock.sleep(at * 20);
    return (await retrier.run(failing())) - at * 20;
  };
  expect(Math.max(...(await clock.run(Promise.all(times(300, timed)))))).toBeLessThan(300);
});

describe('events', () => {
  test('serialise with the message and the code, and without what else the error holds', async () => {
    const events = [];
    const note = (event) => events.push(event);
    const fields = { cause: { code: 'ECONNRESET' }, config: { authorization: 'secret' } };
    await rejection(
      retry(failing(9, fields), { maxAttempts: 2, baseDelay: 1, onRetry: note, onGiveUp: note }),
    );
    const summaries = [1, 2].map((at) => ({ message: `failure ${at}`, code: 'ECONNRESET' }));
    expect(JSON.parse(JSON.stringify(events))).toMatchObject(summaries.map((error) => ({ error })));
    expect(JSON.stringify(events)).not.toContain('secret');
    // Loggers such as pino write an object's own fields one by one.
    expect(events.map((event) => ({ ...event }))).toMatchObject(
      summaries.map((failure) => ({ failure })),
    );
    expect(JSON.stringify(events.map((event) => ({ ...event })))).not.toContain('secret');
  });

  test('reach the log of pino with the message and the code', async () => {
    const lines = [];
    const log = pino({}, { write: (line) => lines.push(JSON.parse(line)) });
    const onRetry = (event) => log.warn(event);
    await retry(failing(1, { code: 'ECONNRESET' }), { baseDelay: 1, onRetry });
    expect(lines).toMatchObject([
      { attempt: 1, failure: { message: 'failure 1', code: 'ECONNRESET' } },
    ]);
    expect(lines[0].error).toBeUndefined();
  });

  test('show the time spent held', async () => {
    const clock = createVirtualClock();
    const onRetry = vi.fn();
    const retrier = createRetrier({ clock, concurrency: 1, onRetry });
    await clock.run(Promise.all([retrier.run(() => clock.sleep(700)), retrier.run(failing(1))]));
    expect(onRetry.mock.calls).toMatchObject([[{ held: 700, waited: 0 }]]);
  });
});

describe('retryStream', () => {
  async function read(open, options?) {
    const clock = createVirtualClock();
    const items = [];
    const drain = async () => {
      for await (const item of retryStream((context) => open(context, clock), {
        clock,
        ...options,
      }))
        items.push(item);
    };
    return [items, await clock.run(drain()).catch((error) => retryInfo(error).reason)];
  }

  function breaksOnce(readsLast) {
    let openings = 0;
    return async function* (context) {
      if (!(readsLast && context.last)) yield 'The total is';
      if (!openings++) throw new Error('cut');
      yield '42';
    };
  }

  test.for([
    [false, undefined, [['The total is'], 'unsafe']],
    [true, undefined, [['The total is', '42'], undefined]],
    [true, false, [['The total is'], 'unsafe']],
    [false, true, [['The total is', 'The total is', '42'], undefined]],
  ])('whose opener reads last: %s, with resumes: %s', async ([readsLast, resumes, expected]) => {
    expect(await read(breaksOnce(readsLast), { resumes })).toEqual(expected);
  });

  test('reopens any source that has delivered nothing', async () => {
    async function* open({ attempt }) {
      if (attempt < 3) throw new Error('down');
      yield attempt;
    }
    expect(await read(open)).toEqual([[3], undefined]);
  });

  test('that would repeat items is not rerun by a call around it', async () => {
    const open = vi.fn(breaksOnce(false));
    const drain = async () => {
      for await (const _ of retryStream(open));
    };
    expect(retryInfo(await rejection(retry(drain))).reason).toBe('unsafe');
    expect(open).toHaveBeenCalledOnce();
  });

  test.for([
    [3_600_000, [['news'], undefined]],
    [100, [[], 'exhausted']],
  ])('over a quiet feed that is cut every %i ms', async ([lifetime, expected]) => {
    const { signal } = new AbortController();
    let openings = 0;
    async function* open(_, clock) {
      await clock.sleep(lifetime);
      if (++openings < 30) throw new Error('cut');
      yield 'news';
    }
    expect(await read(open, { signal })).toEqual(expected);
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });
});
