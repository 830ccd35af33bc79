import type { Diagnosis } from './diagnosis.ts';
import { type ForeignError, findInCauses, matches } from './foreign.ts';
import { parseHint, parseWait, readHeader } from './hints.ts';
import { readStatus, statusOf } from './status.ts';

/** OpenAI's codes, Anthropic's, and a daily quota of Gemini. */
const NO_CREDIT =
  /insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)|quotaId[^,]*PerDay/;
const NO_CREDIT_MESSAGE = /Your credit balance is too low to access/;

/** Names and codes that mean "too fast". AWS sends most of its own as a 400. */
const THROTTLED =
  /throttl|rate.?limit|TooManyRequests|SlowDown|(^|Request|Bandwidth)LimitExceeded|ThroughputExceeded/i;

/** Names and codes of other troubles that pass, which AWS sends as a 4xx and Slack as a 200. */
const PASSING =
  /^(Request_?Time|PriorRequest|Transaction(Conflict|InProgress)|(internal|fatal)_error|service_unavailable)/i;

/** What GitHub asks for after a secondary rate limit that names no wait, in milliseconds. */
const SECONDARY_LIMIT_WAIT = 60_000;

/** The cause of one of these is an earlier failure, which says nothing of the latest request. */
export const INTERRUPTION = /^(Timeout|Abort)Error$/;

/** What the outermost of an error and its causes that holds a server's answer makes of it. */
export function findAnswer(error: unknown): Partial<Diagnosis> | undefined {
  return findInCauses(
    error,
    // Vercel's AI SDK, when it has retried by itself, has `lastError` for a cause.
    (link) =>
      readAnswer(link.lastError ?? link) ?? (matches(INTERRUPTION, link.name) ? {} : undefined),
  );
}

/** Reads a server's answer, wherever a client has put it. What it says comes before its status. */
export function readAnswer(error: ForeignError): Diagnosis | undefined {
  const { name, data, response } = error;
  // Slack answers 200, with the code in the body.
  const isRejected = data?.ok === false;
  const code = isRejected ? data.error : error.code;
  const status = statusOf(error) ?? (isRejected ? 400 : 0);
  const headers = error.headers ?? error.responseHeaders ?? (response ?? error.$response)?.headers;
  // Any other body may quote the request, and so say anything at all.
  const text = status === 429 || status === 403 ? textOf(error) : '';
  const header = (name: string): string => (headers ? readHeader(headers, name) : '');
  const isNamed = (pattern: RegExp): boolean => matches(pattern, name) || matches(pattern, code);

  const after = parseHint(headers, status) ?? waitOf(error, text);
  const failsAll =
    isNamed(NO_CREDIT) || NO_CREDIT.test(text) || matches(NO_CREDIT_MESSAGE, error.message);
  if (failsAll) return { retryable: false, applied: 'no', after, health: 'unknown', failsAll };

  const isThrottled =
    isNamed(THROTTLED) ||
    (status === 403 &&
      (after ||
        header('retry-after') ||
        header('x-ratelimit-remaining') === '0' ||
        /rate.?limit/i.test(text)));
  const isPassing =
    isThrottled || isNamed(PASSING) || error.$retryable || error.$metadata?.clockSkewCorrected;
  // A client that goes by the status calls even a 200 that was cut short final.
  const flag = status === 200 ? undefined : (error.retryable ?? error.isRetryable);
  const advice = header('x-should-retry');
  const nested = status >= 500 && advice === 'false';
  const said =
    asBoolean(advice || header('stripe-should-retry')) ??
    asBoolean(flag) ??
    (isPassing ? true : undefined);
  // A redirect or a 304 that a client throws is as final as a 404.
  const isBad = status >= 400 || (status > 300 && status < 309);
  if (!isBad && !after && said === undefined) return undefined;

  const byStatus = readStatus(isBad ? status : 500);
  const retryable = nested || (said ?? byStatus.retryable);
  let health = isThrottled ? 'throttled' : byStatus.health;
  if (retryable && health === 'well') health = 'failing';
  else if (!retryable && health !== 'well') health = 'unknown';
  return { retryable, applied: 'no', after, health, nested };
}

function asBoolean(value: unknown): boolean | undefined {
  return (
    value === true || value === 'true' || (value === false || value === 'false' ? false : undefined)
  );
}

/** The wait that an error gives outside its headers. */
function waitOf({ retryAfter, timeToReset }: ForeignError, text: string): number | undefined {
  // Slack's client counts seconds. Discord's, which alone has `timeToReset`, milliseconds.
  const unit = timeToReset === undefined ? 1000 : 1;
  // The second is Google's `RetryInfo`.
  const wait =
    typeof retryAfter === 'number' ? `${retryAfter}` : /retryDelay\W+([\d.]+s)/.exec(text)?.[1];
  return (
    (wait && parseWait(wait, unit)) ||
    (/secondary rate limit/.test(text) ? SECONDARY_LIMIT_WAIT : undefined)
  );
}

/** All that an error holds of a response's body. */
function textOf({ message, error, body, responseBody, response }: ForeignError): string {
  // A `Response` has only a stream, and node-fetch's warns whoever looks for `data`.
  const read = response?.json ? undefined : (response?.data ?? response?.body);
  return [message, error, body, responseBody, read]
    .map((part) => {
      try {
        return JSON.stringify(part);
      } catch {
        return '';
      }
    })
    .join();
}
