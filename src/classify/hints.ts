import { isObject } from './foreign.ts';

/** One limit that a response reports. Whatever is missing or makes no sense is `NaN`. */
export interface Limit {
  /** The name of the header that gave its reset. */
  readonly name: string;
  readonly size: number;
  readonly remaining: number;
  /** In milliseconds from now. */
  readonly reset: number;
}

/** No quota lasts longer than a year, so a longer wait is some other unit. */
const LONGEST_WAIT = 366 * 86_400_000;

const UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

/** Every dialect names a limit's three headers alike, but for one word. */
const RESET_HEADER =
  /^(.*rate-?limit-.*?)(reset(?:-after)?|interval-milliseconds)(-.*(?:requests|tokens).*)?$/;

/**
 * The wait that a server asks for, in milliseconds, from a `Headers` or a plain object of headers.
 * Malformed values and times in the past are no hint.
 */
export function parseHint(headers: unknown, status?: number): number | undefined {
  if (!isObject(headers)) return undefined;
  const wait = (name: string, unit?: number): number =>
    parseWait(readHeader(headers, name), unit, readHeader(headers, 'date'));
  // A 429 that does not say what remains has nothing left.
  const resets = readLimits(headers).map(({ remaining, reset }) =>
    remaining === 0 || (status === 429 && !remaining) ? reset || 0 : 0,
  );
  return (
    wait('retry-after-ms', 1) ||
    wait('x-ms-retry-after-ms', 1) ||
    wait('x-amz-retry-after', 1) ||
    wait('retry-after') ||
    Math.max(...resets, 0) ||
    undefined
  );
}

/** The names, in lower case, of the headers that may tell of a limit. */
export function limitHeaders(headers: object): string[] {
  const { keys } = headers as Headers;
  return [...(typeof keys === 'function' ? keys.call(headers) : Object.keys(headers))]
    .filter((name) => /limit/i.test(name))
    .map((name) => name.toLowerCase());
}

/** The limits that `headers` report, in any dialect. */
export function readLimits(headers: object, names = limitHeaders(headers)): Limit[] {
  const read = (name: string): string => readHeader(headers, name);
  const limits: Limit[] = [];
  for (const name of names) {
    const [, prefix, word, unit = ''] = RESET_HEADER.exec(name) ?? [];
    if (word) {
      const sibling = (other: string): string => read(prefix + other + unit);
      const reset = sibling('reset-after') || read(name);
      limits.push({
        name,
        size: parseNumber(sibling('limit') || sibling('max')),
        remaining: parseNumber(sibling('remaining')),
        reset: parseWait(reset, word[0] === 'i' ? 1 : 1000, read('date')),
      });
    } else if (/^(beta-)?ratelimit$/.test(name)) {
      // The IETF's drafts: `limit=9, remaining=5, reset=30`, or a list of `"name";r=5;t=30`.
      const list = read(name).replace(/"(\\.|[^"\\])*"/g, '');
      for (const item of list.split(/,(?! *\w+=)/)) {
        const field = (names: string): string =>
          RegExp(`(?:^|[;,]) *(?:${names})=([^;, ]*)`).exec(item)?.[1] ?? '';
        limits.push({
          name,
          size: parseNumber(field('limit')),
          remaining: parseNumber(field('r|remaining')),
          reset: parseWait(field('t|reset')),
        });
      }
    }
  }
  return limits;
}

/** One header's value, or `''`. `name` is in lower case. */
export function readHeader(headers: object, name: string): string {
  const value: unknown =
    typeof (headers as Headers).get === 'function'
      ? (headers as Headers).get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  return String(value ?? '').trim();
}

/**
 * Milliseconds from now, or `NaN`, for a number of `unit`s, a duration such as `6m0s`, a time since
 * 1970 or a date. The server's own `date` cancels any skew between the two clocks.
 */
export function parseWait(text: string, unit = 1000, date = ''): number {
  const local = Date.now();
  const sent = parseHttpDate(date) || local;
  // `date` has whole seconds, so a clock that agrees with it is the more exact.
  const now = local > sent && local < sent + 1000 ? local : sent;
  const number = parseNumber(text);
  let wait = number > 1e12 ? number - now : number > 1e9 ? number * 1000 - now : number * unit;
  if (/^([\d.]+(ms|s|m|h))+$/.test(text)) {
    wait = 0;
    for (const [, count, name] of text.matchAll(/([\d.]+)(\D+)/g))
      wait += Number(count) * UNITS[name as 's'];
  }
  if (/^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)$/.test(text)) wait = Date.parse(text) - now;
  wait ||= parseHttpDate(text) - sent;
  return wait > 0 && wait <= LONGEST_WAIT ? wait : NaN;
}

function parseNumber(text: string): number {
  return /^\d{1,15}(\.\d+)?$/.test(text) ? Number(text) : NaN;
}

/** The three forms of an HTTP date. `Date.parse` alone takes `-1`, and one form as local time. */
function parseHttpDate(text: string): number {
  if (!/^[a-z]{3,9},? [\w -]{6,11} \d\d:\d\d:\d\d (GMT|\d{4})$/i.test(text)) return NaN;
  // A two-digit year is taken to be of this century.
  return Date.parse(text.replace(/-(\d\d) /, '-20$1 ').replace(/\d{4}$/, '$& GMT'));
}
