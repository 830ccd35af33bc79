import type { Notes } from './format.ts';

/**
 * One message in hand, and the ways to move it. This is all that a broker's adapter supplies: each
 * method makes one try, and resolves only when the broker has what it was given.
 */
export interface Delivery<M> {
  /** The handler is given a copy of this, so it cannot change what is stored. */
  readonly message: M;
  /** The attempt that this delivery would be, from 1. */
  readonly attempt: number;
  /** How many earlier deliveries the broker itself counted; they may have ended in a crash. */
  readonly recounted: number;
  /** Milliseconds that the message has waited between attempts. */
  readonly waited: number;
  /** Aborts when the message should be let go: the consumer is stopping, or has lost its claim. */
  readonly signal: AbortSignal;
  /** Ends the wait for a free handler, if that should end sooner than `signal` says. */
  readonly turn?: AbortSignal;
  /**
   * When, by the consumer's clock, a message that the limiters still hold is put back uncounted.
   * Only for a broker whose `redeliver` stores the count in its notes.
   */
  readonly holdUntil?: number;
  /** When, by the same clock, its handler times out at the latest. */
  readonly deadline?: number | undefined;
  /** Awaited just before the handler, where the broker has to be told of a run to count it. */
  readonly beforeRun?: (() => unknown) | undefined;
  acknowledge(): Promise<void> | void;
  /** The wait that the broker can keep in place of `delay`. */
  roundUp(delay: number): number;
  /** Has the message delivered again after `delay`, in place of this delivery. */
  redeliver(delay: number, notes: Notes): Promise<void>;
  /** Stores a copy as a dead letter; without `notes`, one with nothing of dasi's added. */
  readonly deadLetter: (notes?: Notes) => Promise<void>;
}
