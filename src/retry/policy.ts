import type { Schedule } from '../backoff/schedule.ts';
import { type Clock, systemClock } from './clock.ts';
import type { Account, JobControl } from './limiter.ts';
import type { RetryOptions } from './options.ts';
import {
  assignOptions,
  BOOLEAN,
  COUNT,
  checkOptions,
  DURATION,
  FUNCTION,
  isDuration,
  LIMIT,
  OBJECT,
  type Rule,
  type Rules,
  refuse,
  STRING,
  TIMEOUT,
} from './rules.ts';

/** Checked options. Nothing changes them once a call has them. */
export interface Policy extends Readonly<RetryOptions<unknown, unknown>> {
  readonly clock: Clock;
  /** The signals that `signal` was laid over, which still count. */
  readonly outerSignals?: readonly AbortSignal[] | undefined;
  /** Set for an item of `map`, whose `totalTimeout` runs from its first attempt. */
  readonly job?: JobControl | undefined;
  /** Set where the calls to one dependency have different credentials. */
  readonly account?: Account | undefined;
  /** A traffic option, but the loop must know that an attempt can be cut short by another. */
  readonly hedge?: boolean | object | undefined;
}

const FACTOR: Rule = [(value) => isDuration(value) && value >= 1, 'a number, 1 or more'];
const BACKOFF: Rule = [
  (value) =>
    Array.isArray(value) ? value.length > 0 && value.every(isDuration) : FUNCTION[0](value),
  'a list of milliseconds or a function',
];
const JITTER: Rule = [
  (value) =>
    Array.isArray(value)
      ? value.length === 2 && value[0] <= value[1] && value[1] > 0 && value.every(isDuration)
      : value === 'full' || value === 'equal' || value === 'none' || value === 'decorrelated',
  'full, equal, none, decorrelated or [low, high]',
];
const COST: Rule = [
  (value) => OBJECT[0](value) && !(Symbol.iterator in (value as object)),
  'an object of amounts by unit',
];
export const SIGNAL: Rule = [
  (value) => !!(value as AbortSignal)?.addEventListener,
  'an AbortSignal',
];
export const CLOCK: Rule = [
  (value) => !!(value as Clock)?.now && !!(value as Clock).schedule,
  'a Clock',
];

/**
 * `true` if `value` will do for an option, or else that option's rule. `retry` asks on every call,
 * and a switch whose cases make their own calls is several times as fast as a table.
 */
function tryRule(name: string, value?: unknown): Rule | true | undefined {
  switch (name) {
    case 'maxAttempts':
      return COUNT[0](value) || COUNT;
    case 'signal':
      return SIGNAL[0](value) || SIGNAL;
    case 'baseDelay':
    case 'minDelay':
      return DURATION[0](value) || DURATION;
    case 'maxDelay':
    case 'maxRetryAfter':
      return LIMIT[0](value) || LIMIT;
    case 'attemptTimeout':
    case 'totalTimeout':
      return TIMEOUT[0](value) || TIMEOUT;
    case 'factor':
      return FACTOR[0](value) || FACTOR;
    case 'backoff':
      return BACKOFF[0](value) || BACKOFF;
    case 'jitter':
      return JITTER[0](value) || JITTER;
    case 'shouldRetry':
    case 'until':
    case 'fallback':
    case 'onRetry':
    case 'onGiveUp':
    case 'random':
      return FUNCTION[0](value) || FUNCTION;
    case 'idempotent':
    case 'retryNested':
      return BOOLEAN[0](value) || BOOLEAN;
    case 'cost':
      return COST[0](value) || COST;
    case 'observer':
      return OBJECT[0](value) || OBJECT;
    case 'name':
      return STRING[0](value) || STRING;
    case 'clock':
      return CLOCK[0](value) || CLOCK;
    default:
      return undefined;
  }
}

/** Every option has a slot, because adding a property to a copy costs as much as twenty calls. */
export const DEFAULT_POLICY: Policy = {
  maxAttempts: undefined,
  baseDelay: undefined,
  factor: undefined,
  backoff: undefined,
  jitter: undefined,
  maxDelay: undefined,
  minDelay: undefined,
  attemptTimeout: undefined,
  totalTimeout: undefined,
  signal: undefined,
  outerSignals: undefined,
  idempotent: undefined,
  cost: undefined,
  shouldRetry: undefined,
  until: undefined,
  maxRetryAfter: undefined,
  retryNested: undefined,
  fallback: undefined,
  onRetry: undefined,
  onGiveUp: undefined,
  observer: undefined,
  name: undefined,
  random: undefined,
  clock: systemClock,
};

export const RETRY_RULES: Rules = /* @__PURE__ */ (() =>
  Object.fromEntries(
    Object.keys(DEFAULT_POLICY)
      .map((name) => [name, tryRule(name)])
      .filter(([, rule]) => rule),
  ))();

/**
 * `base` overridden by `options`, which are checked against `rules`. An adapter passes rules for
 * its own options too, and finds those on the result.
 */
export function resolvePolicy<P extends Policy>(
  base: P,
  options: Schedule | undefined,
  rules: Rules = RETRY_RULES,
): P {
  return options === undefined
    ? base
    : reconcile(assignOptions({ ...base }, options, rules), options, base);
}

/** `resolvePolicy` for the hot path: only the core's options, and a base only if there is one. */
export function policyForCall(base: Policy | undefined, options: Schedule = {}): Partial<Policy> {
  const overridden = base && { ...base };
  checkOptions(options, tryRule, overridden);
  return reconcile(overridden ?? { ...options }, options, base);
}

/** Every signal that aborts a call with this policy. */
export function signalsOf({ signal, outerSignals }: Partial<Policy>): AbortSignal[] {
  return signal ? (outerSignals ? [...outerSignals, signal] : [signal]) : [];
}

/**
 * Finishes a new policy: refuses options that contradict each other, lets `baseDelay` displace an
 * inherited list, and keeps the signal that another was laid over.
 */
function reconcile<P extends Partial<Policy>>(draft: P, options: Schedule, base?: Policy): P {
  const policy: { -readonly [Name in keyof Policy]?: Policy[Name] } = draft;
  if (policy.backoff) {
    if ((options.baseDelay ?? options.factor) !== undefined) {
      if (options.backoff) refuse('backoff replaces baseDelay and factor; give one or the other');
      policy.backoff = undefined;
    } else if (policy.jitter === 'decorrelated') {
      refuse('jitter decorrelated cannot follow backoff');
    }
  }
  if ((policy.minDelay ?? 0) > (policy.maxDelay ?? Infinity)) refuse('minDelay is above maxDelay');
  // The caller may reuse the object while the call waits.
  if (policy.cost) policy.cost = { ...policy.cost };
  if (base?.signal && base.signal !== policy.signal) policy.outerSignals = signalsOf(base);
  return draft;
}
