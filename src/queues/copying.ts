import { messageOf, type Notes } from './format.ts';

/** A copy is beyond the broker's limits, perhaps only because of dasi's headers. */
class TooLargeError extends Error {
  override name = 'TooLargeError';
}

/** The error for a copy that `target`, a queue or topic, did not take. */
export function notStored(target: string, cause: unknown, isTooLarge: boolean): Error {
  return new (isTooLarge ? TooLargeError : Error)(`${target}: ${messageOf(cause)}`, { cause });
}

/** False if the copy was too large. Any other failure rejects. */
export async function fits(copying: Promise<void>): Promise<boolean> {
  try {
    await copying;
    return true;
  } catch (error) {
    if (error instanceof TooLargeError) return false;
    throw error;
  }
}

/** Makes a copy with `notes` or, failing that, one exactly as large as the original. */
export async function withNotesIfTheyFit(
  notes: Notes,
  copy: (notes?: Notes) => Promise<void>,
): Promise<void> {
  if (!(await fits(copy(notes)))) await copy();
}

/** Like `Promise.all`, but a failure waits for the others, so that no move is left half done. */
export async function allOf(moves: Promise<unknown>[]): Promise<void> {
  await Promise.allSettled(moves);
  await Promise.all(moves);
}

/** A copy of a driver's message, or part of one, that shares no bytes and no objects with it. */
export function deepCopy<T>(value: T): T {
  if (typeof value !== 'object' || !value) return value;
  if (Buffer.isBuffer(value)) return Buffer.from(value) as T;
  if (value instanceof Uint8Array) return value.slice() as T;
  if (Array.isArray(value)) return value.map(deepCopy) as T;
  const copy = { ...value };
  for (const name in copy) if (typeof copy[name] === 'object') copy[name] = deepCopy(copy[name]);
  return copy;
}
