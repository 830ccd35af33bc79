import type { Schedule } from '../backoff/schedule.ts';
import type { TrafficOptions } from '../traffic/options.ts';

export const MOST_REQUESTS = 5_000_000;
/** Thirty days. */
export const LONGEST_RUN = 2_592_000_000;

/** A stretch of time, in milliseconds from the start of the run. */
export interface Period {
  from: number;
  /** @default the end of the run */
  to?: number;
}

/** A period that may come again and again. */
export interface Recurring extends Period {
  /**
   * Milliseconds from one start to the next. It needs `to`.
   * @default it comes once
   */
  every?: number;
}

/**
 * Milliseconds: always the same, spread between `min` and `max` with a long tail (log-uniform), or
 * normally distributed.
 */
export type Latency = number | { min: number; max: number } | { mean: number; deviation: number };

/** How the dependency answers one kind of failure. */
export interface ErrorReply<Hint = number | boolean> {
  /**
   * The HTTP status.
   * @default the dependency's `status`
   */
  status?: number;
  /**
   * Milliseconds to ask for in a `Retry-After` header, which rounds them up to whole seconds. For
   * a limit or an outage, `true` asks for the time until it ends.
   * @default no header
   */
  retryAfter?: Hint;
  /**
   * How long the reply takes. Beyond the `timeout`, the caller hears nothing.
   * @default the dependency's `latency`
   */
  latency?: Latency;
}

/** Values that replace the dependency's own for a period. */
export interface Change
  extends Recurring,
    Pick<Dependency, 'latency' | 'failureShare' | 'rateLimit' | 'quota' | 'connections'> {
  /** Another rate for the dependency's `queue`, per second. */
  queue?: { rate: number };
}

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
  outages?: Recurring[];
  /**
   * A token bucket: requests beyond `rate` a second, after a `burst`, are refused. With
   * `refusalsCount` a refused request uses a token too, down to a debt of one second.
   * @default none
   */
  rateLimit?: { rate: number; burst: number; refusalsCount?: boolean };
  /**
   * Fixed windows: requests beyond `limit` in each `per` milliseconds are refused.
   * @default none
   */
  quota?: { limit: number; per: number };
  /**
   * The most requests in progress at once. One more is refused.
   * @default no limit
   */
  connections?: number;
  /**
   * A first-in, first-out queue that `workers` (default 1) serve at `rate` a second between them,
   * except during `stalls`. The longest piece of work is `spread` (default 1) times the shortest.
   * @default none
   */
  queue?: { rate: number; workers?: number; spread?: number; stalls?: Period[] };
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
  /**
   * How each kind of failure is answered: one of the three limits, an outage, `failureShare` or
   * `contended`, and `poisonShare`.
   * @default with `status`, after `latency`, and with no `Retry-After`
   */
  errors?: {
    limit?: ErrorReply;
    outage?: ErrorReply;
    failure?: ErrorReply<number>;
    poison?: ErrorReply<number>;
  };
  /**
   * What changes in mid-run. Where two overlap, the later in the list wins.
   * @default nothing
   */
  changes?: Change[];
}

/** Calls that arrive at random, `rate` a second for `duration` milliseconds. */
export interface Stream {
  rate: number;
  duration: number;
  /**
   * Periods with another `rate`. Where two overlap, the later in the list wins.
   * @default none
   */
  surges?: (Period & { rate: number })[];
}

/** Callers and their dependency, as plain data that JSON can hold. */
export interface Scenario {
  description?: string;
  /** A stream of calls, or a job: `count` calls at once. */
  arrivals: Stream | { count: number };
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
   * @default 60_000 for a stream, and no limit for a job
   */
  lostAfter?: number;
  dependency: Dependency;
}

/** `lostAfter`, or its default. Nobody waits for one call of a job, only for the whole. */
export function deadlineOf({ lostAfter, arrivals }: Scenario): number {
  return lostAfter ?? ('count' in arrivals ? Infinity : 60_000);
}
