import type { Schedule } from '../backoff/schedule.ts';
import { Call, type Work } from './call.ts';
import { NotReadyError, permanent } from './errors.ts';
import type { Gate } from './gate.ts';
import { Judge } from './judge.ts';
import type { FailureEvent, Verdict } from './options.ts';
import { type Policy, policyForCall } from './policy.ts';
import { check, FUNCTION } from './rules.ts';

/**
 * Runs `work` under `base`, with the caller's unchecked `options` laid over it. Everything in dasi
 * that retries comes through here. Bad input rejects, as it would in an async function.
 */
export function execute<T>(
  work: Work<T>,
  base: Policy | undefined,
  gate?: Gate,
  options?: Schedule,
): Promise<T> {
  let policy: Partial<Policy>;
  try {
    if (typeof work !== 'function') check('the operation', work, FUNCTION);
    policy = base && options === undefined ? base : policyForCall(base, options);
  } catch (error) {
    return Promise.reject(error);
  }
  const call = new Call(policy.until ? polling(work, policy.until) : work, policy, gate);
  const admitted = gate?.admit(call);
  // Most calls succeed at once, and `.then` is cheaper for them than an async function.
  return (admitted ? admitted.then(() => call.attempt()) : call.attempt()).then(
    // With no gate and no cutoff, a success leaves nothing to tidy up.
    gate || call.cutoff ? (value) => call.succeed(value) : undefined,
    (error) => keepTrying(call, error),
  );
}

/** The loop. It begins when the first attempt has failed, or could not be made. */
async function keepTrying<T>(call: Call<T>, thrown: unknown): Promise<T> {
  const judge = new Judge(call);
  try {
    while (call.running) {
      judge.decide(judge.hear(thrown) ? await askShouldRetry(call) : undefined);
      if (!call.reason && (call.policy.onRetry || call.policy.observer)) {
        await announceRetry(call, judge);
        judge.checkDeadline();
      }
      if (call.reason) break;

      await sleep(call, judge.delay);
      const held = !call.reason && judge.unhealthy && call.gate?.hold(call);
      if (held) await held;
      judge.countWait();

      const outcome = await call.attempt().catch(asFailure);
      if (!(outcome instanceof Failure)) return call.succeed(outcome);
      thrown = outcome.thrown;
    }
  } catch (callbackError) {
    call.close();
    judge.conclude('permanent');
    throw together(call.error, callbackError);
  }
  return giveUp(call, judge).finally(() => call.close());
}

class Failure {
  readonly thrown: unknown;

  constructor(thrown: unknown) {
    this.thrown = thrown;
  }
}

/** A failure comes back as a value, because awaiting a rejection costs more than all the rest. */
function asFailure(thrown: unknown): Failure {
  return new Failure(thrown);
}

async function giveUp<T>(call: Call<T>, judge: Judge): Promise<T> {
  const { policy, error, reason } = call;
  const { onGiveUp, fallback } = policy;
  if (!reason || reason === 'aborted') throw policy.signal?.reason;
  call.leaveGate();
  // A fallback for a timeout would be useless if that same timeout cut it short.
  if (reason === 'timeout') call.cutoff?.cancelDeadline?.();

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

function askShouldRetry(call: Call): Promise<Verdict> {
  return callBack(call, () => call.policy.shouldRetry?.(call.error, { attempt: call.attempts }));
}

function announceRetry(call: Call, judge: Judge): Promise<unknown> | undefined {
  const { observer, onRetry } = call.policy;
  const event = { ...describe(call, judge), delay: judge.delay };
  observer?.onRetry?.(event);
  return onRetry && callBack(call, () => onRetry(event));
}

function sleep(call: Call, delay: number): Promise<void> {
  // Even a wait of 0 takes a timer, so that endless retries cannot starve the event loop.
  return call.wait<void>((done) => call.clock.schedule(done, delay));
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
