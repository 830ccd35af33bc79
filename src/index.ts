export type { Jitter } from './backoff/schedule.ts';
export type { Verdict } from './classify/classify.ts';
export type { Clock } from './retry/clock.ts';
export { type DecideOptions, decide } from './retry/decide.ts';
export type { Decision } from './retry/decision.ts';
export { delays } from './retry/delays.ts';
export { NotReadyError, permanent, TimeoutError } from './retry/errors.ts';
export type { Cost } from './retry/limiter.ts';
export type {
  AttemptContext,
  ErrorSummary,
  GiveUpEvent,
  GiveUpReason,
  Observer,
  Operation,
  RetryEvent,
  RetryInfo,
  RetryOptions,
  ShouldRetry,
  TrafficGauge,
} from './retry/options.ts';
export { retryInfo } from './retry/outcome.ts';
export { retry } from './retry/retry.ts';
export { withoutScope } from './retry/scope.ts';
export { retryStream, type StreamContext, type StreamOptions } from './retry/stream.ts';
export { type ScopeOptions, withScope } from './retry/with-scope.ts';
export { CircuitOpenError, NotSentError, QueueFullError } from './traffic/errors.ts';
export type {
  ItemContext,
  MapOptions,
  MapSettledOptions,
  Progress,
  Settled,
} from './traffic/map-options.ts';
export type { BreakerOptions, PacingOptions, TrafficOptions } from './traffic/options.ts';
export type { RateLimit } from './traffic/quota.ts';
export { createRetrier, type Retrier, type RetrierOptions } from './traffic/retrier.ts';
export type { Share } from './traffic/share.ts';
export type { Stats } from './traffic/traffic.ts';
