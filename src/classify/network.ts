import { type ForeignError, findInCauses, matches } from './foreign.ts';

/**
 * `fetch` reports a network failure as a `TypeError`, which only its wording tells from a bug. Case
 * matters: Deno's "Fetch failed" is a redirect that it will never follow.
 */
const FETCH_FAILURE =
  /^(fetch failed|terminated|Failed to fetch|Load failed|network error|Network(Error| request)|The (Internet|network) connection|error (sending request|reading a body))/;

/** Bun words each failure differently, but gives it a socket's code or one of its own. */
const BUN_FAILURE = /^(E(?!RR_)[A-Z_]+$|Connection|FailedToOpenSocket|Malformed_HTTP)/;

/** Certificates that will be just as bad next time. */
const BAD_CERTIFICATE = /(^|_)CERT(_|$)|_LEAF_SIGNATURE$/;

/** Mistakes of the caller, and redirects that cannot be followed, which Node's `fetch` words like a network failure. */
const BAD_REQUEST_CODE =
  /^UND_ERR_(INVALID_ARG|HEADERS_OVERFLOW|REQ_CONTENT|CLOSED|DESTROYED)|INVALID_URL/;
const BAD_REQUEST_MESSAGE =
  /^(bad port|\w+ scheme|(unexpected )?redirect|not implemented)|request mode|data URL/;

/** Whether an error, or a cause of it, says in any words that time ran out. */
export function saysTimeout(error: unknown): boolean {
  return !!findInCauses(error, ({ name, code, message }) =>
    [name, code, message].some((text) => matches(/timed? ?out|deadline|\b504\b/i, text)),
  );
}

export function hasBadCertificate(error: unknown): boolean {
  return !!findInCauses(
    error,
    // Deno gives no codes.
    ({ code, message }) =>
      matches(BAD_CERTIFICATE, code) || matches(/: invalid peer certificate/, message),
  );
}

/** Whether a `TypeError` is the network failing under `fetch`. */
export function isFetchFailure(error: ForeignError): boolean {
  return (
    (matches(FETCH_FAILURE, error.message) || matches(BUN_FAILURE, error.code)) &&
    !findInCauses(
      error.cause,
      ({ code, message }) =>
        matches(BAD_REQUEST_CODE, code) || matches(BAD_REQUEST_MESSAGE, message),
    )
  );
}
