import { executeOperation } from './loop.ts';
import type { Operation, RetryOptions } from './options.ts';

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
): Promise<T | NoInfer<F>> {
  return executeOperation(operation, undefined, undefined, options);
}
