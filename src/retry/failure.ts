import type { Verdict } from '../classify/classify.ts';
import { findInCauses, isObject, matches } from '../classify/foreign.ts';
import type { Attempt } from './attempt.ts';
import { isPermanent } from './errors.ts';
import { innerOutcome, type Outcome } from './outcome.ts';
import type { Policy } from './policy.ts';
import { refuse } from './rules.ts';

/** What a thrown value says before any classifier has seen it. */
export interface Failure {
  /** What the caller is to get. */
  readonly error: unknown;
  /** What an inner call made of it. */
  readonly inner: Outcome | undefined;
  /** Set when neither this call nor any around it may retry, whatever `shouldRetry` says. */
  readonly final: Outcome['final'];
}

export function readFailure(thrown: unknown, policy: Partial<Policy>, attempt?: Attempt): Failure {
  const error = isPermanent(thrown) ? thrown.cause : thrown;
  let inner = innerOutcome(error, attempt);
  if (policy.idempotent && inner?.final === 'unsafe') inner = { ...inner, final: undefined };
  const final = inner?.final ?? (findInCauses(thrown, isPermanent) ? 'permanent' : undefined);
  return { error, inner, final };
}

/** Refuses an answer such as `'permanent'`, which is truthy and would pass for a yes. */
export function checkVerdict(answer: unknown, callback = 'shouldRetry'): Verdict {
  if (!answer) return answer == null ? undefined : false;
  if (answer === true || answer === 'unsafe' || (isObject(answer) && 'after' in answer)) {
    return answer as Verdict;
  }
  // A longer string could be a message with a secret in it.
  const got = matches(/^[a-z-]{1,12}$/, answer) ? `'${answer}'` : typeof answer;
  return refuse(`${callback} must return a boolean, { after }, 'unsafe' or undefined; got ${got}`);
}
