import { delayBefore } from '../backoff/delay.ts';
import { attemptLimit } from '../backoff/schedule.ts';
import type { RetryOptions } from './options.ts';
import { DEFAULT_POLICY, type Policy, resolvePolicy } from './policy.ts';

/**
 * The waits, in milliseconds, that a call with these options would make if every attempt failed
 * at once. They are computed lazily, so the schedule may be endless.
 *
 * @example
 * [...delays({ baseDelay: 1000, maxAttempts: 4, jitter: 'none' })]; // [1000, 2000, 4000]
 */
export function delays(options?: RetryOptions<never, unknown>): Generator<number, void> {
  // Checked here, because a generator would put the complaint off until its first use.
  return drawDelays(resolvePolicy(DEFAULT_POLICY, options));
}

function* drawDelays(policy: Policy): Generator<number, void> {
  const { random = Math.random, totalTimeout = Infinity } = policy;
  const limit = attemptLimit(policy);
  for (let retry = 1, delay = 0, waited = 0; retry < limit; retry++) {
    delay = delayBefore(policy, retry, random(), delay);
    waited += delay;
    if (waited >= totalTimeout) return;
    yield delay;
  }
}
