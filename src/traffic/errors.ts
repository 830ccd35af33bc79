import { retryInfo } from '../retry/outcome.ts';

/** The breaker is open. `cause` is the call's last error, or else the dependency's latest failure. */
export class CircuitOpenError extends Error {
  override name = 'CircuitOpenError';
}

/** More calls are waiting for their turn than dasi will hold. */
export class QueueFullError extends Error {
  override name = 'QueueFullError';
}

/**
 * The call gave up before its first attempt, so nothing was sent. `cause` is the dependency's latest
 * failure, unless it has succeeded since. The `TimeoutError`, `CircuitOpenError` or `QueueFullError`
 * of such a call is an instance of this class too.
 */
export class NotSentError extends Error {
  override name = 'NotSentError';

  static override [Symbol.hasInstance](error: unknown): boolean {
    const isOne = Object.prototype.isPrototypeOf.call(NotSentError.prototype, error as object);
    return isOne || retryInfo(error)?.attempts === 0;
  }
}
