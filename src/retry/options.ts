import type { Schedule } from '../backoff/schedule.ts';
import type { Verdict } from '../classify/classify.ts';
import type { Clock } from './clock.ts';
import type { Cost } from './limiter.ts';

/** What an operation is given on each attempt. */
export interface AttemptContext {
  /** The attempt's number, from 1. */
  readonly attempt: number;
  /** Aborts when this attempt times out or the caller aborts. Each attempt has its own. */
  readonly signal: AbortSignal;
}

/** The work to try. It must be safe to run twice. */
export type Operation<T> = (context: AttemptContext) => T | PromiseLike<T>;

/** Decides whether an error is worth another attempt. */
export type ShouldRetry = (
  error: unknown,
  context: { attempt: number },
) => Verdict | PromiseLike<Verdict>;

/** Why a call gave up. */
export type GiveUpReason =
  | 'exhausted'
  | 'permanent'
  | 'unsafe'
  | 'timeout'
  | 'retry-after'
  | 'no-credit'
  | 'nested'
  | 'paced'
  | 'circuit-open'
  | 'stopped';

/** What a request of `createFetch` adds to its events and its `retryInfo`. */
export interface CallDetails {
  method?: string | undefined;
  origin?: string | undefined;
  /** The request's `Idempotency-Key`, if it has one. */
  idempotencyKey?: string | undefined;
  /** For a write or a request with a key: whether any attempt may have been applied. */
  mayHaveApplied?: boolean | undefined;
}

/** An error as plain data, for logs. */
export interface ErrorSummary {
  name?: string | undefined;
  message: string;
  /** The first `code` of the error or its causes, such as `ECONNRESET`. */
  code?: string | undefined;
  /** The HTTP status. */
  status?: number | undefined;
}

/** The story of a call that gave up. */
export interface RetryInfo extends CallDetails {
  reason: GiveUpReason;
  /** Attempts made. */
  attempts: number;
  /** Milliseconds spent between attempts. */
  waited: number;
  /** The errors of the last ten attempts, oldest first. */
  errors: unknown[];
  /** The wait that the server last asked for, in milliseconds. */
  retryAfter: number | undefined;
}

/** What every callback is told about a failure. */
export interface FailureEvent extends CallDetails {
  /** The `name` option. */
  name: string | undefined;
  error: unknown;
  /** `error` as plain data. `JSON.stringify` writes this in its place. */
  failure: ErrorSummary;
  /** The number of the attempt that failed, from 1; 0 if none was made. */
  attempt: number;
  /** Milliseconds spent between attempts so far. */
  waited: number;
  /** Milliseconds spent held by pacing, `rateLimit` or `concurrency` so far, before the first attempt too. */
  held: number;
}

/** A failure that will be retried. */
export interface RetryEvent extends FailureEvent {
  /** The backoff about to begin, in milliseconds. */
  delay: number;
}

/** The failure that ended a call. */
export interface GiveUpEvent extends FailureEvent {
  reason: GiveUpReason;
}

/** A live view of the traffic to one dependency. */
export interface TrafficGauge {
  readonly name: string | undefined;
  /** Calls held by the pacer or `rateLimit`, or waiting for a place under `concurrency`. */
  readonly queued: number;
  /** `undefined` without a breaker. */
  readonly breakerState: 'closed' | 'open' | 'half-open' | undefined;
  /** What pacing keeps to now: attempts a second, and in flight. `Infinity` while there is no limit. */
  readonly limit: { readonly rate: number; readonly concurrency: number };
  /**
   * Attempts that got a 429 or the like, hedges begun, and the milliseconds of the holds that have
   * ended. It is always the same object, and holding it keeps nothing else alive.
   */
  readonly totals: { readonly refusals: number; readonly hedges: number; readonly held: number };
}

/** Watches calls beside their own callbacks. Its methods are not awaited and must not throw. */
export interface Observer {
  onRetry?(event: RetryEvent): void;
  onGiveUp?(event: GiveUpEvent): void;
  /** Called once for each dependency. Hold `gauge` weakly: nothing says when its owner is done. */
  onTraffic?(gauge: TrafficGauge): void;
}

/** Options of one call. `T` is the operation's result and `F` the fallback's. */
export interface RetryOptions<T = unknown, F = never> extends Schedule {
  /**
   * Limit on one attempt, in milliseconds. It aborts the attempt's signal, stops waiting for the
   * attempt, and counts as a retryable `TimeoutError`.
   * @default none
   */
  attemptTimeout?: number | undefined;
  /**
   * Ends any wait at once with the signal's reason. A running attempt is told through its own
   * signal and may still succeed. A call's signal adds to its retrier's.
   * @default none
   */
  signal?: AbortSignal | undefined;
  /**
   * The whole operation is safe to repeat, so it is retried even if it left a write in doubt, and
   * the calls around it do not hear of its writes.
   * @default false
   */
  idempotent?: boolean | undefined;
  /**
   * What each attempt uses of the `rateLimit`s that have a `unit`, such as `{ tokens: 1200 }`.
   * @default 0 of each unit
   */
  cost?: Cost | undefined;
  /**
   * Decides on each error, those of `attemptTimeout` included.
   * @default everything but bugs, bad certificates, 501, and 4xx other than 408, 425 and 429
   */
  shouldRetry?: ShouldRetry | undefined;
  /**
   * Polls until this accepts the result. Running out rejects with a `NotReadyError`.
   * @default every result is accepted
   */
  until?: ((value: T) => boolean | PromiseLike<boolean>) | undefined;
  /**
   * The longest server hint to wait for, in milliseconds. A longer one gives up at once.
   * @default 60_000, or `totalTimeout` if set
   */
  maxRetryAfter?: number | undefined;
  /**
   * Also retry what an inner dasi call, at least as patient as this one, has given up on, and a 5xx
   * with `x-should-retry: false`.
   * @default false
   */
  retryNested?: boolean | undefined;
  /**
   * Gives the result when the call gives up, except for `'permanent'`, `'unsafe'` and an abort.
   * @default none
   */
  fallback?: ((error: unknown, info: RetryInfo) => F | PromiseLike<F>) | undefined;
  /**
   * Called, and awaited, before each wait.
   * @default none
   */
  onRetry?: ((event: RetryEvent) => unknown) | undefined;
  /**
   * Called, and awaited, when the call gives up. An abort is not giving up.
   * @default none
   */
  onGiveUp?: ((event: GiveUpEvent) => unknown) | undefined;
  /**
   * Telemetry, such as `otel()` from `dasi/otel`.
   * @default none
   */
  observer?: Observer | undefined;
  /**
   * A label for events and metrics.
   * @default none
   */
  name?: string | undefined;
  /**
   * The source of time.
   * @default `performance.now` and `setTimeout`
   */
  clock?: Clock | undefined;
  /**
   * The source of jitter: a number in [0, 1) on each call.
   * @default Math.random
   */
  random?: (() => number) | undefined;
}
