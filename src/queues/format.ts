// What dasi leaves in a broker. Messages outlive deployments, so none of this may change its
// meaning: docs/reference/stored-formats.md describes it.
import { findInCauses, isObject, withoutSecrets } from '../classify/foreign.ts';

export const ATTEMPTS = 'dasi-attempts';
export const WAITED = 'dasi-waited';
export const REASON = 'dasi-reason';

/** When the next attempt may start, in milliseconds since 1970. */
export const DUE = 'dasi-due';

/** Headers that dasi adds to a copy. Every value is text. */
export type Notes = Record<string, string>;

/** The longest wait on RabbitMQ and Kafka, about 24 days: the last rung that fits in 31 bits. */
export const LONGEST_RUNG: number = 1000 * 2 ** 21;

const REASON_BYTES = 1000;

/** What XML, and therefore SQS, does not allow in text. */
const UNSTORABLE = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

/** The first of 1 s, 2 s, 4 s and so on that is at least `delay`, in milliseconds. */
export function rungFor(delay: number): number {
  let rung = 1000;
  while (rung < delay) rung *= 2;
  return rung;
}

export function retryName(base: string, rung: number): string {
  return `${base}.retry.${rung / 1000}s`;
}

export function deadLetterName(base: string): string {
  return `${base}.dlq`;
}

/** A header's text, if it is text or bytes. */
export function readText(value: unknown): string | undefined {
  return typeof value === 'string' || Buffer.isBuffer(value) ? value.toString() : undefined;
}

/** A header's whole number. Anything else, however malformed, reads as absent. */
export function readCount(value: unknown): number | undefined {
  const text = typeof value === 'number' ? `${value}` : readText(value);
  return text && /^\d{1,15}$/.test(text) ? Number(text) : undefined;
}

/** Milliseconds until a `DUE` header's time. One that no wait could lead to is malformed, and so now. */
export function timeUntil(due: unknown, now: number): number {
  const left = (readCount(due) ?? now) - now;
  return left > 2 * LONGEST_RUNG ? 0 : left;
}

/** `headers` less those that `unwanted` matches: by default, dasi's own. */
export function omit<V>(
  headers: Readonly<Record<string, V>>,
  unwanted: RegExp = /^dasi-/,
): Record<string, V> {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !unwanted.test(name)));
}

export function messageOf(error: unknown): string {
  try {
    return String((isObject(error) && (error.message || error.code)) || error);
  } catch {
    return 'Unprintable error';
  }
}

/** The message and code of an error and of each of its causes, less what has been said already. */
function describe(error: unknown): string {
  let text = messageOf(error);
  const add = (part: string, before: string, after = ''): void => {
    if (!text.includes(part)) text += before + part + after;
  };
  try {
    findInCauses(error, (link) => {
      const { code, cause } = link;
      if (typeof code === 'string' || typeof code === 'number') add(`${code}`, ' [', ']');
      if (cause != null) add(messageOf(cause), '; caused by: ');
    });
  } catch {
    // An error's own getters can throw.
  }
  return text;
}

/** An error as every broker can store it: not empty, and cut between characters. */
export function reasonFor(error: unknown): string {
  const text = withoutSecrets(describe(error)).slice(0, REASON_BYTES).replace(UNSTORABLE, '\ufffd');
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(REASON_BYTES));
  return text.slice(0, read) || 'No message';
}
