import { RETRY_RULES } from '../retry/policy.ts';
import {
  assignOptions,
  BOOLEAN,
  COUNT,
  FINITE_COUNT,
  isAtLeast,
  LIMIT,
  OBJECT,
  type Rule,
  type Rules,
  TIMEOUT,
} from '../retry/rules.ts';

/** Bounds on the pacer's queue. */
export interface PacingOptions {
  /**
   * The longest that one call is held, all its retries together, in milliseconds. One that has a
   * `fallback` is never held beyond its own schedule.
   * @default the longer of 30_000 and the call's whole schedule
   */
  maxWait?: number | undefined;
  /**
   * The most calls held at once. One more gives up as `'paced'`.
   * @default 10_000
   */
  maxQueued?: number | undefined;
}

/** When the breaker opens, and for how long. */
export interface BreakerOptions {
  /**
   * The share of recent attempts that must fail for it to open: above 0, and at most 1.
   * @default 0.5
   */
  failureRate?: number | undefined;
  /**
   * The fewest recent attempts that it will judge by. It uses up to five times as many, and this
   * many failures in a row always open it.
   * @default 20
   */
  minimumCalls?: number | undefined;
  /**
   * How long it stays open before a probe may go, in milliseconds.
   * @default 10_000
   */
  cooldown?: number | undefined;
}

/** Options for the state that the calls to one dependency share. */
export interface TrafficOptions {
  /**
   * After its own backoff, a retry waits until the dependency shows that it can take it. First
   * attempts are never held.
   * @default true
   */
  pacing?: boolean | PacingOptions | undefined;
  /**
   * The most calls that run at once. A call keeps its place while it backs off. Not re-entrant.
   * @default no limit
   */
  concurrency?: number | undefined;
  /**
   * Fail fast with `CircuitOpenError` while too many recent attempts have failed.
   * @default false
   */
  breaker?: boolean | BreakerOptions | undefined;
}

/** A boolean, or settings that have rules of their own. */
function switchOr(rules: Rules): Rule {
  return [
    (value) =>
      BOOLEAN[0](value) || (OBJECT[0](value) && !!assignOptions({}, value as object, rules)),
    'a boolean or an object',
  ];
}

/** The rules of anything that takes both retry and traffic options. */
export const TRAFFIC_RULES: Rules = /* @__PURE__ */ (() => ({
  ...RETRY_RULES,
  pacing: switchOr({ maxWait: LIMIT, maxQueued: COUNT }),
  concurrency: COUNT,
  breaker: switchOr({
    failureRate: [(value) => isAtLeast(value, Number.MIN_VALUE) && value <= 1, 'in (0, 1]'],
    minimumCalls: FINITE_COUNT,
    cooldown: TIMEOUT,
  }),
}))();
