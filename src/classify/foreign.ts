/** The fields that errors from other code may have. Nothing about them is promised. */
export interface ForeignError {
  name?: unknown;
  message?: unknown;
  code?: unknown;
  cause?: unknown;
  errors?: unknown;
  status?: unknown;
  statusCode?: unknown;
  syscall?: unknown;
  headers?: unknown;
  responseHeaders?: unknown;
  retryAfter?: unknown;
  timeToReset?: unknown;
  error?: unknown;
  body?: unknown;
  data?: { ok?: unknown; error?: unknown } | null;
  retryable?: unknown;
  isRetryable?: unknown;
  lastError?: ForeignError | null;
  $retryable?: { throttling?: boolean };
  $metadata?: { httpStatusCode?: number; clockSkewCorrected?: boolean };
  options?: { signal?: ForeignError } | null;
  json?: unknown;
  responseBody?: unknown;
  response?: ForeignError | null;
  $response?: ForeignError | null;
}

export function isObject(value: unknown): value is ForeignError {
  return typeof value === 'object' ? !!value : typeof value === 'function';
}

export function matches(pattern: RegExp, text: unknown): boolean {
  return typeof text === 'string' && pattern.test(text);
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

/** Clients quote URLs in their errors, and a URL's credentials and query may be secret. */
export function withoutSecrets(text: string): string {
  return text.replace(/(?<=:\/\/)\S+/g, (url) =>
    // With a `?` before an `@`, there is no telling a password from a query.
    /^[^?]*\?.*@/.test(url)
      ? '***'
      : url.replace(/^([^/:]*:.*|[^/]*)@/, '***@').replace(/\?.+/, '?***'),
  );
}
