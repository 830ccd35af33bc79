import { Call, type Work } from './call.ts';
import { NotReadyError, permanent } from './errors.ts';
import type { Gate } from './gate.ts';
import { Judge } from './judge.ts';
import type { FailureEvent, ShouldRetry, Verdict } from './options.ts';
import type { Policy } from './policy.ts';

/** Runs `work` under `policy`. Everything in dasi that retries comes through here. */
export function execute<T>(work: Work<T>, policy: Policy, gate?: Gate): Promise<T> {
  const call = new Call(policy.until ? polling(work, policy.until) : work, policy, gate);
  // Most calls succeed at once, and `.then` is cheaper for them than an async function.
  return call.start().then(
    (value) => call.succeed(value),
    (error) => keepTrying(call, error, gate),
  );
}

/** The loop. It begins when the first attempt has failed, or could not be made. */
async function keepTrying<T>(call: Call<T>, thrown: unknown, gate?: Gate): Promise<T> {
  const { policy } = call;
  const judge = new Judge(call);
  try {
    while (call.running) {
      const waitedBefore = judge.waited;
      const failedAt = policy.clock.now();
      const shouldRetry = judge.hear(thrown) && policy.shouldRetry;
      judge.decide(shouldRetry ? await ask(call, shouldRetry) : undefined);
      if (call.reason) break;

      if (policy.onRetry || policy.observer) {
        await announceRetry(call, judge);
        judge.checkDeadline();
      }
      if (!call.reason) await sleep(call, judge.delay);
      // A finished wait counts in full, even where timers are faked and the clock is not.
      const slept = call.reason ? 0 : judge.delay;
      const held = !call.reason && judge.unhealthy && gate?.hold(call);
      if (held) await held;
      judge.waited = waitedBefore + Math.max(slept, policy.clock.now() - failedAt);
      if (call.reason) break;

      try {
        return call.succeed(await call.attempt());
      } catch (error) {
        thrown = error;
      }
    }
  } catch (callbackError) {
    call.close();
    throw together(call.error, callbackError);
  }
  try {
    return await giveUp(call, judge);
  } finally {
    call.close();
  }
}

async function giveUp<T>(call: Call<T>, judge: Judge): Promise<T> {
  const { policy, error, reason } = call;
  const { onGiveUp, fallback } = policy;
  if (!reason || reason === 'aborted') throw policy.signal?.reason;
  call.leaveGate();
  // A fallback for a timeout would be useless if that same timeout cut it short.
  if (reason === 'timeout') call.cancelDeadline?.();

  const info = judge.conclude(reason);
  const event = { ...describe(call, judge), reason };
  policy.observer?.onGiveUp?.(event);
  if (onGiveUp) {
    await callBack(call, () => onGiveUp(event)).catch((callbackError) => {
      throw together(error, callbackError);
    });
  }
  const wasCutShort = (): boolean => !Object.is(call.error, error);
  if (fallback && reason !== 'permanent' && reason !== 'unsafe' && !wasCutShort()) {
    const value = await callBack(call, () => fallback(error, info));
    if (!wasCutShort()) return value as T;
  }
  throw reason === 'unsafe' ? error : call.error;
}

function ask(call: Call, shouldRetry: ShouldRetry): Promise<Verdict> {
  const question = () => shouldRetry(call.error, { attempt: call.attempts });
  if (!call.reason) return callBack(call, question);
  // Out of time, so only a ready 'unsafe' matters: it keeps outer calls from repeating the work.
  return Promise.race([(async () => question())(), true]).catch(() => true);
}

function announceRetry(call: Call, judge: Judge): Promise<unknown> | undefined {
  const { observer, onRetry } = call.policy;
  const event = { ...describe(call, judge), delay: judge.delay };
  observer?.onRetry?.(event);
  return onRetry && callBack(call, () => onRetry(event));
}

function sleep(call: Call, delay: number): Promise<void> {
  // Even a wait of 0 takes a timer, so that endless retries cannot starve the event loop.
  return call.wait<void>((done) => call.policy.clock.schedule(done, delay));
}

/** Awaits a user's callback. An abort or timeout that cuts it short becomes the call's error. */
function callBack<V>(call: Call, callback: () => V | PromiseLike<V>): Promise<V | undefined> {
  return call.wait<V>((resolve, reject) => {
    let pending = true;
    Promise.resolve(callback()).then((value) => {
      pending = false;
      resolve(value);
    }, reject);
    return (cause) => {
      if (pending) call.error = cause;
    };
  });
}

function describe({ policy, error, attempts }: Call, { waited }: Judge): FailureEvent {
  return { name: policy.name, error, attempt: attempts, waited };
}

function together(error: unknown, callbackError: unknown): AggregateError {
  const message = `A retry callback threw: ${(callbackError as Error | null)?.message}`;
  return new AggregateError([error, callbackError], message, { cause: error });
}

function polling<T>(work: Work<T>, until: NonNullable<Policy['until']>): Work<T> {
  return async (attempt) => {
    const value = await work(attempt);
    try {
      if (await until(value)) return value;
    } catch (error) {
      throw permanent(error);
    }
    throw new NotReadyError(value);
  };
}
