import type { Schedule } from '../backoff/schedule.ts';
import type { TrafficOptions } from '../traffic/options.ts';

/** A stretch of time, in milliseconds from the start of the run. */
export interface Period {
  from: number;
  /** @default the end of the run */
  to?: number;
}

/**
 * Milliseconds: always the same, spread between `min` and `max` with a long tail (log-uniform), or
 * normally distributed.
 */
export type Latency = number | { min: number; max: number } | { mean: number; deviation: number };

/** The thing that is called. With no field set, it always succeeds in 20 ms. */
export interface Dependency {
  /**
   * How long a reply takes, on top of any time in `queue`.
   * @default 20
   */
  latency?: Latency;
  /**
   * The share of requests that fail at random, from 0 to 1.
   * @default 0
   */
  failureShare?: number;
  /**
   * The share of calls whose every request fails. They do not count as lost.
   * @default 0
   */
  poisonShare?: number;
  /**
   * When every request fails.
   * @default never
   */
  outages?: Period[];
  /**
   * A token bucket: requests beyond `rate` a second, after a `burst`, are refused.
   * @default none
   */
  rateLimit?: { rate: number; burst: number };
  /**
   * A first-in, first-out queue that `workers` (default 1) serve at `rate` a second between them,
   * except during `stalls`.
   * @default none
   */
  queue?: { rate: number; workers?: number; stalls?: Period[] };
  /**
   * Milliseconds after which the caller gives a request up with `ETIMEDOUT`. It is still served.
   * @default none
   */
  timeout?: number;
  /**
   * Each request reads one shared row and writes it back, and fails if another wrote in between.
   * `latency` is then the time of each of the four hops.
   * @default false
   */
  contended?: boolean;
  /**
   * The HTTP status that failures carry.
   * @default 503
   */
  status?: number;
}

/** Callers and their dependency, as plain data that JSON can hold. */
export interface Scenario {
  description?: string;
  /** Calls arrive at random, `rate` a second for `duration` milliseconds, or `count` at once. */
  arrivals: { rate: number; duration: number } | { count: number };
  /**
   * The calls are dealt out to this many processes, each with its own retrier.
   * @default 1
   */
  processes?: number;
  /**
   * How many retriers each call passes through, one inside another.
   * @default 1
   */
  layers?: number;
  /**
   * The callers' retry options. A strategy's options override them.
   * @default dasi's defaults
   */
  options?: Schedule & TrafficOptions & { attemptTimeout?: number; retryNested?: boolean };
  /**
   * A call with no success within this many milliseconds is lost.
   * @default 60_000
   */
  lostAfter?: number;
  dependency: Dependency;
}

/** How many calls a scenario makes, on average. */
export function expectedCalls({ arrivals }: Scenario): number {
  return 'count' in arrivals ? arrivals.count : (arrivals.rate * arrivals.duration) / 1000;
}

/** When the last call may arrive. */
export function arrivalSpan({ arrivals }: Scenario): number {
  return 'count' in arrivals ? 0 : arrivals.duration;
}
