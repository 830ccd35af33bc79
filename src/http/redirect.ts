import type { Outgoing } from './outgoing.ts';

const BODY_HEADERS = ['type', 'length', 'encoding', 'language', 'location'];
const CREDENTIALS = ['authorization', 'proxy-authorization', 'cookie', 'host'];
const REFERRER_POLICY =
  /^(no-referrer(-when-downgrade)?|same-origin|(strict-)?origin(-when-cross-origin)?|unsafe-url)$/;

/**
 * Whether a redirect can be stopped, and then followed as `fetch` would have followed it. Browsers,
 * which have an origin, hide its target; and `integrity` would be checked against its body.
 */
export function canFollowByHand({ init, request }: Outgoing): boolean {
  return !('origin' in globalThis) && !(init.integrity ?? request?.integrity);
}

export function isRedirect({ status, headers }: Response): boolean {
  return [301, 302, 303, 307, 308].includes(status) && headers.has('location');
}

interface Hop {
  url: string;
  /** All but the body and the signal. */
  init: RequestInit;
  keepsBody: boolean;
  /** What `fetch` would have said about the hop's response. */
  labels: Partial<Response>;
}

/** The request that the Fetch standard makes after `redirect`. */
export function nextHop(outgoing: Outgoing, redirect: Response): Hop {
  const { status } = redirect;
  const from = new URL(redirect.url || (outgoing.url as URL));
  const to = target(redirect.headers.get('location') as string, from);
  const isCrossOrigin = to?.origin !== from.origin;
  const { mode = outgoing.request?.mode } = outgoing.init;
  if (!to || (isCrossOrigin && mode === 'same-origin')) {
    throw new TypeError('fetch failed', {
      cause: new Error('redirect to a URL that is not allowed'),
    });
  }
  const method = outgoing.method.toUpperCase();
  const becomesGet = status === 303 ? method !== 'HEAD' : status < 303 && method === 'POST';

  const headers = outgoing.copyHeaders();
  if (becomesGet) for (const name of BODY_HEADERS) headers.delete(`content-${name}`);
  if (isCrossOrigin) for (const name of CREDENTIALS) headers.delete(name);
  const referrerPolicy = redirect.headers
    .get('referrer-policy')
    ?.split(/\s*,\s*/)
    .findLast((name) => REFERRER_POLICY.test(name)) as RequestInit['referrerPolicy'];
  const init = {
    ...(outgoing.request && settingsOf(outgoing.request)),
    ...outgoing.init,
    ...(referrerPolicy && { referrerPolicy }),
    method: becomesGet ? 'GET' : outgoing.method,
    headers,
  };
  const labels = { redirected: true, ...(isCrossOrigin && { type: 'cors' as const }) };
  return { url: to.href, init, keepsBody: !becomesGet, labels };
}

function target(location: string, base: URL): URL | undefined {
  // Headers arrive as one character for each byte, and the bytes of a raw location are UTF-8.
  const escaped = location.replace(/[\x80-\xff]/g, (byte) => escape(byte));
  const url = URL.canParse(escaped, base) ? new URL(escaped, base) : undefined;
  return url && /^https?:$/.test(url.protocol) && !url.username && !url.password ? url : undefined;
}

function settingsOf(request: Request): object {
  const { cache, credentials, keepalive, mode } = request;
  // Losing Node's dispatcher would take the next hop around a proxy. Up to Node 22 it can be read.
  const slot = Object.getOwnPropertySymbols(request).find(
    (symbol) => symbol.description === 'dispatcher',
  );
  return { cache, credentials, keepalive, mode, dispatcher: slot && Reflect.get(request, slot) };
}
