import { INTERRUPTION } from '../classify/answer.ts';
import type { Verdict } from '../classify/classify.ts';
import { diagnose } from '../classify/classify.ts';
import { type ForeignError, findInCauses, matches } from '../classify/foreign.ts';

import { enableScopes } from '../retry/scope.ts';
import { FOR_WRITES } from '../retry/write.ts';

enableScopes();

/** A value for `shouldRetry` that retries only what provably was not applied. */
export interface Classifier {
  (error: unknown): Verdict;
  /** For work that is safe to repeat: also retries timeouts, lost connections and 5xx. */
  idempotent(error: unknown): Verdict;
}

/** What an error says about the request behind it. */
export interface Reading {
  /**
   * `'not-applied'`: it did not take effect, and may next time. `'ambiguous'`: it may have taken
   * effect. `'permanent'`: it will fail again.
   */
  outcome: 'not-applied' | 'ambiguous' | 'permanent';
  /** The wait that the server asked for, in milliseconds. */
  after?: number | undefined;
  /** Another attempt cannot help, even where it would be safe. */
  futile?: boolean | undefined;
}

/**
 * Both forms of a classifier, from one reading of a vendor's errors, which may be wrapped in the
 * caller's own. `readError` gives `undefined` for any other error, which may have struck after the
 * write and so is ambiguous.
 */
export function createClassifier(
  readError: (error: ForeignError) => Reading | undefined,
): Classifier {
  const verdictOn = (error: unknown, idempotent: boolean): Verdict => {
    const { retryable, failsAll } = diagnose(error);
    const unknown: Reading = { outcome: 'ambiguous', futile: !retryable };
    const { outcome, after, futile } =
      findInCauses(
        error,
        (link) => readError(link) ?? (matches(INTERRUPTION, link.name) ? unknown : undefined),
      ) ?? unknown;
    if (outcome === 'ambiguous' && !idempotent) return 'unsafe';
    if (outcome === 'permanent' || futile || failsAll) return false;
    return after === undefined ? true : { after };
  };
  return Object.assign((error: unknown) => verdictOn(error, false), {
    [FOR_WRITES]: true,
    idempotent: (error: unknown) => verdictOn(error, true),
  });
}
