/** The breaker is open, so no attempt was made. `cause` is the call's last error, if it had one. */
export class CircuitOpenError extends Error {
  override name = 'CircuitOpenError';
}

/** More calls are waiting for their turn than dasi will hold. */
export class QueueFullError extends Error {
  override name = 'QueueFullError';
}

/** The call gave up before its first attempt, so nothing was sent. */
export class NotSentError extends Error {
  override name = 'NotSentError';
}
