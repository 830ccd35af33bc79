import type { Schedule } from '../backoff/schedule.ts';
import { type Assessment, assess } from './assess.ts';
import { Attempt } from './attempt.ts';
import { Call, INTERRUPTED } from './call.ts';
import { decideNext } from './decision.ts';
import { eventOf } from './events.ts';
import { type Ending, type Failures, giveUp, giveUpOver } from './give-up.ts';
import { instant } from './instant.ts';
import type { Dependency, Sample } from './limiter.ts';
import type { Operation } from './options.ts';
import { nextInSequence } from './order.ts';
import { type Policy, policyForCall } from './policy.ts';
import { check, FUNCTION } from './rules.ts';
import { currentScope } from './scope.ts';
import { start, type Task } from './task.ts';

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

/** The one loop, which alone ends a call. It begins where a first attempt has failed or must wait. */
async function loop<T>(call: Call<T>, first: Thrown | Ending | Promise<unknown>): Promise<T> {
  const { policy, clock } = call;
  const failures: Failures = { began: call.running?.began ?? nextInSequence(), errors: [] };
  let step: Thrown | Ending | ReturnType<Call['acquire']> = first;
  let delay = 0;
  try {
    while (typeof step !== 'string') {
      const since = clock.now();
      let slept = 0;
      if (step instanceof Thrown) {
        const decided = afterFailure(call, step.value, delay, failures);
        let next = decided instanceof Promise ? await decided : decided;
        if (typeof next === 'number') call.adapter.cleanUp?.(call.error, false);
        if (typeof next === 'number' && (policy.onRetry || policy.observer))
          next = await announce(call, next);
        if (typeof next === 'string') {
          step = next;
          break;
        }
        delay = next;
        // The backoff counts in full, even where timers are faked and the clock is not.
        if ((await sleep(call, delay)) !== INTERRUPTED) slept = delay;
      } else if (step instanceof Promise) {
        await step;
      } else {
        const outcome: T | Thrown = await call.attempt(step).catch(asThrown);
        if (!(outcome instanceof Thrown)) return call.succeed(outcome);
        step = outcome;
        continue;
      }
      if (call.attempts) call.waited += Math.max(slept, clock.now() - since);
      step = call.acquire();
    }
  } catch (callbackError) {
    return giveUpOver(call, callbackError, failures).finally(() => call.close());
  }
  return giveUp(call, step, failures).finally(() => call.close());
}

type Next = number | Ending;

/** Ends a failed attempt. Gives the wait before the next one, or the reason why there is none. */
function afterFailure(
  call: Call,
  thrown: unknown,
  lastDelay: number,
  failures: Failures,
): Next | Promise<Next> {
  const attempt = call.endAttempt();
  const proceed = (last: Assessment): Next => {
    failures.last = last;
    call.health = last.diagnosis.health;
    call.release(attempt, last.diagnosis);
    return decideFor(call, last, lastDelay, attempt.permit?.isLast);
  };
  const abandon = (error: unknown): never => {
    call.release(attempt, NO_EVIDENCE);
    throw error;
  };
  let assessment: ReturnType<typeof assess>;
  try {
    assessment = assess(call, attempt, thrown);
  } catch (error) {
    return abandon(error);
  }
  failures.errors = [...failures.errors.slice(1 - REMEMBERED_ERRORS), call.error];
  return assessment instanceof Promise ? assessment.then(proceed, abandon) : proceed(assessment);
}

function decideFor(
  call: Call,
  { final, inner, diagnosis }: Assessment,
  lastDelay: number,
  isLast?: boolean,
): Next {
  const { cancelled, attempts } = call;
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
async function announce(call: Call, delay: number): Promise<Next> {
  const { observer, onRetry } = call.policy;
  const event = eventOf(call, { delay });
  observer?.onRetry?.(event);
  const wasCutShort = onRetry && (await call.callBack(() => onRetry(event))) === INTERRUPTED;
  if (wasCutShort && call.cancelled === 'timeout') call.error = call.timeoutError;
  return call.interruption ?? (delay < timeLeft(call) ? delay : 'timeout');
}

function sleep(call: Call, delay: number): Promise<unknown> {
  const skip = call.adapter.isBackground ? undefined : instant.wait;
  // Even a wait of 0 takes a timer, so that endless retries cannot starve the event loop.
  return call.wait<void>(skip ?? ((done) => call.clock.schedule(done, delay)));
}
