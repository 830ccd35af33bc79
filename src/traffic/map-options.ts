import type { Cost } from '../retry/limiter.ts';
import type { AttemptContext, RetryOptions } from '../retry/options.ts';
import type { TrafficPolicy } from './traffic.ts';

/** What an item's function is given on each attempt. */
export interface ItemContext extends AttemptContext {
  /** The item's position, from 0. */
  readonly index: number;
}

/** The work for one item. It must be safe to run twice. */
export type ItemFunction<I, T> = (item: I, context: ItemContext) => T | PromiseLike<T>;

/** How one item ended. */
export type Settled<I, T> = { item: I; index: number } & (
  | { status: 'fulfilled'; value: T }
  | { status: 'rejected'; reason: unknown }
);

/** How far a job has come. */
export interface Progress {
  /** Items that have ended, the failed ones included. */
  done: number;
  failed: number;
  /** The number of items, if they came with a `length` or a `size`. */
  total: number | undefined;
}

/** Options of `map`. The retry options apply to each item, and `totalTimeout` runs from its start. */
export interface MapOptions<I, T = unknown, F = never> extends Omit<RetryOptions<T, F>, 'cost'> {
  /**
   * The most items under way at once. Below that the job finds what the dependency can take.
   * @default the retrier's, or else 10_000
   */
  concurrency?: number | undefined;
  /**
   * What each attempt at an item uses of the `rateLimit`s that have a `unit`.
   * @default 0 of each unit
   */
  cost?: Cost | ((item: I) => Cost) | undefined;
  /**
   * Called as each item ends. It is not awaited, but if it throws or rejects the job ends.
   * @default none
   */
  onProgress?: ((progress: Progress) => unknown) | undefined;
}

/** Options of `mapSettled`. */
export interface MapSettledOptions<I, T = unknown, F = never> extends MapOptions<I, T, F> {
  /**
   * Whether outcomes come in the order of the items. If not, each comes as soon as it is known.
   * @default true
   */
  ordered?: boolean | undefined;
}

/** The checked options of one job. */
export type JobPolicy<I> = TrafficPolicy &
  Pick<MapSettledOptions<I>, 'onProgress' | 'ordered'> & {
    costOf?: ((item: I) => Cost) | undefined;
  };
