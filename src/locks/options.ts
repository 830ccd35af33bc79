import type { Schedule } from '../backoff/schedule.ts';
import type { RetryOptions } from '../retry/options.ts';
import { DEFAULT_POLICY, RETRY_RULES } from '../retry/policy.ts';
import { isAtLeast, LIMIT, type Rules, without } from '../retry/rules.ts';
import { TRAFFIC_RULES, type TrafficOptions } from '../traffic/options.ts';
import type { TrafficPolicy } from '../traffic/traffic.ts';

/**
 * Options of one `withLock`. The retry options govern getting the lock, never the work, and have
 * defaults of their own here: `baseDelay` 10, `factor` 1.25, `maxDelay` 1,000, `attemptTimeout`
 * the `ttl`, and no `maxAttempts`. `F` is the result of `fallback`.
 */
export interface LockOptions<F = never> extends Omit<RetryOptions<unknown, F>, 'until'> {
  /**
   * How long the lock outlives a holder that has gone silent, in milliseconds. The lease is
   * renewed while the work runs, so this is no limit on the work.
   * @default 10_000
   */
  ttl?: number | undefined;
  /**
   * How long to keep trying for the lock, in milliseconds. 0 tries once.
   * @default 3 × ttl, or `totalTimeout` if set
   */
  wait?: number | undefined;
}

/** The options of every `withLock` of one `createLocks`, and of the traffic that they share. */
export interface LocksOptions<F = never> extends LockOptions<F>, TrafficOptions {}

export interface LockPolicy extends TrafficPolicy {
  readonly ttl: number;
  readonly wait: number | undefined;
}

/** The most that PostgreSQL takes for a timeout: 24 days. */
const LONGEST_TTL = 2 ** 31 - 1;

function withLockRules(rules: Rules): Rules {
  return {
    ...without(rules, 'until'),
    ttl: [
      (value) => isAtLeast(value, 1) && value <= LONGEST_TTL,
      `milliseconds from 1 to ${LONGEST_TTL}`,
    ],
    wait: LIMIT,
  };
}

export const LOCK_RULES: Rules = /* @__PURE__ */ withLockRules(RETRY_RULES);
export const LOCKS_RULES: Rules = /* @__PURE__ */ withLockRules(TRAFFIC_RULES);

export const DEFAULT_LOCK_POLICY: LockPolicy = /* @__PURE__ */ (() => ({
  ...DEFAULT_POLICY,
  ttl: 10_000,
  wait: undefined,
}))();

/**
 * Fills in the parts of the schedule that the caller left open, never against those they set.
 * It grows slowly, so that a freed lock lies idle for a small part of the time that it was held.
 */
export function lockSchedule({
  backoff,
  baseDelay = 10,
  factor = 1.25,
  minDelay = 0,
  maxDelay,
}: Schedule): Schedule {
  if (backoff) return {};
  return { baseDelay, factor, maxDelay: maxDelay ?? Math.max(1000, baseDelay, 2 * minDelay) };
}
