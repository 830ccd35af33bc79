import { readAnswer } from '../classify/answer.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import { parseHint } from '../classify/hints.ts';
import { readStatus } from '../classify/status.ts';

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

/** How servers say that an earlier request with the same key has yet to finish. */
const STILL_RUNNING =
  /progress|processing|outstanding|running|in.flight|concurrent|idempoten|^\s*$/i;

/** The default classification of a response, before any doubt about a write is added. */
export function diagnoseResponse({ status, headers }: Response, body?: string): Diagnosis {
  const diagnosis = status < 400 ? undefined : readAnswer({ status, headers, body });
  return (
    diagnosis ?? { retryable: false, applied: 'no', after: parseHint(headers), health: 'well' }
  );
}

/** Whether only its body can tell a rate limit from an empty account, or from a lack of rights. */
export function needsBody({ status, headers }: Response): boolean {
  return status === 429 || (status === 403 && /json/.test(headers.get('content-type') ?? ''));
}

/**
 * Whether a 409 to a resent key means that the first request is still running, and is not that
 * request's own answer, replayed. One that does not say is given the benefit of the doubt once.
 */
export function isStillRunning({ headers }: Response, body: string, isFirst: boolean): boolean {
  const isFinal = [...headers].some((header) =>
    /^((x-)?idempoten\w+-replay(ed)?,true|\w+-should-retry,false)$/.test(header.join()),
  );
  return !isFinal && (isFirst || headers.has('retry-after') || STILL_RUNNING.test(body));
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
    status >= 400 &&
    (readStatus(status).applied === 'no' || headers.get('x-should-retry') === 'true');
  return !redirected && (vouches || isRefusal);
}
