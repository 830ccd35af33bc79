import { RETRY_RULES } from '../retry/policy.ts';
import {
  assignOptions,
  BOOLEAN,
  COUNT,
  check,
  DURATION,
  FINITE_COUNT,
  isAtLeast,
  isDuration,
  LIMIT,
  NAME,
  OBJECT,
  type Rule,
  type Rules,
  TIMEOUT,
} from '../retry/rules.ts';
import type { RateLimit } from './quota.ts';
import type { Share } from './share.ts';

/** Bounds on the pacer's queue. */
export interface PacingOptions {
  /**
   * The longest that one call is held, all its waits together, in milliseconds.
   * @default none while the backlog drains; 30_000 or more while the dependency is down
   */
  maxWait?: number | undefined;
  /**
   * The most calls held at once. One more gives up as `'paced'`.
   * @default 1_000_000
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
   * Attempts go as fast as the dependency shows that it can take them. `false` is plain backoff.
   * @default true
   */
  pacing?: boolean | PacingOptions | undefined;
  /**
   * The most calls that run at once. A call keeps its place while it backs off. When all of them
   * are waiting for calls that they have made here themselves, as many of those start beside them.
   * @default no limit
   */
  concurrency?: number | undefined;
  /**
   * One limit or several. Attempts, retries too, wait in order until they fit all of them.
   * @default no limit
   */
  rateLimit?: RateLimit | readonly RateLimit[] | undefined;
  /**
   * From `shareLimits` in `dasi/redis`: keeps `rateLimit` together with other processes, and tells
   * the pacer of the refusals that they get.
   * @default none
   */
  share?: Share | undefined;
  /**
   * Fail fast with `CircuitOpenError` while too many recent attempts have failed.
   * @default false
   */
  breaker?: boolean | BreakerOptions | undefined;
}

/** The option of `createRetrier` and `createFetch` that sends a slow call twice. */
export interface HedgeOptions {
  /**
   * Starts a second attempt beside a slow first one, and takes the first success. `after` is how many
   * milliseconds count as slow; by default, more than about 95% of recent calls took. A retrier must
   * also be `idempotent`, and `createFetch` hedges only GET, HEAD and QUERY.
   * @default false
   */
  hedge?: boolean | { after?: number | undefined } | undefined;
}

/** A boolean, or settings that have rules of their own. */
function switchOr(rules: Rules): Rule {
  return [
    (value) =>
      BOOLEAN[0](value) || (OBJECT[0](value) && !!assignOptions({}, value as object, rules)),
    'a boolean or an object',
  ];
}

const POSITIVE: Rule = [(value) => isDuration(value) && value > 0, 'a finite number above 0'];

function isRateLimit(value: unknown): boolean {
  if (!OBJECT[0](value)) return false;
  const { limit, per, unit } = value as RateLimit;
  check('rateLimit.limit', limit, unit ? POSITIVE : FINITE_COUNT);
  check('rateLimit.per', per, POSITIVE);
  return !!assignOptions({}, value as object, { limit: POSITIVE, per: POSITIVE, unit: NAME });
}

/** The rules of anything that takes both retry and traffic options. */
export const TRAFFIC_RULES: Rules = /* @__PURE__ */ (() => ({
  ...RETRY_RULES,
  pacing: switchOr({ maxWait: LIMIT, maxQueued: COUNT }),
  concurrency: COUNT,
  rateLimit: [(value) => [value].flat().every(isRateLimit), '{ limit, per } or a list of them'],
  share: [
    (value) => OBJECT[0](value) && !Array.isArray(value) && !!(value as Share).join,
    'the result of shareLimits',
  ],
  breaker: switchOr({
    failureRate: [(value) => isAtLeast(value, Number.MIN_VALUE) && value <= 1, 'in (0, 1]'],
    minimumCalls: FINITE_COUNT,
    cooldown: TIMEOUT,
  }),
}))();

export const HEDGE: Rule = /* @__PURE__ */ switchOr({ after: DURATION });
