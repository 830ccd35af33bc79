import { type ForeignError, findInCauses, matches } from './foreign.ts';
import { parseHint, parseWait } from './hints.ts';
import { statusOf } from './status.ts';

/** What a server's answer says, wherever a client has put it. */
export interface Answer {
  readonly status: number | undefined;
  /** The wait that it asks for, in milliseconds. */
  readonly after: number | undefined;
  readonly hasNoCredit: boolean;
}

/** OpenAI's codes, Anthropic's, and a daily quota of Gemini. */
const NO_CREDIT =
  /insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)|quotaId[^,]*PerDay/;

/** The cause of one of these is an earlier failure, which says nothing of the latest request. */
export const INTERRUPTION = /^(Timeout|Abort)Error$/;

/** The answer behind an error or one of its causes, if there is one. */
export function findAnswer(error: unknown): Answer | undefined {
  return findInCauses(error, (link) => {
    const answer = readAnswer(link);
    const isLast = answer.status || answer.after || answer.hasNoCredit;
    return isLast || matches(INTERRUPTION, link.name) ? answer : undefined;
  });
}

export function readAnswer(error: ForeignError): Answer {
  const { code, response, retryAfter, timeToReset } = error;
  const status = statusOf(error);
  const headers =
    error.headers ?? error.responseHeaders ?? (response ?? error.$response)?.headers ?? {};
  // Any other body may quote the request, and so say anything at all.
  const text = status === 429 ? textOf(error) : typeof code === 'string' ? code : '';
  return {
    status,
    after:
      parseHint(headers, status) ||
      // Slack's client counts seconds. Discord's, which alone has `timeToReset`, milliseconds.
      (typeof retryAfter === 'number' &&
        parseWait(`${retryAfter}`, timeToReset === undefined ? 1000 : 1)) ||
      // Google's `RetryInfo`.
      parseWait(/retryDelay\W+([\d.]+s)/.exec(text)?.[1] ?? '') ||
      undefined,
    hasNoCredit:
      NO_CREDIT.test(text) || matches(/Your credit balance is too low to access/, error.message),
  };
}

/** All that an error holds of a response's body. */
function textOf({ code, message, error, body, responseBody, response }: ForeignError): string {
  return [code, message, error, body, responseBody, response?.data, response?.body]
    .map((part) => {
      try {
        return JSON.stringify(part);
      } catch {
        return '';
      }
    })
    .join();
}
