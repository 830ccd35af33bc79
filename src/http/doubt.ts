import { isRetryable } from '../retry/classify.ts';
import { wasNeverSent } from '../retry/delivery.ts';
import { type ForeignError, findInCauses, isObject } from '../retry/errors.ts';
import { markUnsafe } from '../retry/ledger.ts';
import { hasBadCertificate, isFetchFailure, matches } from '../retry/network.ts';

const DENO_CONNECT_FAILURE = /: client error \(Connect\)/;

/** Whether `fetch` refused its arguments or the server's certificate. */
export function cannotBeSent(error: unknown): boolean {
  const { name, code, cause } = Object(error) as ForeignError;
  const isMistake = name === 'TypeError' && !code && !cause && !isRetryable(error);
  return isMistake || hasBadCertificate(error);
}

/** Whether a hop that was to carry `body` provably made no connection. */
export function neverConnected(error: unknown, body: unknown): boolean {
  if (wasNeverSent(error)) return true;
  // With any other body, this could be the fate of Deno's own second try.
  return (
    body instanceof Blob &&
    !!findInCauses(error, ({ message }) => matches(DENO_CONNECT_FAILURE, message))
  );
}

/** What to throw for a write that may have been applied: no dasi call will retry it. */
export function asUnsafe(error: unknown): unknown {
  // Only an object can carry the mark, and `abort('slow')` rejects with a string.
  if (!isObject(error)) return markUnsafe(new Error('The request failed', { cause: error }));
  // axios throws away `fetch`'s error and keeps only its cause.
  if (isFetchFailure(error)) markUnsafe(error.cause);
  return markUnsafe(error);
}
