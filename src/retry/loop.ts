import type { Schedule } from '../backoff/schedule.ts';
import { type Assessment, assess } from './assess.ts';
import { Attempt } from './attempt.ts';
import { Call, INTERRUPTED } from './call.ts';
import { checkCost } from './cost.ts';
import { decideNext } from './decision.ts';
import { eventOf } from './events.ts';
import { FailureLog } from './failure-log.ts';
import { type Ending, giveUp, giveUpOver } from './give-up.ts';
import { instant } from './instant.ts';
import type { Dependency, Permit } from './limiter.ts';
import type { Operation } from './options.ts';
import { nextInSequence } from './order.ts';
import { type Policy, policyForCall } from './policy.ts';
import { check, FUNCTION } from './rules.ts';
import { enclosingScope, runIn } from './scope.ts';
import type { Task } from './task.ts';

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
  const isPlain = needsNoCall(policy);
  const permit = isPlain ? dependency?.tryStart() : undefined;
  if (!isPlain || (dependency && !permit)) return execute(operation, policy, dependency);

  // The call's state is made only if the attempt fails, or has to hear of an abort.
  const attempt = new Attempt(1, undefined, permit);
  let call: Call<T> | undefined;
  if (policy.idempotent) attempt.hidesWrites = true;
  if (policy.signal) {
    attempt.limit(() => {
      call ??= new Call(operation, policy, dependency, attempt);
      return call.cancellation;
    });
  }
  return runIn(attempt, operation, policy.job ? (attempt as never) : attempt.context).then(
    (value) => {
      if (call) return call.succeed(value);
      attempt.end();
      if (permit) dependency?.succeeded(permit);
      return value;
    },
    (thrown) => loop(call ?? new Call(operation, policy, dependency, attempt), new Thrown(thrown)),
  );
}

/** Whether a first attempt can be made with no timer, no listener and no scope around it. */
function needsNoCall(policy: Partial<Policy>): boolean {
  const { signal } = policy;
  return !(
    policy.totalTimeout ||
    policy.attemptTimeout ||
    policy.until ||
    policy.cost ||
    policy.job?.refusal(0) ||
    (signal && (signal.aborted || policy.outerSignals || policy.shouldRetry)) ||
    enclosingScope(signal)
  );
}

/** Everything in dasi that retries comes through here. */
export function execute<T>(
  task: Task<T>,
  policy: Partial<Policy>,
  dependency?: Dependency,
): Promise<T> {
  try {
    if (policy.cost) checkCost(policy.cost, dependency?.limits);
  } catch (error) {
    return Promise.reject(error);
  }
  const call = new Call(task, policy, dependency);
  const answer = call.acquire();
  if (typeof answer === 'string' || answer instanceof Promise) return loop(call, answer);
  // Most calls succeed at once, and `.then` is cheaper for them than an async function.
  return call.attempt(answer).then(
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

/** What the loop is to do next: handle a failure, await a wait, make an attempt, or give up. */
type Step = Thrown | Promise<unknown> | Permit | undefined | Ending;

/** The one loop, which alone ends a call. It begins where a first attempt has failed or must wait. */
async function loop<T>(call: Call<T>, step: Step): Promise<T> {
  const log = new FailureLog(call.running?.began ?? nextInSequence());
  try {
    while (typeof step !== 'string') {
      if (step instanceof Thrown) {
        call.startWaiting();
        step = afterFailure(call, step.value, log);
        if (step instanceof Promise) step = (await step) as Ending | undefined;
        if (step) break;
        // The backoff counts in full, even where timers are faked and the clock is not.
        call.countWait((await sleep(call, log.delay)) === INTERRUPTED ? 0 : log.delay);
        step = call.acquire();
      } else if (step instanceof Promise) {
        await step;
        call.countWait(0);
        step = call.acquire();
      } else {
        const outcome = await call.attempt(step).catch(asThrown);
        if (!(outcome instanceof Thrown)) return call.succeed(outcome);
        step = outcome;
      }
    }
  } catch (callbackError) {
    throw giveUpOver(call, callbackError, log);
  }
  return giveUp(call, step as Ending, log);
}

/** Why there is to be no retry, or nothing if there is to be one. */
type Next = Ending | undefined | Promise<Ending | undefined>;

/** Ends a failed attempt and decides what follows. Gives a promise only if a callback needs time. */
function afterFailure(call: Call, thrown: unknown, log: FailureLog): Next {
  const attempt = call.endAttempt();
  const assessment = assess(call, attempt, thrown);
  log.add(call.error);
  return assessment instanceof Promise
    ? assessment.then((last) => proceed(call, last, log))
    : proceed(call, assessment, log);
}

function proceed(call: Call, last: Assessment, log: FailureLog): Next {
  const isLast = call.permit?.isLast;
  call.release(last.diagnosis);
  log.after = last.diagnosis.after;
  log.last = last;
  const next = decideFor(call, last, log.delay, isLast);
  if (typeof next === 'string') return next;
  log.last = undefined;
  log.delay = next;
  call.adapter.cleanUp?.(call.error, false);
  return call.policy.onRetry || call.policy.observer ? announce(call, next) : undefined;
}

function decideFor(
  call: Call,
  { final, inner, diagnosis }: Assessment,
  lastDelay: number,
  isLast?: boolean,
): number | Ending {
  const { cancelled } = call;
  const attempts = Math.max(call.attempts - call.excused, 1);
  // An abort must not hide the news that the work may have been applied.
  if (cancelled === 'aborted' && final !== 'unsafe') return cancelled;
  if (cancelled) return final ?? cancelled;
  const innerSchedule = final ? undefined : inner?.scheduleLength?.();
  const history = { attempts, lastDelay, timeLeft: timeLeft(call), innerSchedule };
  const decision = decideNext(call.policy, history, diagnosis);
  if (!decision.retry) return decision.reason;
  return call.interruption ?? (isLast ? 'paced' : decision.delay);
}

function timeLeft({ cancellation, write, policy, waited }: Call): number {
  if (!cancellation) return Infinity;
  // The second term holds under fake timers that leave `performance.now` alone.
  return Math.min(
    cancellation.nearestDeadline(!!write).left,
    (policy.totalTimeout ?? Infinity) - waited,
  );
}

/** Tells the callbacks of a retry. They take time, after which its wait may no longer fit. */
async function announce(call: Call, delay: number): Promise<Ending | undefined> {
  const { observer, onRetry } = call.policy;
  const event = eventOf(call, { delay });
  observer?.onRetry?.(event);
  const wasCutShort = onRetry && (await call.callBack(() => onRetry(event))) === INTERRUPTED;
  if (wasCutShort && call.cancelled === 'timeout') call.error = call.timeoutError;
  return call.interruption ?? (delay < timeLeft(call) ? undefined : 'timeout');
}

function sleep(call: Call, delay: number): Promise<unknown> {
  const skip = call.adapter.isBackground ? undefined : instant.wait;
  // Even a wait of 0 takes a timer, so that endless retries cannot starve the event loop.
  return call.wait<void>(skip ?? ((done) => call.clock.schedule(done, delay)));
}
