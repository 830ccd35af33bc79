import type { Diagnosis } from '../classify/diagnosis.ts';
import type { Attempt } from './attempt.ts';
import type { Sample } from './limiter.ts';
import type { CallDetails } from './options.ts';

/** What one kind of work, such as a request or a transaction, adds to the loop. */
export interface Adapter<T> {
  attempt(attempt: Attempt): T | PromiseLike<T>;
  /** Replaces the default classification. The user's `shouldRetry` can still overrule it. */
  diagnose?(error: unknown): Diagnosis;
  /** What the attempt that has just succeeded showed, if that is more than being well. */
  sample?(): Sample | undefined;
  /** Before each backoff, and before `onGiveUp` and `fallback` with `isLast`. */
  cleanUp?(error: unknown, isLast: boolean): void;
  /** What events and `retryInfo` are also to say. */
  describe?(): CallDetails;
  /** The same work for a second attempt to do beside the first, if it can be hedged. */
  twin?(): Adapter<T>;
  /** The work is not safe to repeat, and the adapter records in `attempt.write` how it stands. */
  readonly isWrite?: boolean;
  /** Only an unsafe error ends it, not a write that an attempt has left in doubt. */
  readonly ignoresWrites?: boolean;
  /** A timeout aborts the attempt's signal, but the call waits to hear how the attempt ended. */
  readonly mustSettle?: boolean;
  /** No deadline cuts `onGiveUp` or `fallback` short. */
  readonly sparesFallback?: boolean;
  /** The call is dasi's own upkeep, which belongs to no scope and always waits out its backoff. */
  readonly isBackground?: boolean;
}
