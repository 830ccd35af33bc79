import { isRetryable } from '../retry/classify.ts';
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

/**
 * Both forms of a classifier, from one reading of a vendor's errors. `diagnose` gives `undefined`
 * for any other error, which may have struck after the write and so is ambiguous.
 */
export function createClassifier(diagnose: (error: unknown) => Diagnosis | undefined): Classifier {
  const judge = (error: unknown, idempotent: boolean): Verdict => {
    const { outcome, after, futile } = diagnose(error) ?? {
      outcome: 'ambiguous',
      futile: !isRetryable(error),
    };
    if (outcome === 'ambiguous' && !idempotent) return 'unsafe';
    if (outcome === 'permanent' || futile) return false;
    return after === undefined ? true : { after };
  };
  return Object.assign((error: unknown) => judge(error, false), {
    idempotent: (error: unknown) => judge(error, true),
  });
}
