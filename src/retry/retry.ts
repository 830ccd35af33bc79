import type { Gate } from './gate.ts';
import { execute } from './loop.ts';
import type { Operation, RetryOptions } from './options.ts';
import { DEFAULT_POLICY, type Policy, resolvePolicy } from './policy.ts';
import { check, FUNCTION } from './rules.ts';

/**
 * Runs `operation` until it succeeds, with exponential backoff and jitter between attempts.
 * Giving up rethrows the last error. The call shares nothing with others: for many calls to one
 * dependency use `createRetrier`.
 *
 * @example
 * const user = await retry(({ signal }) => loadUser(id, signal), { maxAttempts: 5 });
 */
export function retry<T, F = never>(
  operation: Operation<T>,
  options?: RetryOptions<NoInfer<T>, F>,
): Promise<T | F> {
  return checkAndExecute(operation, options, DEFAULT_POLICY);
}

/** `execute` for unchecked input. Bad input rejects, as it would in an async function. */
export function checkAndExecute<T, F>(
  operation: Operation<T>,
  options: RetryOptions<T, F> | undefined,
  base: Policy,
  gate?: Gate,
): Promise<T> {
  try {
    if (typeof operation !== 'function') check('the operation', operation, FUNCTION);
    return execute(operation, resolvePolicy(base, options), gate);
  } catch (error) {
    return Promise.reject(error);
  }
}
