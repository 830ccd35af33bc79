import type { Attempt } from '../retry/attempt.ts';
import { openScopes, type Scope } from '../retry/scope.ts';
import type { Outgoing } from './outgoing.ts';
import { REQUEST_TIMED_OUT, REQUEST_TIMEOUT } from './protocol.ts';

/** Sends a request, and lets its server know for how long `attempt` will still be waited for. */
export async function sendWithTimeout(
  send: typeof fetch,
  outgoing: Outgoing,
  init: RequestInit,
  attempt: Attempt,
): Promise<Response> {
  const scopes = openScopes(attempt);
  const excuseInside = (limit: Scope): void => {
    for (const scope of scopes.slice(0, scopes.indexOf(limit))) scope.wasRushed = true;
  };

  // Asked as for a write, because a request's deadline cuts no attempt once a write has been sent.
  const times = scopes.map((scope) => scope.timeLeft(true));
  const left = Math.min(...times);
  if (left < Infinity) {
    init.headers = outgoing.copyHeaders();
    init.headers.set(REQUEST_TIMEOUT, `${Math.max(0, Math.floor(left))}`);
  }

  // Hanging up in turn is the only way to tell the server that nobody waits any more.
  const incoming = outgoing.isRead ? scopes.find((scope) => scope.isAbandoned) : undefined;
  const relayHangUp = (): void => {
    if (!incoming?.isAbandoned?.()) return;
    excuseInside(incoming);
    attempt.cancel(new DOMException('The caller has hung up', 'AbortError'));
  };
  const stopListening = incoming?.listen(relayHangUp);
  try {
    relayHangUp();
    const response = await send(outgoing.input, init);
    // The server answers just ahead of the deadline, which would pass for a failure of its own.
    const nearest = scopes[times.indexOf(left)] as Scope;
    if (nearest !== attempt && response.headers.has(REQUEST_TIMED_OUT)) {
      nearest.timedOut = true;
      excuseInside(nearest);
    }
    return response;
  } finally {
    stopListening?.();
  }
}
