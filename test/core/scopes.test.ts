import { getEventListeners } from 'node:events';
import {
  createRetrier,
  permanent,
  retry,
  retryInfo,
  TimeoutError,
  withoutScope,
  withScope,
} from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock } from 'dasi/testing';
import { describe, expect, test, vi } from 'vitest';
import { testGuarantees } from './guarantees.ts';
import { failing, heapInUse, never, rejection, track } from './helpers.ts';

testGuarantees();

/** `/a,b` is answered `a` after 10 ms, and from then on `b`. `slow` is a 200 after a second. */
function setUp(options = {}) {
  const clock = createVirtualClock();
  const log = [];
  const sent = (script) => log.filter((entry) => entry === script).length;
  const cause = Object.assign(new Error('reset'), { code: 'ECONNRESET' });
  const common = { clock, baseDelay: 100, jitter: 'none' };
  const fetch = createFetch({
    ...{ ...common, pacing: false, ...options },
    async fetch(url, { signal }) {
      const script = new URL(url).pathname.slice(1);
      const step = script.split(',')[sent(script)] ?? script.split(',').at(-1);
      log.push(script);
      await new Promise((resolve, reject) => {
        signal?.addEventListener('abort', () => reject(signal.reason));
        clock.schedule(resolve, step === 'slow' ? 1000 : 10);
      });
      if (step === 'cut') throw new TypeError('fetch failed', { cause });
      const headers = { 'stripe-should-retry': `${step === 'advice'}` };
      if (step === 'advice') return new Response('{}', { status: 500, headers });
      return new Response(step === 'garbled' ? '{' : '{}', { status: Number(step) || 200 });
    },
  });
  const get = (script, init?) => fetch(`http://127.0.0.1/${script}`, init);
  const post = (script, init?) => get(script, { method: 'POST', ...init });
  const ending = async (call) => {
    const info = retryInfo(await clock.run(call).catch((error) => error));
    return `${info?.reason} after ${info?.attempts}`;
  };
  return { clock, common, fetch, get, post, sent, ending };
}

const fail = () => Promise.reject(new Error('mine'));

describe.for([
  ['retry', retry],
  ['run', (operation, options) => createRetrier(options).run(operation)],
  ['wrap', (operation, options) => createRetrier(options).wrap(operation)({})],
  [
    'three layers',
    (operation, options) =>
      retry(() => retry(() => retry(operation, options), { clock: options.clock }), {
        clock: options.clock,
      }),
  ],
])('a write inside %s', ([, outer]) => {
  test.for(['500', 'cut', 'advice'])(
    'that meets %s is sent once, whatever is thrown',
    async (script) => {
      for (const retry of [undefined, { idempotencyKey: true, maxAttempts: 1 }]) {
        const { clock, common, post, sent } = setUp();
        const mine = new Error('mine');
        const raise = () => Promise.reject(mine);
        const call = outer(() => post(script, { retry }).then(raise, raise), common);
        expect(await rejection(clock.run(call))).toBe(mine);
        expect([retryInfo(mine).reason, mine.cause, sent(script)]).toEqual([
          'unsafe',
          undefined,
          1,
        ]);
      }
    },
  );

  test('that is in flight at a timeout is sent once', async () => {
    const { common, post, sent, ending } = setUp();
    expect(await ending(outer(() => post('slow'), { ...common, attemptTimeout: 50 }))).toBe(
      'unsafe after 1',
    );
    expect(sent('slow')).toBe(1);
  });

  test('that is in flight when a sibling fails is sent once', async () => {
    const { clock, common, post, ending } = setUp();
    const operation = () => Promise.all([post('slow'), clock.sleep(5).then(fail)]);
    expect(await ending(outer(operation, common))).toBe('unsafe after 1');
  });

  test('that succeeds before a later step times out is sent once', async () => {
    const { common, post, ending } = setUp();
    const operation = async ({ signal }) => {
      await post('200', { signal });
      globalThis.gc();
      await never();
    };
    expect(await ending(outer(operation, { ...common, attemptTimeout: 50 }))).toBe(
      'unsafe after 1',
    );
  });

  test('whose answer cannot be read is sent once', async () => {
    const { common, post, ending } = setUp();
    const operation = async () => (await post('garbled')).json().catch(fail);
    expect(await ending(outer(operation, common))).toBe('unsafe after 1');
  });

  test.for(['200', '429', '400'])(
    'that plainly ended in %s does not stop a rerun',
    async (script) => {
      const { clock, common, post } = setUp();
      let runs = 0;
      const operation = () => post(script, { retry: false }).then(() => ++runs > 1 || fail());
      expect(await clock.run(outer(operation, common))).toBe(true);
    },
  );

  test('is not begun by an abandoned attempt', async () => {
    const { clock, common, post, sent } = setUp();
    let runs = 0;
    const operation = () => clock.sleep(runs++ ? 0 : 500).then(() => post('200'));
    await clock.run(outer(operation, { ...common, attemptTimeout: 50 }));
    await clock.advance(1000);
    expect([runs, sent('200')]).toEqual([2, 1]);
  });
});

describe('a write in doubt', () => {
  test("that the caller's signal cuts gives up as 'unsafe', with an error of its own", async () => {
    const onGiveUp = vi.fn();
    const { clock, get, post } = setUp({ onGiveUp });
    const controller = new AbortController();
    const { signal } = controller;
    clock.schedule(() => controller.abort(new DOMException('late', 'TimeoutError')), 50);
    const calls = [post('slow', { signal }), get('slow', { signal })].map(rejection);
    const [write, read] = await clock.run(Promise.all(calls));
    expect(write).toMatchObject({ name: 'TimeoutError', cause: signal.reason });
    expect(retryInfo(write).reason).toBe('unsafe');
    expect(read).toBe(signal.reason);
    expect(retryInfo(read)).toBeUndefined();
    expect(onGiveUp.mock.calls).toMatchObject([[{ reason: 'unsafe', method: 'POST' }]]);
  });

  test("keeps the class and the fields of the abort's reason", async () => {
    class Cancelled extends Error {
      #by = 'user';
      get by() {
        return this.#by;
      }
    }
    const { clock, post } = setUp();
    const controller = new AbortController();
    clock.schedule(() => controller.abort(new Cancelled('enough')), 50);
    const error = await rejection(clock.run(post('slow', { signal: controller.signal })));
    expect(error).toBeInstanceOf(Cancelled);
    expect([error.message, error.by, error.stack]).toEqual(['enough', 'user', error.cause.stack]);
  });

  test('with a generated key tells the key, and uses no fallback', async () => {
    const { clock, post, sent } = setUp({ attemptTimeout: 50, fallback: () => 'fallback' });
    const error = await rejection(clock.run(post('slow', { retry: { idempotencyKey: true } })));
    expect(retryInfo(error)).toMatchObject({
      ...{ reason: 'unsafe', mayHaveApplied: true, method: 'POST', origin: 'http://127.0.0.1' },
      idempotencyKey: expect.stringMatching(/^[\da-f-]{36}$/),
    });
    expect(sent('slow')).toBe(8);
  });

  test.for([
    ['slow', true],
    ['429', false],
  ])(
    "with the caller's own key that meets %s tells whether it may have applied",
    async ([script, mayHaveApplied]) => {
      const { clock, post } = setUp({ attemptTimeout: 50, fallback: (_, info) => info });
      const told = await clock.run(post(script, { headers: { 'idempotency-key': 'mine' } }));
      expect(told).toMatchObject({ reason: 'exhausted', idempotencyKey: 'mine', mayHaveApplied });
    },
  );

  test('does not spread to reads that share its cause', async () => {
    const { clock, common, get, post, ending } = setUp();
    const write = ending(post('cut'));
    const reads = [
      get('cut,200'),
      retry(() => get('cut,201', { retry: false }), { ...common, retryNested: true }),
    ];
    expect((await clock.run(Promise.all(reads))).map(({ status }) => status)).toEqual([200, 201]);
    expect(await write).toBe('unsafe after 1');
  });

  test('is unsafe for each caller of a batch that sent it', async () => {
    const { clock, common, post, ending } = setUp();
    let batch: Promise<Response>;
    const load = () => (batch ??= withoutScope(() => clock.sleep(1).then(() => post('cut'))));
    const callers = [1, 2, 3].map(() => ending(retry(load, common)));
    expect(await Promise.all(callers)).toEqual(Array(3).fill('unsafe after 1'));
  });

  test.for(['cut', '500'])(
    '(%s) is unsafe for its caller behind a promise queue',
    async (script) => {
      const { clock, common, post, sent, ending } = setUp();
      const jobs = [];
      const enqueue = (job) => new Promise((resolve) => jobs.push(() => resolve(job())));
      const pump = () => clock.sleep(5).then(() => jobs.shift()?.());
      void (async () => {
        for (let turn = 0; turn < 100; turn++) await pump();
      })();
      const operation = async () => {
        const response = await enqueue(() => post(script));
        throw new Error('mine', { cause: response });
      };
      expect(await ending(retry(operation, common))).toBe('unsafe after 1');
      expect(sent(script)).toBe(1);
    },
  );

  test('concerns nobody around withoutScope', async () => {
    const { common, post, ending } = setUp();
    const operation = () => withoutScope(() => post('500')).then(fail);
    expect(await ending(retry(operation, common))).toBe('exhausted after 8');
  });
});

test.for(['permanent', 'turned down'])(
  'a call that is %s does not affect a slower one with the same error',
  async (reason) => {
    const { clock, common } = setUp();
    const shared = new Error('shared');
    const gate = clock.sleep(10).then(() => Promise.reject(shared));
    const slower = async ({ attempt }) => {
      if (attempt > 1) return attempt;
      await gate.finally(async () => {
        for (let step = 0; step < 50; step++) await undefined;
      });
    };
    const bystander = retry(slower, common);
    const fail = () =>
      gate.catch(() => Promise.reject(reason === 'permanent' ? permanent(shared) : shared));
    track(retry(fail, { ...common, maxAttempts: 20, shouldRetry: () => reason === 'permanent' }));
    expect(await clock.run(bystander)).toBe(2);
  },
);

test.for([(job) => job(), withoutScope])(
  'behind a promise queue, permanent() ends the outer call and attempts do not multiply: %#',
  async (run) => {
    const { clock, common } = setUp();
    const jobs = [];
    async function drain() {
      for (; jobs.length; jobs.shift()) await jobs[0]();
    }
    const enqueue = (job) =>
      new Promise((resolve, reject) => {
        if (jobs.push(() => run(job).then(resolve, reject)) === 1) drain();
      });
    const operations = [
      failing(),
      vi.fn(() => Promise.reject(permanent(new Error('no')))),
      failing(),
    ];
    const calls = operations.map((operation) =>
      rejection(
        retry(() => enqueue(() => retry(() => clock.sleep(1).then(operation), common)), common),
      ),
    );
    await clock.run(Promise.all(calls));
    expect(operations.map(({ mock }) => mock.calls.length)).toEqual([8, 1, 8]);
  },
);

describe('idempotent', () => {
  test.for(['500', 'cut', 'slow'])('lifts the rule for a call that meets %s', async (script) => {
    const { common, post, ending } = setUp();
    const options = { ...common, idempotent: true, maxAttempts: 3, attemptTimeout: 50 };
    expect(await ending(retry(() => post(script).then(fail), options))).toBe('exhausted after 3');
  });

  test('hides writes from the calls around it', async () => {
    const { common, post, ending } = setUp();
    const inner = () => retry(() => post('cut'), { idempotent: true, maxAttempts: 1 });
    expect(await ending(retry(inner, common))).toBe('exhausted after 8');
  });

  test('is an option of createFetch, which a request can take back', async () => {
    const { common, post, ending } = setUp({ idempotent: true, maxAttempts: 2 });
    expect(await ending(post('500'))).toBe('exhausted after 2');
    expect(await ending(retry(() => post('500').then(fail), common))).toBe('exhausted after 8');
    expect(await ending(post('500', { retry: { idempotent: false } }))).toBe('unsafe after 1');
  });
});

describe('an attempt', () => {
  test('passes its deadline and cancellation to the calls inside, with no signal', async () => {
    const { clock, common, get, sent } = setUp();
    await rejection(
      clock.run(
        retry(
          () =>
            clock
              .sleep(1)
              .then(() => get('503'))
              .then(fail),
          { ...common, totalTimeout: 250 },
        ),
      ),
    );
    const inTime = sent('503');
    const controller = new AbortController();
    const call = track(
      retry(() => clock.sleep(1).then(() => get('502')), { signal: controller.signal }),
    );
    await clock.advance(50);
    controller.abort('stop');
    await clock.advance(60_000);
    expect([sent('503'), sent('502'), call.error]).toEqual([inTime, 1, 'stop']);
  });

  test.for(['returns', 'throws', 'times out'])(
    'binds nothing once it %s and has settled',
    async (how) => {
      const { clock, common, post } = setUp();
      let later: Promise<Response>;
      const operation = async () => {
        later = clock.sleep(500).then(() => post('429,200'));
        if (how === 'times out') await clock.sleep(100);
        if (how === 'throws') await fail();
      };
      track(retry(operation, { ...common, attemptTimeout: 50, maxAttempts: 1 }));
      expect((await clock.run(later)).status).toBe(200);
    },
  );

  test('that starts the next, for ever, keeps no chain of scopes', async () => {
    const chain = (left) =>
      new Promise((resolve) => {
        const next = () =>
          retry(() => void setImmediate(left-- ? next : () => resolve(heapInUse())));
        next();
      });
    const before = await chain(1000);
    expect((await chain(50_000)) - before).toBeLessThan(1_500_000);
  });
});

describe('withScope', () => {
  test('ends calls at its deadline, with their fallbacks, and the stricter limit wins', async () => {
    const { clock, common } = setUp();
    const fallback = (error, { reason }) => [error instanceof TimeoutError, reason, clock.now()];
    const hung = (totalTimeout?) => retry(never, { ...common, fallback, totalTimeout });
    const calls = () =>
      Promise.all([hung(), hung(100), hung(900), withScope({ clock, timeout: 900 }, hung)]);
    expect(await clock.run(withScope({ clock, timeout: 500 }, calls))).toEqual(
      [500, 100, 500, 500].map((at) => [true, 'timeout', at]),
    );
    expect(clock.pending).toBe(0);
  });

  test('leaves the limit on attempts as it is', async () => {
    const { clock, common, ending } = setUp();
    expect(await ending(withScope({ clock, timeout: 1e9 }, () => retry(failing(), common)))).toBe(
      'exhausted after 8',
    );
  });

  test.for([0, -5])('with a timeout of %i has already run out', async (timeout) => {
    const { clock, post, sent, ending } = setUp();
    expect(await ending(withScope({ clock, timeout }, () => post('200')))).toBe('timeout after 0');
    expect(sent('200')).toBe(0);
  });

  test("is no evidence of the dependency's health", async () => {
    const { clock, common } = setUp();
    const retrier = createRetrier({ ...common, breaker: { minimumCalls: 2 } });
    for (let call = 0; call < 5; call++) {
      await rejection(clock.run(withScope({ clock, timeout: 10 }, () => retrier.run(never))));
    }
    expect(await retrier.run(() => 'ok')).toBe('ok');
  });

  test('stops retries and waits at an abort, but no first or running attempt', async () => {
    const { clock, get } = setUp();
    const controller = new AbortController();
    const { signal } = controller;
    const story = async (call) => {
      const response = await call;
      return [retryInfo(response)?.reason ?? response.status, clock.now()];
    };
    const later = (script) => clock.sleep(60).then(() => get(script));
    const calls = () =>
      Promise.all([get('503'), get('slow'), later('200'), later('502')].map(story));
    clock.schedule(() => controller.abort(), 50);
    expect(await clock.run(withScope({ signal }, calls))).toEqual([
      ['stopped', 50],
      [200, 1000],
      [200, 70],
      ['stopped', 70],
    ]);
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });

  test.for(['timeout', 'signal'])(
    'lets what follows a write finish, past its %s',
    async (limit) => {
      const { clock, get, post, sent } = setUp();
      const controller = new AbortController();
      clock.schedule(() => controller.abort(), 50);
      const options = limit === 'signal' ? { signal: controller.signal } : { clock, timeout: 50 };
      const checkOut = async () => [
        await post('slow'),
        await get('503'),
        await post('429,429,201'),
      ];
      const responses = await clock.run(withScope(options, checkOut));
      expect([...responses.map(({ status }) => status), sent('503')]).toEqual([200, 503, 201, 1]);
    },
  );

  test('lets a write that follows another finish inside a retrier too', async () => {
    const { clock, common, post } = setUp();
    const checkOut = () => post('slow').then(() => retry(() => post('429,201'), common));
    expect((await clock.run(withScope({ clock, timeout: 50 }, checkOut))).status).toBe(201);
  });

  test('still ends the retries of a write that was only refused', async () => {
    const { clock, post, ending } = setUp();
    expect(await ending(withScope({ clock, timeout: 250 }, () => post('429')))).toBe(
      'timeout after 2',
    );
  });

  test('binds neither what outlives it nor what runs withoutScope', async () => {
    const { clock, get } = setUp();
    let later: Promise<Response>;
    const response = await clock.run(
      withScope({ clock, timeout: 0 }, () => {
        later = clock.sleep(2000).then(() => get('503,201'));
        return withoutScope(() => get('503,200'));
      }),
    );
    expect([response.status, (await clock.run(later)).status]).toEqual([200, 201]);
  });

  test.for([{ timeout: NaN }, { signal: {} }, { timout: 1 }])(
    'refuses %o by name',
    async (options) => {
      await expect(withScope(options, () => {})).rejects.toThrow(Object.keys(options)[0]);
    },
  );
});

test("createFetch's stopRetrying covers every origin, new ones too", async () => {
  const { clock, fetch, get, ending } = setUp();
  const calls = [get('503'), fetch('http://127.0.0.1:81/503')].map(track);
  const running = track(get('slow'));
  await clock.advance(20);
  const stopped = fetch.stopRetrying();
  await clock.advance(0);
  expect(calls.map(({ value }) => retryInfo(value).reason)).toEqual(['stopped', 'stopped']);
  expect(await ending(fetch('http://127.0.0.1:82/503'))).toBe('stopped after 1');
  await clock.run(stopped);
  expect([clock.now(), running.value.status]).toEqual([1000, 200]);
  expect(fetch.stats()).toEqual({ calls: 4, retries: 0, gaveUp: 3, inFlight: 0, queued: 0 });
});
