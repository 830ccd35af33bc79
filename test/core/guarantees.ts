// What holds whether or not scopes follow `await`. One test file runs it each way.
import {
  type AttemptContext,
  createRetrier,
  permanent,
  retry,
  retryInfo,
  withoutScope,
} from 'dasi';
import { createVirtualClock } from 'dasi/testing';
import { describe, expect, test, vi } from 'vitest';
import { failing, heapInUse, never, rejection, throwing, track } from './helpers.ts';

export function testGuarantees() {
  describe('calls that share an error', () => {
    test.for(['permanent', 'unsafe', 'exhausted'])(
      'do not share the verdict %s',
      async (reason) => {
        const clock = createVirtualClock();
        const shared = new Error('shared');
        const gate = clock.sleep(10);
        const fail = () => gate.then(() => Promise.reject(shared));
        const bystander = () => retry(({ attempt }) => (attempt < 3 ? fail() : attempt), { clock });
        const reasons = [];
        const before = bystander();
        const odd = retry(
          () =>
            fail().catch(() => Promise.reject(reason === 'permanent' ? permanent(shared) : shared)),
          {
            ...{ clock, maxAttempts: 1, onGiveUp: (event) => reasons.push(event.reason) },
            shouldRetry: () => reason !== 'unsafe' || 'unsafe',
          },
        );
        const after = bystander();
        expect(await clock.run(Promise.all([before, rejection(odd), after]))).toEqual([
          3,
          shared,
          3,
        ]);
        expect(reasons).toEqual([reason]);
        expect(await clock.run(bystander())).toBe(3);
      },
    );

    test('leave nothing on it', async () => {
      const shared = new Error('shared');
      const run = async () => {
        for (let call = 0; call < 20_000; call++) {
          await retry(() => Promise.reject(permanent(shared))).catch(() => {});
        }
        return heapInUse();
      };
      const before = await run();
      expect((await run()) - before).toBeLessThan(1_500_000);
    });
  });

  describe('nested calls', () => {
    test('permanent() ends them all, and their attempts do not multiply', async () => {
      const clock = createVirtualClock();
      const nested = (operation) =>
        rejection(clock.run(retry(() => retry(operation, { clock }), { clock })));
      const [hopeless, down] = [throwing(permanent(new Error('no'))), failing()];
      expect(retryInfo(await nested(hopeless)).reason).toBe('permanent');
      expect(retryInfo(await nested(down)).reason).toBe('nested');
      expect([hopeless.mock.calls.length, down.mock.calls.length]).toEqual([1, 8]);
    });

    test.for([0, 50])("a shouldRetry that says 'unsafe' after %i ms is heard", async (wait) => {
      const clock = createVirtualClock();
      const write = vi.fn(
        ({ signal }) =>
          new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason))),
      );
      const shouldRetry = async () => {
        await (wait && clock.sleep(wait));
        return 'unsafe';
      };
      const outer = retry(
        async ({ signal }) => {
          await clock.sleep(1);
          return retry(write, { clock, signal, shouldRetry });
        },
        { clock, attemptTimeout: 100 },
      );
      expect(retryInfo(await rejection(clock.run(outer))).reason).toBe('unsafe');
      expect(write).toHaveBeenCalledOnce();
    });

    test("an inner 'unsafe' stands whatever is thrown for it, unless the outer is idempotent", async () => {
      const clock = createVirtualClock();
      const write = failing();
      const mine = new Error('mine');
      const operation = async ({ signal }) => {
        await clock.sleep(1);
        await retry(write, { signal, shouldRetry: () => 'unsafe' }).catch(() =>
          Promise.reject(mine),
        );
      };
      expect(await rejection(clock.run(retry(operation, { clock })))).toBe(mine);
      expect(retryInfo(mine)).toMatchObject({ reason: 'unsafe', attempts: 1 });
      await rejection(clock.run(retry(operation, { clock, idempotent: true, maxAttempts: 3 })));
      expect(retryInfo(mine)).toMatchObject({ reason: 'exhausted', attempts: 3 });
    });

    test('withoutScope frees work from the timeout around it', async () => {
      const clock = createVirtualClock();
      const calls = [];
      const slow = () =>
        calls.push(track(retry(failing(1), { clock, minDelay: 500, baseDelay: 500 })));
      const operation = () => slow() && withoutScope(slow) && never();
      await rejection(clock.run(retry(operation, { clock, attemptTimeout: 100, maxAttempts: 1 })));
      await clock.advance(5000);
      expect(calls.map(({ value }) => value)).toEqual([undefined, 'ok']);
    });
  });

  describe('signals', () => {
    test('a spread context keeps its signal', async () => {
      await retry(
        (context) => {
          expect({ ...context }.signal).toBeInstanceOf(AbortSignal);
          expect({ ...context }).toEqual({ attempt: 1, signal: context.signal });
        },
        { maxAttempts: 1 },
      );
      const clock = createVirtualClock();
      let copy: AttemptContext;
      const operation = (context) => {
        copy = { ...context };
        return never();
      };
      await rejection(clock.run(retry(operation, { clock, attemptTimeout: 5, maxAttempts: 1 })));
      expect(copy.signal.aborted).toBe(true);
    });

    test.for([0, 1, 2])("a call's signal adds to its retrier's: %i", async (which) => {
      const clock = createVirtualClock();
      const controllers = [new AbortController(), new AbortController(), new AbortController()];
      const [shutdown, own, wrapped] = controllers.map(({ signal }) => ({ signal }));
      const retrier = createRetrier({ clock, ...shutdown });
      const calls = [retrier.run(failing(), own), retrier.wrap(failing(), wrapped)()].map(track);
      await clock.advance(0);
      controllers[which].abort('stop');
      await clock.advance(0);
      expect(calls.map(({ error }) => error === 'stop')).toEqual([which !== 2, which !== 1]);
    });

    test.for([undefined, new DOMException('late', 'TimeoutError')])(
      'an operation whose own signal has aborted (%s) stops, and counts for nothing',
      async (reason) => {
        const clock = createVirtualClock();
        const retrier = createRetrier({ clock, breaker: true });
        const signal = AbortSignal.abort(reason);
        const operation = vi.fn(async () => signal.throwIfAborted());
        for (let call = 0; call < 40; call++) await rejection(clock.run(retrier.run(operation)));
        expect(operation).toHaveBeenCalledTimes(40);
        expect(await retrier.run(() => 'ok')).toBe('ok');
      },
    );

    test('an inner call whose signal has aborted rejects with its reason', async () => {
      const clock = createVirtualClock();
      const reason = new Error('stop');
      const inner = () =>
        retry(never, { clock, signal: AbortSignal.abort(reason), totalTimeout: 9 });
      expect(await rejection(retry(inner, { clock, attemptTimeout: 50 }))).toBe(reason);
      expect(clock.pending).toBe(0);
    });

    test('a call that a timed-out attempt makes at once does not make the timeout final', async () => {
      const clock = createVirtualClock();
      const operation = ({ signal }) =>
        new Promise(() => signal.addEventListener('abort', () => track(retry(never, { signal }))));
      const error = await rejection(clock.run(retry(operation, { clock, attemptTimeout: 50 })));
      expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 8 });
    });

    test('an operation that times itself out by aborting is retried', async () => {
      const clock = createVirtualClock();
      const operation = async ({ attempt }) => {
        await clock.sleep(100);
        if (attempt < 4) AbortSignal.abort().throwIfAborted();
        return attempt;
      };
      expect(await clock.run(retry(operation, { clock }))).toBe(4);
    });
  });
}
