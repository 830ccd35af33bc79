import type { Schedule } from '../backoff/schedule.ts';

/**
 * What an attempt showed about its dependency. An answer such as a 404 is `'well'`; an abort, a bug
 * or a lost competition is `'unknown'`, which is no evidence either way.
 */
export type Health = 'well' | 'failing' | 'throttled' | 'timed-out' | 'unknown';

/** How many more requests the tightest of a server's quotas allows, as of one response. */
export interface Quota {
  /** Requests that were still in flight may not have been counted. */
  readonly remaining: number;
  /** Milliseconds until more are allowed. */
  readonly reset: number;
  /** How many it allows then: a whole window's, or for a bucket that refills steadily, one more. */
  readonly limit?: number;
}

/** What a classifier makes of one failure. */
export interface Diagnosis {
  /** Whether the same work might succeed later. */
  readonly retryable: boolean;
  /** `'maybe'` if work that is not safe to repeat may have taken effect. */
  readonly applied: 'no' | 'maybe';
  /** The wait that the server asked for, in milliseconds. */
  readonly after: number | undefined;
  readonly health: Health;
  readonly quota?: Quota | undefined;
  /** Every call to this dependency will fail like this, as the account has no credit left. */
  readonly failsAll?: boolean | undefined;
  /** The server has done the retrying itself, and asks that its callers add none. */
  readonly nested?: boolean | undefined;
  /** For a conflict or a busy lock: the schedule to draw the wait from, in place of the call's. */
  readonly schedule?: Schedule | undefined;
  /** Why no further attempt can be made, as when a request's body has been used up. */
  readonly noRetry?: 'exhausted' | 'unsafe' | undefined;
}

/** Whether an attempt showed that its dependency is in trouble. */
export function isUnwell(health: Health | undefined): boolean {
  return !!health && health !== 'well' && health !== 'unknown';
}
