import { scheduleLength } from '../backoff/delay.ts';
import type { Schedule } from '../backoff/schedule.ts';
import { type Assessment, assess, callBack } from './assess.ts';
import { Attempt } from './attempt.ts';
import { Call, INTERRUPTED, type Interruption, start, type Task } from './call.ts';
import { decideNext } from './decision.ts';
import { copyError } from './errors.ts';
import { createEvent } from './events.ts';
import { instant } from './instant.ts';
import type { Dependency, Sample } from './limiter.ts';
import type { FailureEvent, GiveUpReason, Operation, RetryInfo } from './options.ts';
import { nextInSequence } from './order.ts';
import { markUnsafe, recordOutcome } from './outcome.ts';
import { type Policy, policyForCall } from './policy.ts';
import { check, FUNCTION } from './rules.ts';
import { currentScope } from './scope.ts';
import { Write } from './write.ts';

const REMEMBERED_ERRORS = 10;
const NO_EVIDENCE: Sample = { health: 'unknown' };

/**
 * Runs a user's operation under `base`, with their unchecked `options` laid over it. Bad input
 * rejects, as it would in an async function.
 */
export function executeOperation<T>(
  operation: Operation<T>,
  base: Policy | undefined,
  dependency: Dependency | undefined,
  options: Schedule | undefined,
): Promise<T> {
  let policy: Partial<Policy>;
  try {
    if (typeof operation !== 'function') check('the operation', operation, FUNCTION);
    policy = base && options === undefined ? base : policyForCall(base, options);
  } catch (error) {
    return Promise.reject(error);
  }
  const isPlain = !(
    policy.signal ||
    policy.totalTimeout ||
    policy.attemptTimeout ||
    currentScope()
  );
  const permit = isPlain && dependency?.tryStart();
  if (!isPlain || (dependency && !permit)) return execute(operation, policy, dependency);

  // Nothing can hold this call or end it early, so it needs no state unless it fails.
  const attempt = new Attempt(1, undefined, permit || undefined);
  return start(operation, policy, attempt).then(
    (value) => {
      attempt.close();
      if (permit) dependency?.succeeded(permit);
      return value;
    },
    (thrown) => loop(new Call(operation, policy, dependency, attempt), new Thrown(thrown)),
  );
}

/** Everything in dasi that retries comes through here. */
export function execute<T>(
  task: Task<T>,
  policy: Partial<Policy>,
  dependency?: Dependency,
): Promise<T> {
  const call = new Call(task, policy, dependency);
  const admission = call.acquire();
  if (admission) return loop(call, admission);
  // Most calls succeed at once, and `.then` is cheaper for them than an async function.
  return call.attempt().then(
    (value) => call.succeed(value),
    (thrown) => loop(call, new Thrown(thrown)),
  );
}

/** A failure comes back as a value, because awaiting a rejection costs more than all the rest. */
class Thrown {
  readonly value: unknown;

  constructor(value: unknown) {
    this.value = value;
  }
}

function asThrown(value: unknown): Thrown {
  return new Thrown(value);
}

/** The one loop, which alone ends a call. It begins where a first attempt has failed or must wait. */
async function loop<T>(call: Call<T>, first: Thrown | Interruption | Promise<unknown>): Promise<T> {
  const { policy, clock } = call;
  let step: Thrown | Promise<unknown> | GiveUpReason | Interruption | undefined = first;
  const began = call.running?.began ?? nextInSequence();
  let errors: unknown[] = [];
  let last: Assessment | undefined;
  let delay = 0;
  try {
    while (typeof step !== 'string') {
      if (step instanceof Thrown) {
        const attempt = call.endAttempt();
        const failedAt = clock.now();
        const isLast = attempt.permit?.isLast;
        last = undefined;
        try {
          const assessment = assess(call, attempt, step.value);
          errors = [...errors.slice(1 - REMEMBERED_ERRORS), call.error];
          last = assessment instanceof Promise ? await assessment : assessment;
          call.health = last.diagnosis.health;
        } finally {
          call.release(attempt, last?.diagnosis ?? NO_EVIDENCE);
        }
        step = undefined;

        const next = waitOrReason(call, last, delay, isLast);
        if (typeof next === 'string') {
          step = next;
          break;
        }
        delay = next;
        call.adapter.cleanUp?.(call.error, false);
        if (policy.onRetry || policy.observer) {
          await announceRetry(call, delay);
          if (!call.interruption && delay >= timeLeft(call)) {
            step = 'timeout';
            break;
          }
        }
        const slept = (await sleep(call, delay)) === INTERRUPTED ? 0 : delay;
        // The backoff counts in full, even where timers are faked and the clock is not.
        call.waited = (call.waited ?? 0) + Math.max(slept, clock.now() - failedAt);
      } else if (step) {
        await step;
      } else {
        const outcome = await call.attempt().catch(asThrown);
        if (!(outcome instanceof Thrown)) return call.succeed(outcome);
        step = outcome;
        continue;
      }
      step = call.acquire();
    }
  } catch (callbackError) {
    conclude(call, 'permanent', last, errors, began);
    call.close();
    throw together(call.error, callbackError);
  }
  return giveUp(call, step, last, errors, began).finally(() => call.close());
}

/** What follows a failure: the wait before the next attempt, or the reason why there is none. */
function waitOrReason(
  call: Call,
  { final, inner, diagnosis }: Assessment,
  lastDelay: number,
  isLast: boolean | undefined,
): number | GiveUpReason | Interruption {
  const { cancelled, attempts } = call;
  // An abort must not hide the news that the work may have been applied.
  if (cancelled)
    return cancelled === 'aborted' && final !== 'unsafe' ? cancelled : (final ?? cancelled);
  const innerSchedule = final ? undefined : inner?.scheduleLength?.();
  const history = { attempts, lastDelay, timeLeft: timeLeft(call), innerSchedule };
  const decision = decideNext(call.policy, history, diagnosis);
  if (!decision.retry) return decision.reason;
  return call.interruption ?? (isLast ? 'paced' : decision.delay);
}

function timeLeft({ cancellation, adapter, policy, waited = 0 }: Call): number {
  if (!cancellation) return Infinity;
  // The second term holds under fake timers that leave `performance.now` alone.
  return Math.min(
    cancellation.nearestDeadline(!!adapter.isWrite).left,
    (policy.totalTimeout ?? Infinity) - waited,
  );
}

async function announceRetry(call: Call, delay: number): Promise<void> {
  const { observer, onRetry } = call.policy;
  const event = describe(call, { delay });
  observer?.onRetry?.(event);
  const wasCutShort = onRetry && (await callBack(call, () => onRetry(event))) === INTERRUPTED;
  if (wasCutShort && call.cancelled === 'timeout') call.error = call.timeoutError;
}

function sleep(call: Call, delay: number): Promise<unknown> {
  const skip = call.adapter.isBackground ? undefined : instant.wait;
  // Even a wait of 0 takes a timer, so that endless retries cannot starve the event loop.
  return call.wait<void>(skip ?? ((done) => call.clock.schedule(done, delay)));
}

async function giveUp<T>(
  call: Call<T>,
  ending: GiveUpReason | Interruption,
  last: Assessment | undefined,
  errors: unknown[],
  began: number,
): Promise<T> {
  const { observer, onGiveUp, fallback } = call.policy;
  const { cancellation } = call;
  const info = conclude(call, ending, last, errors, began);
  if (!info) throw cancellation?.abort?.reason;
  const { error } = call;
  const { reason } = info;

  // A fallback for a timeout would be useless if that same timeout cut it short.
  const outlivesDeadline = reason === 'timeout' || call.adapter.sparesFallback;
  const isOver = (): unknown => (outlivesDeadline ? cancellation?.abort : call.cancelled);
  let outcome: unknown;
  if (observer || onGiveUp) {
    const event = describe(call, { reason });
    observer?.onGiveUp?.(event);
    outcome = await callBack(call, () => onGiveUp?.(event), isOver).catch((callbackError) => {
      throw together(error, callbackError);
    });
  }
  if (reason === 'unsafe') throw error;
  if (fallback && reason !== 'permanent' && outcome !== INTERRUPTED) {
    outcome = await callBack(call, () => fallback(error, info), isOver);
    if (outcome !== INTERRUPTED) return outcome as T;
  }
  if (outcome !== INTERRUPTED) throw error;
  throw cancellation?.abort ? cancellation.abort.reason : call.timeoutError;
}

/**
 * Settles the call's reason and error, and tells `retryInfo` and the scopes around it. Gives nothing
 * for a plain abort, which is not giving up.
 */
function conclude(
  call: Call,
  ending: GiveUpReason | Interruption,
  last: Assessment | undefined,
  errors: unknown[],
  began: number,
): RetryInfo | undefined {
  const { policy, adapter, dependency, cancellation, parent, attempts, waited = 0 } = call;
  const abort = cancellation?.abort;
  const ownWriteInDoubt = call.write?.state === 'unknown';
  call.releaseAll();
  adapter.cleanUp?.(call.error, true);

  let reason: GiveUpReason;
  if (ownWriteInDoubt || ending === 'unsafe' || last?.final === 'unsafe') {
    reason = 'unsafe';
    if (abort && (last?.final !== 'unsafe' || last.saidUnsafe)) call.error = abort.reason;
    const isAbortReason = !!abort && call.error === abort.reason;
    if (ownWriteInDoubt || isAbortReason)
      call.error = markUnsafe(copyError(call.error, isAbortReason));
    if (!ownWriteInDoubt) call.write = new Write('unknown', parent);
  } else if (ending === 'aborted') {
    if (parent && !attempts) parent.staleAbort = abort;
    return undefined;
  } else if (ending === 'timeout') {
    reason = ending;
    if (!attempts) call.error = call.timeoutError;
  } else {
    reason = ending === 'queue-full' ? 'paced' : ending;
    const cause = attempts ? { cause: call.error } : undefined;
    call.error = dependency?.errorFor(ending, cause) ?? call.error;
  }
  if (dependency) dependency.counts.gaveUp++;

  // Where an outer attempt left too little time, it has as good as timed out, and may try again.
  const tooShort = ending === 'timeout' && cancellation?.nearestDeadline(!!adapter.isWrite).scope;
  if (tooShort) tooShort.timedOut = true;
  const info = {
    reason,
    attempts,
    waited,
    errors,
    retryAfter: last?.diagnosis.after,
    ...adapter.describe?.(),
  };
  const outcome = {
    info,
    final: reason === 'unsafe' ? reason : last?.final,
    saidUnsafe: last?.saidUnsafe,
    scheduleLength: tooShort ? undefined : longestSchedule(policy, last?.inner?.scheduleLength),
  };
  recordOutcome(call.error, outcome, began, parent);
  return info;
}

/** Worked out only if an outer call asks, since that may call the user's `backoff`. */
function longestSchedule(policy: Schedule, inner: (() => number) | undefined): () => number {
  return () => Math.max(scheduleLength(policy), inner?.() ?? 0);
}

function describe<E>(call: Call, own: E): FailureEvent & E {
  const { policy, adapter, error, attempts: attempt, waited = 0 } = call;
  const held = (call.held ?? 0) + (call.queued ?? 0);
  return createEvent({
    name: policy.name,
    ...adapter.describe?.(),
    error,
    attempt,
    waited,
    held,
    ...own,
  });
}

function together(error: unknown, callbackError: unknown): AggregateError {
  const message = `A retry callback threw: ${(callbackError as Error | null)?.message}`;
  return new AggregateError([error, callbackError], message, { cause: error });
}
