import type { Clock } from '../retry/clock.ts';
import type { Cost } from '../retry/limiter.ts';
import type { Budget } from './budget.ts';
import type { RateLimit } from './quota.ts';

/** What `shareLimits` from `dasi/redis` gives. Its members are not for users. */
export interface Share {
  join(membership: Membership): Budget;
}

/** What a shared budget needs from the traffic that it serves. */
export interface Membership {
  readonly limits: readonly RateLimit[];
  /** Of `createFetch`. Each key has a budget of its own. */
  readonly key: string | undefined;
  readonly clock: Clock;
  /** The calls that are waiting for the budget, first to last. */
  waiting(): Iterable<{ readonly cost: Cost | undefined }> & { readonly size: number };
  /** Those calls should try again now. */
  onRoom(): void;
  /** The dependency has told another process to wait, for this many milliseconds more. */
  onRefusal(wait: number): void;
}
