import { isRetryable } from '../classify/classify.ts';
import { type ForeignError, findInCauses, matches } from '../classify/foreign.ts';
import { hasBadCertificate } from '../classify/network.ts';
import { wasNeverSent } from '../classify/socket.ts';
import { enclosingScope } from '../retry/scope.ts';
import type { Outgoing } from './outgoing.ts';
import { cancel } from './response.ts';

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

/**
 * What `fetch` does at once when its signal has already aborted: it still checks its arguments, and
 * uses up the body. Only the runtime's own `fetch` is known to take what `Request` takes.
 */
export function rejectAborted(
  { input, init }: Outgoing,
  signal: AbortSignal,
  isNative: boolean,
): never {
  const { reason } = signal;
  try {
    cancel(new Request(input, init).body, reason);
  } catch (error) {
    if (isNative) throw error;
  }
  const parent = enclosingScope(signal);
  if (parent) parent.staleAbort = { reason };
  throw reason;
}
