import { type ForeignError, findInCauses, matches } from './foreign.ts';

const NEVER_CONNECTED =
  /^(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|UND_ERR_CONNECT_TIMEOUT|ERR_SOCKET_CONNECTION_TIMEOUT|ConnectionRefused|FailedToOpenSocket)$/;

/** These can also strike an open connection, so they prove nothing unless `connect` raised them. */
const UNREACHABLE = /^(ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|EHOSTDOWN|ENETDOWN)$/;

const BROKEN =
  /^(ECONNRESET|ECONNABORTED|EPIPE|UND_ERR_SOCKET|UND_ERR_HEADERS_TIMEOUT|UND_ERR_BODY_TIMEOUT)$/;

/** Node gives this the code of any other reset, but a request is only written after the handshake. */
const CUT_IN_HANDSHAKE = /^Client network socket disconnected before secure TLS/;

/** An HTTP/2 server's promise that it has done nothing with this one request. */
const REFUSED_STREAM = /^Stream closed with error code NGHTTP2_REFUSED_STREAM/;

function failedToConnect(link: ForeignError): boolean {
  // Trying several addresses gives one error for each.
  if (link.code && Array.isArray(link.errors) && link.errors.length) {
    return link.errors.every(wasNeverSent);
  }
  return (
    matches(NEVER_CONNECTED, link.code) ||
    matches(CUT_IN_HANDSHAKE, link.message) ||
    matches(REFUSED_STREAM, link.message) ||
    (link.syscall === 'connect' && matches(UNREACHABLE, link.code))
  );
}

/**
 * Whether an error, or a cause of it, proves that no server took the request. Those of Deno's
 * `fetch` never do: it resends a dropped request by itself, and reports only how that went.
 */
export function wasNeverSent(error: unknown): boolean {
  return !!findInCauses(error, failedToConnect);
}

/** Whether an error, or a cause of it, is a socket failing, before or after anything was sent. */
export function isSocketFailure(error: unknown): boolean {
  return !!findInCauses(error, ({ code }) =>
    [NEVER_CONNECTED, UNREACHABLE, BROKEN].some((pattern) => matches(pattern, code)),
  );
}
