import { type ForeignError, findInCauses, isObject, NotReadyError } from './errors.ts';
import type { RetryInfo } from './options.ts';

/** What is remembered about an error that a call gave up on. */
export interface Entry {
  /**
   * Only attempts that were running at this moment are bound by the entry. To any other, the same
   * error object is a fresh failure.
   */
  moment: number;
  /** Set when no outer call may retry. */
  final?: 'permanent' | 'unsafe' | undefined;
  /** The length of the longest schedule that was spent on the error, in milliseconds. */
  patience?: () => number;
  info?: RetryInfo;
}

const entries = new WeakMap<object, Entry>();
let moments = 0;

/** A number higher than all before it: orders events without the cost of reading a clock. */
export function nextMoment(): number {
  return ++moments;
}

export function remember(error: unknown, entry: Entry): void {
  if (isObject(error)) entries.set(error, entry);
}

/** The entry that an inner call left, since `moment`, on `error` or on anything that it wraps. */
export function innerEntry(error: unknown, moment: number): Entry | undefined {
  const since = (key: unknown): Entry | undefined => {
    const entry = entries.get(key as object);
    return entry && entry.moment > moment ? entry : undefined;
  };
  // What an error merely holds, such as a result that `until` turned down, counts only if final.
  const held = (link: ForeignError): Entry | undefined => {
    const items = link instanceof NotReadyError ? [link.value] : link.errors;
    return Array.isArray(items) ? items.map(since).find((entry) => entry?.final) : undefined;
  };
  return findInCauses(error, (link) => since(link) ?? since(link.response) ?? held(link));
}

/** Why and how a call gave up on `error`; `undefined` if none did, or for a thrown primitive. */
export function retryInfo(error: unknown): RetryInfo | undefined {
  return entries.get(error as object)?.info;
}

/**
 * Says that the work behind `error` may have been applied: every running call that fails with it
 * gives up as `'unsafe'`, whatever its `shouldRetry` says.
 */
export function markUnsafe<E>(error: E): E {
  remember(error, { ...entries.get(error as object), moment: nextMoment(), final: 'unsafe' });
  return error;
}

/** Lets `standIn`, which an adapter hands over in place of `error`, tell the same story. */
export function shareEntry(error: unknown, standIn: object): void {
  const entry = entries.get(error as object);
  if (entry) entries.set(standIn, entry);
}
