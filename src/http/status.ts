import { readAnswer } from '../classify/answer.ts';
import { NO_CREDIT } from '../classify/classify.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import { readStatus } from '../classify/status.ts';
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

/** What a header says about trying again, if it says anything. */
function advice(headers: Headers, name: string): boolean | undefined {
  const value = headers.get(name);
  return value === 'true' || (value === 'false' ? false : undefined);
}

/** GitHub turns a request away for now with a 403. */
function isQuotaSpent({ status, headers }: Response): boolean {
  return status === 403 && headers.get('x-ratelimit-remaining') === '0';
}

/** Whether a response is a failure even if it is not to be retried. Any other is an answer. */
export function isFailure(response: Response): boolean {
  const { status } = response;
  return status >= 400 && (readStatus(status).health !== 'well' || isQuotaSpent(response));
}

/** Whether the same request might do better later. It may still be unsafe to send. */
export function isTransient(response: Response, outgoing: Outgoing, attempt: number): boolean {
  const { status, headers } = response;
  if (status < 400) return false;
  return (
    advice(headers, 'x-should-retry') ??
    advice(headers, 'stripe-should-retry') ??
    (readStatus(status).retryable ||
      isQuotaSpent(response) ||
      (status === 403 && outgoing.isRepeatable && headers.has('retry-after')) ||
      // The server is still working on an earlier attempt with this key.
      (status === 409 && !!outgoing.key && attempt > 1))
  );
}

/** What a response that failed its attempt says, before any doubt about a write is added. */
export function diagnoseResponse(
  { status, headers }: Response,
  body: string | undefined,
  retryable: boolean,
): Diagnosis {
  const { after, hasNoCredit } = readAnswer({ status, headers, body });
  if (hasNoCredit) return NO_CREDIT;
  let health = status < 400 ? 'well' : readStatus(status).health;
  if (retryable && health === 'well') health = status === 403 ? 'throttled' : 'failing';
  else if (!retryable && health !== 'well') health = 'unknown';
  return { retryable, applied: 'no', after, health };
}

/**
 * Whether a response shows that the request was not applied, by itself or because the caller
 * `vouches` that it does. After a redirect none does. Stripe's advice assumes a key, so it is no proof.
 */
export function showsNotApplied(
  { redirected, status, headers }: Response,
  vouches: boolean,
): boolean {
  const isRefusal =
    status >= 400 && (readStatus(status).applied === 'no' || advice(headers, 'x-should-retry'));
  return !redirected && (vouches || !!isRefusal);
}
