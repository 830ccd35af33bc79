import type { Schedule } from '../backoff/schedule.ts';
import { type Clock, systemClock } from './clock.ts';
import type { RetryOptions, Verdict } from './options.ts';
import {
  assignOptions,
  BOOLEAN,
  COUNT,
  DURATION,
  FUNCTION,
  isDuration,
  LIMIT,
  OBJECT,
  type Rules,
  refuse,
  STRING,
  TIMEOUT,
} from './rules.ts';

/** Checked options, and the two things that an adapter may add to them. */
export interface Policy extends RetryOptions<unknown, unknown> {
  clock: Clock;
  /** Replaces the default classification. The user's `shouldRetry` still comes first. */
  classify?: ((error: unknown) => Verdict) | undefined;
  /**
   * For an error that means competition, not ill health (a conflict, a busy lock): the schedule
   * to draw its wait from. Such a retry is not paced and does not feed the breaker.
   */
  contention?: ((error: unknown) => Schedule | undefined) | undefined;
}

export const RETRY_RULES: Rules = {
  maxAttempts: COUNT,
  baseDelay: DURATION,
  factor: [(value) => isDuration(value) && value >= 1, 'a number, 1 or more'],
  backoff: [
    (value) =>
      Array.isArray(value) ? value.length > 0 && value.every(isDuration) : FUNCTION[0](value),
    'a list of milliseconds or a function',
  ],
  jitter: [
    (value) =>
      Array.isArray(value)
        ? value.length === 2 && value[0] <= value[1] && value[1] > 0 && value.every(isDuration)
        : value === 'full' || value === 'equal' || value === 'none' || value === 'decorrelated',
    'full, equal, none, decorrelated or [low, high]',
  ],
  maxDelay: LIMIT,
  minDelay: DURATION,
  attemptTimeout: TIMEOUT,
  totalTimeout: TIMEOUT,
  signal: [(value) => !!(value as AbortSignal | null)?.addEventListener, 'an AbortSignal'],
  shouldRetry: FUNCTION,
  until: FUNCTION,
  maxRetryAfter: LIMIT,
  retryNested: BOOLEAN,
  fallback: FUNCTION,
  onRetry: FUNCTION,
  onGiveUp: FUNCTION,
  observer: OBJECT,
  name: STRING,
  clock: [
    (value) => !!(value as Clock | null)?.now && !!(value as Clock).schedule,
    'an object with now and schedule',
  ],
  random: FUNCTION,
};

/** Every option has a slot, because adding a property to a copy is ten times slower than the call. */
export const DEFAULT_POLICY: Policy = /* @__PURE__ */ Object.fromEntries(
  Object.keys(RETRY_RULES).map((name) => [name, name === 'clock' ? systemClock : undefined]),
) as unknown as Policy;

/**
 * `base` overridden by `options`, which are checked against `rules`. An adapter passes rules for
 * its own options too, and finds those on the result.
 */
export function resolvePolicy<P extends Policy>(
  base: P,
  options: Schedule | undefined,
  rules: Rules = RETRY_RULES,
): P {
  if (options === undefined) return base;
  const policy = assignOptions({ ...base }, options, rules);
  if (policy.backoff) {
    if ((options.baseDelay ?? options.factor) !== undefined) {
      if (options.backoff) refuse('backoff replaces baseDelay and factor; give one or the other');
      policy.backoff = undefined;
    } else if (policy.jitter === 'decorrelated') {
      refuse('jitter decorrelated cannot follow backoff');
    }
  }
  if ((policy.minDelay ?? 0) > (policy.maxDelay ?? Infinity)) refuse('minDelay is above maxDelay');
  return policy;
}
