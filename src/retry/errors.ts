/** `attemptTimeout` or `totalTimeout` ran out. For the latter, `cause` is the last error. */
export class TimeoutError extends Error {
  override name = 'TimeoutError';
}

/** `until` did not accept a value. */
export class NotReadyError<T = unknown> extends Error {
  override name = 'NotReadyError';
  /** The value that was not accepted. */
  value: T;

  constructor(value: T) {
    super('The value is not ready');
    this.value = value;
  }
}

export class PermanentError extends Error {
  override name = 'PermanentError';
}

/**
 * `throw permanent(error)` ends the call at once, whatever `shouldRetry` says. The caller gets
 * `error` itself. If that is an object, every dasi call around this one ends too.
 */
export function permanent(error: unknown): Error {
  return error instanceof PermanentError
    ? error
    : new PermanentError('Not to be retried', { cause: error });
}

/** The fields that errors from other code may have. Nothing about them is promised. */
export interface ForeignError {
  name?: unknown;
  message?: unknown;
  code?: unknown;
  cause?: unknown;
  errors?: unknown;
  status?: unknown;
  statusCode?: unknown;
  headers?: unknown;
  response?: ForeignError | null;
}

export function isObject(value: unknown): value is ForeignError {
  return typeof value === 'object' ? !!value : typeof value === 'function';
}

/** Causes can form a cycle. */
const DEEPEST_CAUSE = 16;

/** The first truthy result of `look` on `error` and then on each of its causes. */
export function findInCauses<R>(
  error: unknown,
  look: (link: ForeignError) => R | undefined,
): R | undefined {
  let link = error;
  for (let depth = 0; isObject(link) && depth < DEEPEST_CAUSE; depth++) {
    const found = look(link);
    if (found) return found;
    link = link.cause;
  }
  return undefined;
}
