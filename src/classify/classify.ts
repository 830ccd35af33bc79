import { findAnswer } from './answer.ts';
import { type Diagnosis, type Health, isUnwell } from './diagnosis.ts';
import { type ForeignError, findInCauses, isObject } from './foreign.ts';
import { hasBadCertificate, isFetchFailure, saysTimeout } from './network.ts';
import { statusOf } from './status.ts';

/**
 * What to do about an error: retry (`true`), retry no sooner than `after` milliseconds, stop
 * (`false`), stop because the work may have been applied (`'unsafe'`), or follow the default.
 */
export type Verdict = boolean | { after: number } | 'unsafe' | undefined;

/** The default classification: everything is retried except what will surely fail again. */
export function diagnose(error: unknown): Diagnosis {
  if (isObject(error) && (isBug(error) || hasBadCertificate(error)))
    return diagnoseAs(error, false);
  const { retryable = true, health = 'failing', after, failsAll, nested } = findAnswer(error) ?? {};
  return {
    retryable,
    applied: 'no',
    after,
    health: health === 'failing' ? healthOfFailure(error) : health,
    failsAll,
    nested,
  };
}

export function isRetryable(error: unknown): boolean {
  return diagnose(error).retryable;
}

/** The diagnosis of `error`, for an adapter that knows better whether it is worth a retry. */
export function diagnoseAs(error: unknown, retryable: boolean): Diagnosis {
  const health = retryable ? healthOfFailure(error) : 'unknown';
  return { retryable, applied: 'no', after: findAnswer(error)?.after, health };
}

/** `diagnosis`, overruled by what a user's callback said about `error`. */
export function withVerdict(diagnosis: Diagnosis, verdict: Verdict, error: unknown): Diagnosis {
  if (verdict === undefined) return diagnosis;
  let { applied, after, health } = diagnosis;
  if (verdict === 'unsafe') applied = 'maybe';
  if (typeof verdict === 'object' && verdict.after >= 0) ({ after } = verdict);
  if (verdict) {
    if (!isUnwell(health) && !diagnosis.schedule) health = 'failing';
  } else if (isUnwell(health)) {
    health = health === 'failing' && isAnswer(error) ? 'well' : 'unknown';
  }
  const failsAll = diagnosis.failsAll && !verdict;
  return { ...diagnosis, retryable: !!verdict, applied, after, health, failsAll };
}

/** By name, because errors from another realm (a vm context, Jest) fail `instanceof`. */
function isBug(error: ForeignError): boolean {
  const { name } = error;
  if (name === 'TypeError') return !isFetchFailure(error);
  return name === 'ReferenceError' || name === 'RangeError';
}

function healthOfFailure(error: unknown): Health {
  return saysTimeout(error) ? 'timed-out' : 'failing';
}

/** An error that is not worth a retry is the dependency's answer, unless it shows a breakdown. */
function isAnswer(error: unknown): boolean {
  return (
    isObject(error) && !findInCauses(error, statusOf) && !error.syscall && !isFetchFailure(error)
  );
}
