import { delayBefore } from '../backoff/delay.ts';
import { diagnose, withVerdict } from '../classify/classify.ts';
import { type Decision, decideNext } from './decision.ts';
import { checkVerdict, readFailure } from './failure.ts';
import { instant } from './instant.ts';
import type { RetryOptions } from './options.ts';
import { DEFAULT_POLICY, type Policy, RETRY_RULES, resolvePolicy } from './policy.ts';
import { check, FINITE_COUNT, type Rules, refuse, without } from './rules.ts';

/** These belong to a call that dasi runs itself. */
const CALL_ONLY = ['cost', 'until', 'fallback', 'onRetry', 'onGiveUp'] as const;

/** Options of `decide`: the retry options that bear on a decision, and the attempt's number. */
export interface DecideOptions extends Omit<RetryOptions, (typeof CALL_ONLY)[number]> {
  /** The number of the attempt that failed, from 1. Required. */
  attempt: number;
}

const RULES: Rules = /* @__PURE__ */ (() => ({
  ...without(RETRY_RULES, ...CALL_ONLY),
  attempt: FINITE_COUNT,
}))();

/** With a slot for `attempt`: on Node 20, adding it to each copy would cost six times the rest. */
const BASE: Policy & { attempt: number | undefined } = /* @__PURE__ */ (() => ({
  attempt: undefined,
  ...DEFAULT_POLICY,
}))();

/**
 * What dasi would do about `error`, for code that does its waiting elsewhere, such as a job queue.
 *
 * @example
 * const decision = decide(error, { attempt: job.attemptsMade + 1, maxAttempts: 5 });
 * if (decision.retry) await requeue(job, decision.delay);
 */
export function decide(error: unknown, options: DecideOptions): Decision {
  const policy = resolvePolicy(BASE, options, RULES);
  const { attempt = NaN, shouldRetry, totalTimeout } = policy;
  check('attempt', policy.attempt, FINITE_COUNT);

  const failure = readFailure(error, policy);
  if (failure.final) return { retry: false, reason: failure.final };
  const verdict = shouldRetry?.(failure.error, { attempt });
  if (verdict instanceof Promise) {
    verdict.catch(() => {});
    refuse('shouldRetry must not be async here, as decide answers at once');
  }
  const diagnosis = withVerdict(diagnose(failure.error), checkVerdict(verdict), failure.error);

  // The earlier waits are not known, so each is taken to have been the middle of its range.
  let lastDelay = 0;
  let timeLeft = totalTimeout ?? Infinity;
  if (totalTimeout || policy.jitter === 'decorrelated') {
    for (let retry = 1; retry < attempt && timeLeft > 0; retry++) {
      lastDelay = delayBefore(policy, retry, 0.5, lastDelay);
      timeLeft -= lastDelay;
    }
  }
  const decision = decideNext(policy, { attempts: attempt, lastDelay, timeLeft }, diagnosis);
  if (!decision.retry) return decision;
  if (policy.signal?.aborted) return { retry: false, reason: 'stopped' };
  return instant.wait ? { retry: true, delay: 0 } : decision;
}
