import { scheduleLength } from '../backoff/delay.ts';
import type { Schedule } from '../backoff/schedule.ts';
import type { Assessment } from './assess.ts';
import { type Call, INTERRUPTED, type Interruption } from './call.ts';
import { copyError } from './errors.ts';
import { eventOf } from './events.ts';
import type { FailureLog } from './failure-log.ts';
import type { GiveUpReason, RetryInfo } from './options.ts';
import { markUnsafe, recordOutcome } from './outcome.ts';
import { openScopes } from './scope.ts';
import { Write } from './write.ts';

/** Why the loop has stopped. */
export type Ending = GiveUpReason | Interruption;

/** Gives the result of a call that will make no more attempts: its fallback's, or its error. */
export function giveUp<T>(call: Call<T>, ending: Ending, log: FailureLog): Promise<T> {
  return settle(call, ending, log).finally(() => {
    for (const scope of openScopes(call.parent)) scope.callGaveUp?.(call, ending, log);
    call.close();
  });
}

async function settle<T>(call: Call<T>, ending: Ending, log: FailureLog): Promise<T> {
  const { observer, onGiveUp, fallback } = call.policy;
  const { cancellation } = call;
  const info = conclude(call, ending, log);
  if (!info) throw cancellation?.abort?.reason;
  const { error } = call;
  const { reason } = info;

  // A fallback for a timeout would be useless if that same timeout cut it short.
  const outlivesDeadline = reason === 'timeout' || call.adapter.sparesFallback;
  const isOver = (): unknown => (outlivesDeadline ? cancellation?.abort : call.cancelled);
  let outcome: unknown;
  if (observer || onGiveUp) {
    const event = eventOf(call, { reason });
    observer?.onGiveUp?.(event);
    outcome = await call
      .callBack(() => onGiveUp?.(event), isOver)
      .catch((callbackError) => {
        throw together(error, callbackError);
      });
  }
  if (reason === 'unsafe') throw error;
  if (fallback && reason !== 'permanent' && outcome !== INTERRUPTED) {
    outcome = await call.callBack(() => fallback(error, info), isOver);
    log.usedFallback = outcome !== INTERRUPTED;
    if (log.usedFallback) return outcome as T;
  }
  if (outcome !== INTERRUPTED) throw error;
  throw cancellation?.abort ? cancellation.abort.reason : call.timeoutError;
}

/** Gives the error of a call whose `shouldRetry`, `onRetry` or `backoff` has thrown. */
export function giveUpOver(call: Call, callbackError: unknown, log: FailureLog): Error {
  try {
    conclude(call, 'permanent', log);
  } finally {
    call.close();
  }
  return together(call.error, callbackError);
}

/**
 * Settles the call's reason and error, and tells `retryInfo` and the scopes around it. Gives nothing
 * for a plain abort, which is not giving up.
 */
function conclude(
  call: Call,
  ending: Ending,
  { began, errors, last, after: retryAfter }: FailureLog,
): RetryInfo | undefined {
  const { policy, adapter, cancellation, parent, attempts, waited } = call;
  const isUnsafe =
    ending === 'unsafe' || last?.final === 'unsafe' || call.write?.state === 'unknown';
  call.leave();
  adapter.cleanUp?.(call.error, true);

  let reason: GiveUpReason = 'unsafe';
  if (!isUnsafe) {
    if (ending === 'aborted') {
      if (parent && !attempts) parent.staleAbort = cancellation?.abort;
      return undefined;
    }
    reason = ending === 'queue-full' ? 'paced' : ending;
  }
  // With no error of its own, this is the cause of the one that it gets.
  if (!attempts) call.error = call.admission?.latestFailure;
  const refusal = call.admission?.gaveUp(isUnsafe ? reason : ending);
  call.error = isUnsafe
    ? reportUnsafe(call, last)
    : (refusal ?? (attempts ? call.error : call.timeoutError));

  // An outer attempt that left too little time has as good as timed out, and may try again.
  const tooShort = ending === 'timeout' && cancellation?.nearestDeadline(!!call.write).scope;
  if (tooShort) tooShort.timedOut = true;
  const info = { reason, attempts, waited, errors, retryAfter, ...adapter.describe?.() };
  // A call that was not allowed to retry has not spent its schedule.
  const inner = last?.inner?.scheduleLength;
  const spent = ending === 'unsafe' ? inner : longestSchedule(policy, inner);
  const outcome = {
    info,
    final: isUnsafe ? ('unsafe' as const) : last?.final,
    saidUnsafe: last?.saidUnsafe,
    scheduleLength: tooShort ? undefined : spent,
  };
  recordOutcome(call.error, outcome, began, parent);
  return info;
}

/**
 * Makes a call that ends `'unsafe'` a write in doubt to the scopes around it, and gives its error.
 * That is one of its own wherever other calls may fail with the same: a driver's, or an abort's reason.
 */
function reportUnsafe(
  { write, parent, cancellation, error }: Call,
  last: Assessment | undefined,
): unknown {
  const abort = cancellation?.abort;
  const isOwnWrite = write?.state === 'unknown';
  if (!isOwnWrite) new Write('unknown', parent);
  if (abort && (error === abort.reason || last?.final !== 'unsafe' || last.saidUnsafe)) {
    return markUnsafe(copyError(abort.reason, true));
  }
  return isOwnWrite ? markUnsafe(copyError(error)) : error;
}

/** Worked out only if an outer call asks, since that may call the user's `backoff`. */
function longestSchedule(policy: Schedule, inner: (() => number) | undefined): () => number {
  return () => Math.max(scheduleLength(policy), inner?.() ?? 0);
}

function together(error: unknown, callbackError: unknown): AggregateError {
  const message = `A retry callback threw: ${(callbackError as Error | null)?.message}`;
  return new AggregateError([error, callbackError], message, { cause: error });
}
