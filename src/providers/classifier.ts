import { isRetryable } from '../retry/classify.ts';
import { type ForeignError, findInCauses } from '../retry/errors.ts';
import { matches } from '../retry/network.ts';
import type { Verdict } from '../retry/options.ts';

/** A value for `shouldRetry` that retries only what provably was not applied. */
export interface Classifier {
  (error: unknown): Verdict;
  /** For work that is safe to repeat: also retries timeouts, lost connections and 5xx. */
  idempotent(error: unknown): Verdict;
}

/** What an error says about the request behind it. */
export interface Diagnosis {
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

/** The cause of one of these is an earlier failure, which says nothing of the latest request. */
const INTERRUPTION = /^(Timeout|Abort)Error$/;

/**
 * Both forms of a classifier, from one reading of a vendor's errors, which may be wrapped in the
 * caller's own. `diagnose` gives `undefined` for any other error, which may have struck after the
 * write and so is ambiguous.
 */
export function createClassifier(
  diagnose: (error: ForeignError) => Diagnosis | undefined,
): Classifier {
  const judge = (error: unknown, idempotent: boolean): Verdict => {
    const unknown: Diagnosis = { outcome: 'ambiguous', futile: !isRetryable(error) };
    const { outcome, after, futile } =
      findInCauses(
        error,
        (link) => diagnose(link) ?? (matches(INTERRUPTION, link.name) ? unknown : undefined),
      ) ?? unknown;
    if (outcome === 'ambiguous' && !idempotent) return 'unsafe';
    if (outcome === 'permanent' || futile) return false;
    return after === undefined ? true : { after };
  };
  return Object.assign((error: unknown) => judge(error, false), {
    idempotent: (error: unknown) => judge(error, true),
  });
}
