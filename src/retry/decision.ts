import { delayBefore, scheduleLength } from '../backoff/delay.ts';
import { attemptLimit } from '../backoff/schedule.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import type { GiveUpReason } from './options.ts';
import type { Policy } from './policy.ts';

/** The default of `maxRetryAfter`, in milliseconds. */
const MAX_RETRY_AFTER = 60_000;

/** What follows a failure: wait `delay` milliseconds and try again, or give up for a reason. */
export type Decision = { retry: true; delay: number } | { retry: false; reason: GiveUpReason };

/** What a decision needs to know about the call so far. Times are milliseconds. */
export interface History {
  /** Attempts made, the one that has just failed included. */
  readonly attempts: number;
  /** The wait before that attempt, or 0. */
  readonly lastDelay: number;
  /** Until the nearest deadline. */
  readonly timeLeft: number;
  /** The length of the schedule that an inner call has already spent on this failure. */
  readonly innerSchedule?: number | undefined;
}

/** The one decision. It depends on nothing but its arguments, `policy.random` included. */
export function decideNext(
  policy: Partial<Policy>,
  history: History,
  diagnosis: Diagnosis,
): Decision {
  const { attempts, lastDelay, timeLeft } = history;
  const reason = reasonToGiveUp(policy, history, diagnosis);
  if (reason) return { retry: false, reason };
  const { schedule = policy, after } = diagnosis;
  const draw = (policy.random ?? Math.random)();
  const delay = delayBefore(schedule, attempts, draw, lastDelay, after, timeLeft);
  // A wait that cannot fit is not begun.
  return delay < timeLeft ? { retry: true, delay } : { retry: false, reason: 'timeout' };
}

function reasonToGiveUp(
  policy: Partial<Policy>,
  { attempts, lastDelay, timeLeft, innerSchedule }: History,
  { applied, retryable, noRetry, failsAll, nested, after = 0 }: Diagnosis,
): GiveUpReason | undefined {
  if (applied === 'maybe') return 'unsafe';
  if (!retryable) return failsAll ? 'no-credit' : 'permanent';
  if (noRetry) return noRetry;
  if (nested && !policy.retryNested) return 'nested';
  if (attempts >= attemptLimit(policy)) return 'exhausted';
  if (innerSchedule !== undefined && !policy.retryNested) {
    const remaining = Math.min(scheduleLength(policy, attempts, lastDelay), timeLeft);
    if (innerSchedule >= remaining) return 'nested';
  }
  return after > longestHint(policy) ? 'retry-after' : undefined;
}

/** The longest wait asked by a server that a call sits out, in milliseconds. */
export function longestHint(policy: {
  readonly maxRetryAfter?: number | undefined;
  readonly totalTimeout?: number | undefined;
}): number {
  return policy.maxRetryAfter ?? policy.totalTimeout ?? MAX_RETRY_AFTER;
}
