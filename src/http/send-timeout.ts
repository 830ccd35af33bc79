import type { Attempt } from '../retry/attempt.ts';
import { openScopes, type Scope } from '../retry/scope.ts';
import { REQUEST_TIMED_OUT, REQUEST_TIMEOUT } from './deadline-headers.ts';
import type { Outgoing } from './outgoing.ts';

/**
 * Adds to `init` how long `attempt` will still be waited for, if that has a limit, and then gives a
 * function that is to be shown the response.
 */
export function sendTimeout(
  attempt: Attempt,
  outgoing: Outgoing,
  init: RequestInit,
): ((response: Response) => void) | undefined {
  const scopes = openScopes(attempt);
  // Asked as for a write, because a request's deadline cuts no attempt once a write has been sent.
  const times = scopes.map((scope) => scope.timeLeft(true));
  const left = Math.min(...times);
  if (left === Infinity) return undefined;
  const headers = outgoing.copyHeaders();
  headers.set(REQUEST_TIMEOUT, `${Math.max(0, Math.floor(left))}`);
  init.headers = headers;

  // The server answers just ahead of the deadline, which would pass for a failure of its own.
  return (response) => {
    if (!response.headers.has(REQUEST_TIMED_OUT)) return;
    const nearest = times.indexOf(left);
    if (nearest) (scopes[nearest] as Scope).timedOut = true;
    for (const scope of scopes.slice(0, nearest)) scope.wasRushed = true;
  };
}
