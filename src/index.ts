export type { Jitter } from './backoff/schedule.ts';
export type { Clock } from './retry/clock.ts';
export { delays } from './retry/delays.ts';
export { NotReadyError, permanent, TimeoutError } from './retry/errors.ts';
export { retryInfo } from './retry/ledger.ts';
export type {
  AttemptContext,
  GiveUpEvent,
  GiveUpReason,
  Observer,
  Operation,
  RetryEvent,
  RetryInfo,
  RetryOptions,
  ShouldRetry,
  TrafficGauge,
  Verdict,
} from './retry/options.ts';
export { retry } from './retry/retry.ts';
export { retryStream, type StreamContext, type StreamOptions } from './retry/stream.ts';
export { CircuitOpenError } from './traffic/breaker.ts';
export { QueueFullError } from './traffic/concurrency.ts';
export type { BreakerOptions, PacingOptions, TrafficOptions } from './traffic/options.ts';
export { createRetrier, type Retrier, type RetrierOptions } from './traffic/retrier.ts';
export type { Stats } from './traffic/traffic.ts';
