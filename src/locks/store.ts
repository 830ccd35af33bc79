import type { Clock } from '../retry/clock.ts';
import type { Slots } from './slots.ts';

/** One call's wish for a lock. All its tries are made with the same object. */
export interface LockRequest {
  readonly name: string;
  /** Whole milliseconds. */
  readonly ttl: number;
  readonly clock: Clock;
}

/** Asks a try to wait at the store, ahead of callers that have not waited as long. Milliseconds. */
export interface Queueing {
  /** How long the call has been asking the store. */
  readonly waited: number;
  /** How long this try may wait. */
  readonly limit: number;
}

/** One try at a lock and, if it wins, the hold on it. `Extra` is what the work is also given. */
export interface Claim<Extra> {
  /** Gives the fencing token, or `undefined` if the lock is someone else's. */
  take(queue?: Queueing): Promise<number | undefined>;
  /** Called once the lock is won. `onBreak` is for a store that knows of a loss unasked. */
  hold(onBreak: (cause: unknown) => void): Extra;
  /** True if the lock is ours for `ttl` from the moment of this call; false if it is gone. */
  renew(): Promise<boolean>;
  /** Frees the lock if it is ours, and says whether it was: `undefined` if that is not known. */
  release(): Promise<boolean | undefined>;
  /** Set by a release that found the work's transaction still open, and so rolls it back. */
  readonly undoesWork?: boolean;
  /** Frees, without waiting, whatever the claim has or may yet win. Never throws. */
  abandon(): void;
}

/** Where locks are kept. It makes single tries: when to make them is not its business. */
export interface LockStore<Extra> {
  /** Begins a call. The function that it returns makes the claim for each try. */
  open(request: LockRequest): (attempt: number) => Claim<Extra>;
  isRetryable(error: unknown): boolean;
  /** Limits the claims open at once, where each takes up a connection. */
  readonly connections?: Slots;
  /** Whether its claims can queue. */
  readonly queues?: boolean;
}
