import { isObject } from './foreign.ts';

/** The wait that an error's response headers ask for, in milliseconds. */
export function hintOf(error: unknown): number | undefined {
  return isObject(error) ? parseHint(error.headers ?? error.response?.headers) : undefined;
}

/**
 * The wait that a server asks for, in milliseconds, from a `Headers` or a plain object of headers.
 * Malformed values and times in the past are no hint.
 */
export function parseHint(headers: unknown): number | undefined {
  if (!isObject(headers)) return undefined;
  const read = (name: string): string => readHeader(headers, name);
  // The server's own date, where it gives one, cancels any skew between the two clocks.
  const now = parseDate(read('date')) || Date.now();
  const retryAfter = read('retry-after');
  return [
    parseNumber(read('retry-after-ms')),
    parseNumber(read('x-ms-retry-after-ms')),
    parseNumber(retryAfter) * 1000,
    parseDate(retryAfter) - now,
    parseRateLimit(read('ratelimit')) * 1000,
    read('x-ratelimit-remaining') === '0' ? parseNumber(read('x-ratelimit-reset')) * 1000 - now : 0,
  ].find((wait) => wait > 0);
}

/** One header's value, or `''`. `name` is in lower case. */
export function readHeader(headers: object, name: string): string {
  const value: unknown =
    typeof (headers as Headers).get === 'function'
      ? (headers as Headers).get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  return String(value ?? '').trim();
}

function parseNumber(text: string): number {
  return /^\d+(\.\d+)?$/.test(text) ? Number(text) : NaN;
}

/** The three forms of an HTTP date. `Date.parse` alone takes `-1`, and one form as local time. */
function parseDate(text: string): number {
  if (!/^[a-z]{3,9},? [\w -]{6,11} \d\d:\d\d:\d\d (GMT|\d{4})$/i.test(text)) return NaN;
  // A two-digit year is the latest one that is at most 50 years ahead.
  const latest = new Date().getUTCFullYear() + 50;
  const fullYear = (_: string, year: string): string => `-${latest - ((latest - +year) % 100)} `;
  return Date.parse(text.replace(/-(\d\d) /, fullYear).replace(/\d{4}$/, '$& GMT'));
}

/** Seconds until every used-up quota of a `RateLimit` header has more. */
function parseRateLimit(text: string): number {
  return text
    .replace(/"(\\.|[^"\\])*"/g, '')
    .split(',')
    .filter((quota) => /; *r=0 *(;|$)/.test(quota))
    .reduce((most, quota) => Math.max(most, Number(/; *t=(\d+) *(;|$)/.exec(quota)?.[1] ?? 0)), 0);
}
