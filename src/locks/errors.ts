/** The lock was still held by someone else when `wait` ran out. The work has not run. */
export class LockBusyError extends Error {
  override name = 'LockBusyError';
}

/**
 * The lease ended while the work was running, so another holder may have overlapped with it. The
 * work may have been applied, and no dasi call retries this error. `cause` is what the work threw,
 * or else the store's error, if there was one.
 */
export class LockLostError extends Error {
  override name = 'LockLostError';
}
