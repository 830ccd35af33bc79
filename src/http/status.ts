import type { Outgoing } from './outgoing.ts';

/** A bad status, as callbacks see it. The caller gets the response itself. */
export class ResponseError extends Error {
  override name = 'ResponseError';
  readonly status: number;
  /** Not enumerable, so that logging the error cannot print a URL with a token in it. */
  declare response: Response;

  constructor(response: Response) {
    super(`The server answered ${response.status}`);
    this.status = response.status;
    Object.defineProperty(this, 'response', { value: response, writable: true });
  }
}

/** What the server says about trying again, if it says anything. */
function serverAdvice({ status, headers }: Response): boolean | undefined {
  if (status < 400) return undefined;
  const advice = headers.get('x-should-retry') ?? headers.get('stripe-should-retry');
  return advice === 'true' || (advice === 'false' ? false : undefined);
}

/** Whether the server turned the request away for now. GitHub says so with a 403. */
function isDeferral({ status, headers }: Response): boolean {
  if (status === 403) return headers.get('x-ratelimit-remaining') === '0';
  return status === 408 || status === 425 || status === 429;
}

/** Whether a response is a failure even if it is not to be retried. Any other is an answer. */
export function isFailure(response: Response): boolean {
  return response.status >= 500 || isDeferral(response);
}

/** Whether the same request might do better later. It may still be unsafe to send. */
export function isTransient(response: Response, outgoing: Outgoing, attempt: number): boolean {
  const { status } = response;
  if (status < 400) return false;
  return (
    serverAdvice(response) ??
    (isDeferral(response) ||
      (status >= 500 && status <= 504 && status !== 501) ||
      (status === 403 && outgoing.isRepeatable && response.headers.has('retry-after')) ||
      // The server is still working on an earlier attempt with this key.
      (status === 409 && outgoing.hasKey && attempt > 1))
  );
}

/**
 * Whether a response shows that the request was not applied, by itself or because the caller
 * `vouches` that it does. After a redirect none does.
 */
export function showsNotApplied(response: Response, vouches: boolean): boolean {
  const { redirected, status } = response;
  return !redirected && (vouches || (status >= 400 && status < 500) || !!serverAdvice(response));
}
