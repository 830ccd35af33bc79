import type { Outgoing } from './outgoing.ts';

/** Taking too much for a credential only splits a quota; taking too little would mix two. */
const HEADER = /auth|cookie|token|(api|access|subscription)[-_]?key|^openai-(org|project)/i;
const PARAMETER = /^(api_?)?key$|^(access_)?token$/i;

/** A number that tells a request's credentials from others, and from which they cannot be read. */
export function fingerprint({ init, request, url }: Outgoing): number {
  const headers = init.headers ?? request?.headers ?? {};
  const pairs = Symbol.iterator in headers ? (headers as Headers) : Object.entries(headers);
  let sum = 0;
  for (const [name, value] of pairs) if (HEADER.test(name)) sum += hash(`${value}`);
  if (url?.search)
    for (const [name, value] of url.searchParams) if (PARAMETER.test(name)) sum += hash(value);
  return sum;
}

/** 48 bits, from two runs of FNV-1a with different multipliers. */
function hash(text: string): number {
  let [high, low] = [0x811c9dc5, 0x811c9dc5];
  for (let at = 0; at < text.length; at++) {
    high = Math.imul(high ^ text.charCodeAt(at), 0x5bd1e995);
    low = Math.imul(low ^ text.charCodeAt(at), 0x01000193);
  }
  return (high >>> 16) * 2 ** 32 + (low >>> 0);
}
