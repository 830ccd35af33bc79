// The routine that both stores share, on virtual time and a store that can be made to misbehave.
import {
  CircuitOpenError,
  permanent,
  QueueFullError,
  retry,
  retryInfo,
  TimeoutError,
  withScope,
} from 'dasi';
import { LockBusyError, LockLostError } from 'dasi/redis';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { locksIn } from '../../src/locks/locks.ts';
import { Slots } from '../../src/locks/slots.ts';

const never = () => new Promise(() => {});
const failure = (promise) => promise.then(expect.unreachable, (error) => error);
const aborted = (signal) => new Promise((resolve) => signal.addEventListener('abort', resolve));

function setUp(options = {}, connections = undefined) {
  const clock = createVirtualClock();
  const held = new Map();
  const log = [];
  /** Each runs before its command reaches the store, and may wait or throw. */
  const before = {};
  let tokens = 0;
  const holder = (name) => (held.get(name)?.until > clock.now() ? held.get(name).claim : undefined);
  const command = (kind, effect) => async () => {
    log.push({ kind, at: clock.now() });
    await before[kind]?.();
    return effect();
  };
  const store = {
    connections,
    isRetryable: (error) => error.message !== 'refused',
    open:
      ({ name, ttl }) =>
      () => {
        let abandoned = false;
        const extend = () => !!held.set(name, { claim, until: clock.now() + ttl });
        const free = () => holder(name) === claim && held.delete(name);
        const claim = {
          take: command('take', () =>
            holder(name) || abandoned ? undefined : extend() && ++tokens,
          ),
          hold: () => ({}),
          renew: command('renew', () => holder(name) === claim && extend()),
          release: command('release', free),
          abandon() {
            abandoned = true;
            free();
          },
        };
        return claim;
      },
  };
  const another = (more = {}) =>
    locksIn(store, { clock, random: seededRandom(1), ...options, ...more });
  return {
    clock,
    before,
    holder,
    another,
    locks: another(),
    times: (kind) => log.filter((entry) => entry.kind === kind).map(({ at }) => at),
    occupy: (name, duration = Infinity) =>
      held.set(name, { claim: 'someone', until: clock.now() + duration }),
  };
}

describe('getting a lock', () => {
  test('a free lock takes one try and one release, and leaves no timer', async () => {
    const { clock, locks, times, holder } = setUp();
    expect(await locks.withLock('a', ({ fencingToken }) => fencingToken)).toBe(1);
    expect([times('take'), times('renew'), times('release')]).toEqual([[0], [], [0]]);
    expect(holder('a')).toBeUndefined();
    expect(clock.pending).toBe(0);
  });

  test('a busy lock is tried for three times ttl, with jitter, at most 1 s apart', async () => {
    const { clock, locks, times, occupy } = setUp();
    occupy('a');
    const work = vi.fn();
    const error = await failure(clock.run(locks.withLock('a', work)));
    const gaps = times('take').flatMap((at, index, all) => (index ? at - all[index - 1] : []));
    expect(error).toBeInstanceOf(LockBusyError);
    expect(work).not.toHaveBeenCalled();
    expect(clock.now()).toBeCloseTo(30_000);
    expect(gaps[0]).toBeLessThanOrEqual(10);
    expect(Math.max(...gaps)).toBeLessThanOrEqual(1000);
    expect(Math.max(...gaps)).toBeGreaterThan(900);
    expect(new Set(gaps).size).toBe(gaps.length);
    expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: gaps.length + 1 });
  });

  test('the last try is made exactly when wait ends, whatever the schedule', async () => {
    const jitter = fc.constantFrom('full', 'equal', 'none', 'decorrelated');
    const schedule = fc.record({
      wait: fc.nat(5000),
      baseDelay: fc.integer({ min: 5, max: 3000 }),
      jitter,
    });
    const property = fc.asyncProperty(schedule, async (options) => {
      const { clock, locks, times, occupy } = setUp(options);
      occupy('a');
      expect(await failure(clock.run(locks.withLock('a', () => {})))).toBeInstanceOf(LockBusyError);
      expect(times('take').at(-1)).toBeCloseTo(options.wait);
    });
    await fc.assert(property, { seed: 5, numRuns: 60 });
  });

  test.each([
    [{ wait: 0 }, [0]],
    [{ maxAttempts: 3, backoff: [2000], jitter: 'none' }, [0, 2000, 4000]],
    [{ maxAttempts: 2, baseDelay: 5000, jitter: 'none' }, [0, 5000]],
    [{ maxAttempts: 2, minDelay: 4000 }, [0, 4000]],
    [{ totalTimeout: 50_000, backoff: [20_000], jitter: 'none' }, [0, 20_000, 40_000]],
  ])('%j tries at %j', async (options, expected) => {
    const { clock, locks, times, occupy } = setUp();
    occupy('a');
    const error = await failure(clock.run(locks.withLock('a', () => {}, options)));
    expect(error).toBeInstanceOf(LockBusyError);
    expect(times('take')).toEqual(expected);
  });

  test('a slow last try is heard out', async () => {
    const { clock, locks, before } = setUp();
    before.take = () => clock.sleep(500);
    expect(await clock.run(locks.withLock('a', () => 'done', { wait: 20 }))).toBe('done');
  });

  test.each([
    [{ wait: 0 }, 10_000],
    [{ wait: 200 }, 1200],
    [{ wait: 0, attemptTimeout: 50 }, 50],
  ])('with %j, a store that never answers is given up on at %i ms', async (options, end) => {
    const { clock, locks, before } = setUp();
    before.take = never;
    const error = await failure(clock.run(locks.withLock('a', () => {}, options)));
    expect(error).toBeInstanceOf(TimeoutError);
    expect(clock.now()).toBe(end);
  });

  test('a try with no answer is cut off after ttl and made again', async () => {
    const { clock, locks, before, times } = setUp({ ttl: 2000, jitter: 'none' });
    before.take = vi.fn().mockImplementationOnce(never);
    await clock.run(locks.withLock('a', () => {}));
    expect(times('take')).toEqual([0, 2010]);
  });

  test('work is not begun on a lease that ran out before the answer came', async () => {
    const { clock, locks, before } = setUp({ ttl: 1000, attemptTimeout: 2500 });
    before.take = vi.fn().mockImplementationOnce(() => clock.sleep(1500));
    expect(await clock.run(locks.withLock('a', ({ fencingToken }) => fencingToken))).toBe(2);
  });

  test("a store that goes down while the lock is busy gives the store's error", async () => {
    const { clock, locks, before, occupy } = setUp({ wait: 5000 });
    const down = new Error('down');
    occupy('a');
    before.take = () => (clock.now() > 1000 ? Promise.reject(down) : undefined);
    const calls = [1, 2, 3].map(() => failure(locks.withLock('a', () => {})));
    expect(await clock.run(Promise.all(calls))).toEqual([down, down, down]);
  });

  test('an error that the store calls permanent is thrown at once', async () => {
    const { locks, before } = setUp();
    before.take = () => Promise.reject(new Error('refused'));
    const error = await failure(locks.withLock('a', () => {}));
    expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
  });

  test("a busy lock does not feed the breaker, but the store's failures do", async () => {
    const { clock, locks, before, occupy } = setUp({ breaker: { minimumCalls: 3 }, wait: 2000 });
    occupy('a');
    expect(await failure(clock.run(locks.withLock('a', () => {})))).toBeInstanceOf(LockBusyError);
    before.take = () => Promise.reject(new Error('down'));
    await failure(clock.run(locks.withLock('b', () => {})));
    expect(await failure(locks.withLock('c', () => {}))).toBeInstanceOf(CircuitOpenError);
    expect(locks.stats()).toMatchObject({ calls: 3, gaveUp: 3, inFlight: 0 });
  });

  test('fallback stands in for a busy lock, but not for failed work', async () => {
    const { locks, occupy } = setUp({ wait: 0, fallback: () => 'skipped' });
    occupy('a');
    expect(await locks.withLock('a', expect.unreachable)).toBe('skipped');
    await expect(locks.withLock('b', () => Promise.reject('mine'))).rejects.toBe('mine');
  });

  test.each(['fallback', 'onGiveUp'])('a slow %s is not cut short by wait', async (callback) => {
    const { clock, locks, occupy } = setUp();
    occupy('a');
    const slow = () => new Promise((resolve) => clock.schedule(() => resolve('cached'), 5000));
    const call = locks.withLock('a', () => {}, { wait: 100, [callback]: slow });
    const outcome = await clock.run(call.catch((error) => error.name));
    expect(outcome).toBe(callback === 'fallback' ? 'cached' : 'LockBusyError');
    expect(clock.now()).toBe(5100);
  });

  test('a call that is in its fallback does not hold up the next in line', async () => {
    const { clock, locks, occupy } = setUp({ backoff: [50], jitter: 'none' });
    occupy('a', 200);
    void locks.withLock('a', () => {}, { wait: 100, fallback: never });
    expect(await clock.run(locks.withLock('a', () => clock.now()))).toBe(200);
  });

  test.each(['before the call', 'in a wait', 'in a try', 'in line'])(
    'an abort %s is prompt and leaves nothing behind',
    async (when) => {
      const { clock, locks, before, occupy, holder } = setUp();
      const controller = new AbortController();
      const first = when === 'in line' && locks.withLock('a', () => clock.sleep(500));
      if (when === 'in a wait') occupy('a', 500);
      if (when === 'in a try') before.take = () => clock.sleep(500);
      if (when === 'before the call') controller.abort('stop');
      else clock.schedule(() => controller.abort('stop'), 100);
      const call = locks.withLock('a', expect.unreachable, { signal: controller.signal });
      expect(await failure(clock.run(call))).toBe('stop');
      expect(clock.now()).toBeLessThanOrEqual(100);
      await clock.advance(1000);
      await first;
      expect([holder('a'), clock.pending]).toEqual([undefined, 0]);
      before.take = undefined;
      expect(await locks.withLock('a', () => 'free')).toBe('free');
    },
  );
});

describe('callers in one process', () => {
  test('take a lock in order, with one try each and no idle time', async () => {
    const { clock, locks, times } = setUp();
    const order = [];
    const callers = Array.from({ length: 100 }, (_, index) => index);
    const work = (index) => () => clock.sleep(10).then(() => order.push(index));
    await clock.run(Promise.all(callers.map((index) => locks.withLock('a', work(index)))));
    expect(order).toEqual(callers);
    expect([times('take').length, clock.now()]).toEqual([100, 1000]);
  });

  test('a lock is not re-entrant', async () => {
    const { clock, locks } = setUp({ wait: 700 });
    const nested = locks.withLock('a', () => locks.withLock('a', expect.unreachable));
    expect(await failure(clock.run(nested))).toBeInstanceOf(LockBusyError);
    expect(clock.now()).toBe(700);
  });

  test('work that outlives its lease does not hold up the next caller', async () => {
    const { clock, locks, occupy } = setUp({ ttl: 900, wait: 60_000 });
    void locks.withLock('a', () => occupy('a', 100) && never());
    expect(await clock.run(locks.withLock('a', () => clock.now()))).toBe(300);
  });

  test('the line for one lock is bounded', async () => {
    const line = new Slots(0);
    const clock = createVirtualClock();
    for (let waiting = 0; waiting < 100_000; waiting++) void line.acquire(1000, clock);
    expect((await failure((async () => line.acquire(1000, clock))())).cause).toBeInstanceOf(
      QueueFullError,
    );
  });

  test('nothing is kept for names that are no longer in use', async () => {
    const claim = { take: async () => 1, hold: () => ({}), release: async () => true };
    const locks = locksIn({ open: () => () => claim });
    const { signal } = new AbortController();
    const heapAfter = async (prefix) => {
      for (let n = 0; n < 50_000; n++) await locks.withLock(`${prefix}${n}`, () => {}, { signal });
      gc();
      return process.memoryUsage().heapUsed;
    };
    const before = await heapAfter('a');
    expect((await heapAfter('b')) - before).toBeLessThan(1_000_000);
  });

  test('queueing for a connection counts towards wait', async () => {
    const { clock, locks } = setUp({}, new Slots(1));
    const first = locks.withLock('a', () => clock.sleep(1000));
    const error = await failure(clock.run(locks.withLock('b', () => {}, { wait: 300 })));
    expect([error.name, clock.now()]).toEqual(['LockBusyError', 300]);
    expect(await clock.run(locks.withLock('b', () => clock.now()))).toBe(1000);
    await first;
  });

  test('connections that are stuck on a dead store are not reported as a busy lock', async () => {
    const { clock, locks, before } = setUp({}, new Slots(1));
    before.take = never;
    void failure(locks.withLock('a', () => {}));
    const error = await failure(clock.run(locks.withLock('b', () => {}, { wait: 300 })));
    expect(error).toBeInstanceOf(TimeoutError);
  });
});

describe('holding a lock', () => {
  test('the lease is renewed for as long as the work takes, whatever the retry options', async () => {
    const { clock, locks, times } = setUp({ ttl: 900, totalTimeout: 100, attemptTimeout: 50 });
    const work = ({ signal }) => clock.sleep(10_000).then(() => signal.aborted);
    expect(await clock.run(locks.withLock('a', work))).toBe(false);
    expect(times('renew').slice(0, 3)).toEqual([300, 600, 900]);
    expect(clock.pending).toBe(0);
  });

  test('a 1 s lease won after 1.2 s is counted from the start of the winning try', async () => {
    const { clock, locks, before, occupy, times } = setUp({ ttl: 1000 });
    occupy('a', 1200);
    before.take = () => clock.sleep(50);
    before.renew = never;
    const error = await failure(clock.run(locks.withLock('a', ({ signal }) => aborted(signal))));
    expect(error).toBeInstanceOf(LockLostError);
    expect(clock.now() - times('take').at(-1)).toBeCloseTo(990);
  });

  test('a renewal is counted from when it was sent', async () => {
    const { clock, locks, before } = setUp({ ttl: 900 });
    before.renew = vi.fn(never).mockImplementationOnce(() => clock.sleep(400));
    await failure(clock.run(locks.withLock('a', ({ signal }) => aborted(signal))));
    expect(clock.now()).toBeCloseTo(300 + 891);
  });

  test('a renewal that fails is tried again while the lease lasts', async () => {
    const { clock, locks, before } = setUp({ ttl: 900 });
    before.renew = () => (clock.now() < 700 ? Promise.reject(new Error('down')) : undefined);
    expect(await clock.run(locks.withLock('a', () => clock.sleep(2000).then(() => 1)))).toBe(1);
  });

  test('a loss aborts the signal at once, and rejects only when the work has settled', async () => {
    const { clock, locks, before } = setUp({ ttl: 900 });
    const down = new Error('down');
    before.renew = () => Promise.reject(down);
    let seen = {};
    const call = locks.withLock('a', async ({ signal }) => {
      await aborted(signal);
      seen = { at: clock.now(), reason: signal.reason };
      await clock.sleep(5000);
    });
    const error = await failure(clock.run(call));
    expect(error).toBeInstanceOf(LockLostError);
    expect(error).toBe(seen.reason);
    expect(error.cause).toBe(down);
    expect(seen.at).toBeLessThan(900);
    expect(clock.now()).toBe(seen.at + 5000);
  });

  test.each([
    ['returns', () => {}, undefined],
    ['throws', () => Promise.reject('mine'), 'mine'],
  ])('a loss that only the release finds is reported when the work %s', async (_, end, cause) => {
    const { clock, locks, occupy, holder } = setUp();
    const work = vi.fn(() => occupy('a') && end());
    const outer = retry(() => locks.withLock('a', work), { clock, shouldRetry: () => true });
    const error = await failure(clock.run(outer));
    expect(error).toBeInstanceOf(LockLostError);
    expect(error.cause).toBe(cause);
    expect(retryInfo(error).reason).toBe('unsafe');
    expect(work).toHaveBeenCalledOnce();
    expect(holder('a')).toBe('someone');
  });

  test('work that blocks the event loop past its lease is not reported as done', async () => {
    const { clock, another, before } = setUp();
    let stalled = 0;
    const locks = another({ clock: { ...clock, now: () => clock.now() + stalled } });
    before.release = () => Promise.reject(new Error('down'));
    const call = locks.withLock('a', () => (stalled = 10_001));
    expect(await failure(call)).toBeInstanceOf(LockLostError);
  });

  test('work that ended in time stays done if its release arrives after the lease', async () => {
    const { clock, locks, before } = setUp({ ttl: 1000 });
    before.release = () => clock.sleep(2000);
    expect(await clock.run(locks.withLock('a', () => 'done'))).toBe('done');
  });

  test("the caller's abort reaches the work, which keeps the lock until it settles", async () => {
    const { clock, locks, holder } = setUp({ ttl: 900 });
    const controller = new AbortController();
    const work = async ({ signal }) => {
      controller.abort('stop');
      await clock.sleep(5000);
      return [signal.reason, !!holder('a')];
    };
    const call = locks.withLock('a', work, { signal: controller.signal });
    expect(await clock.run(call)).toEqual(['stop', true]);
  });

  test.each([
    ['fails', () => Promise.reject(new Error('down')), 0],
    ['hangs', never, 1000],
  ])("the work throws and the release %s: the work's error, promptly", async (_, fault, end) => {
    const { clock, locks, before } = setUp();
    before.release = fault;
    const mine = new Error('mine');
    const work = vi.fn(() => {
      throw mine;
    });
    expect(await failure(clock.run(locks.withLock('a', work)))).toBe(mine);
    expect([work.mock.calls.length, clock.now(), clock.pending]).toEqual([1, end, 0]);
  });

  test('a result waits at most 5 s for the release', async () => {
    const { clock, locks, before } = setUp();
    before.release = never;
    expect(await clock.run(locks.withLock('a', () => 'done'))).toBe('done');
    expect(clock.now()).toBe(5000);
  });

  test('permanent(error) gives the caller the error itself, and stops outer calls', async () => {
    const { clock, locks } = setUp();
    const mine = new Error('mine');
    const work = vi.fn(() => Promise.reject(permanent(mine)));
    expect(await failure(locks.withLock('a', work))).toBe(mine);
    await failure(clock.run(retry(() => locks.withLock('a', work), { clock })));
    expect(work).toHaveBeenCalledTimes(2);
  });
});

describe('bad input', () => {
  test.each([
    ['', () => {}, undefined, /name must be a string that is not empty/],
    [7, () => {}, undefined, /name must be a string/],
    ['a', undefined, undefined, /work must be a function/],
    ['a', () => {}, { ttl: 0 }, /ttl must be milliseconds from 1/],
    ['a', () => {}, { ttl: Infinity }, /ttl must be/],
    ['a', () => {}, { wait: NaN }, /wait must be/],
    ['a', () => {}, { until: () => true }, /until must be left out/],
    ['a', () => {}, { breaker: true }, /unknown option breaker/],
  ])('withLock(%j, %s, %j) is refused before any try', async (name, work, options, message) => {
    const { locks, times } = setUp();
    await expect(locks.withLock(name, work, options)).rejects.toThrow(message);
    expect(times('take')).toEqual([]);
  });

  test('createLocks refuses bad options at once', () => {
    expect(() => setUp({ tll: 5 })).toThrow('unknown option tll');
  });
});

describe('a lock inside another call', () => {
  test('that was lost is not run again, whatever is thrown for it', async () => {
    const { clock, locks, occupy } = setUp({ ttl: 900 });
    const work = vi.fn(({ signal }) => occupy('a', 5000) && aborted(signal));
    const operation = () =>
      locks.withLock('a', work).catch(() => Promise.reject(new Error('mine')));
    expect(retryInfo(await failure(clock.run(retry(operation, { clock })))).reason).toBe('unsafe');
    expect(work).toHaveBeenCalledOnce();
  });

  test("is waited for only until the scope's deadline", async () => {
    const { clock, locks, occupy } = setUp();
    occupy('a');
    await failure(clock.run(withScope({ clock, timeout: 500 }, () => locks.withLock('a', never))));
    expect(clock.now()).toBeLessThanOrEqual(500);
  });

  test('stays renewed while work outlives the timeout around it, and is then released', async () => {
    const { clock, locks, holder } = setUp({ ttl: 900 });
    let signal: AbortSignal;
    const work = (lock) => {
      ({ signal } = lock);
      return clock.sleep(5000);
    };
    const options = { clock, attemptTimeout: 100, maxAttempts: 1 };
    await failure(clock.run(retry(() => locks.withLock('a', work), options)));
    await clock.advance(4800);
    expect([signal.aborted, !!holder('a')]).toEqual([true, true]);
    await clock.advance(101);
    expect([holder('a'), clock.pending]).toEqual([undefined, 0]);
  });
});
