import { SIGNAL } from '../retry/policy.ts';
import { assignOptions, COUNT, FUNCTION, refuse } from '../retry/rules.ts';
import { deepCopy } from './copying.ts';
import { readCount, readText } from './format.ts';

/** A message that has been given up on. `M` is the broker's message. */
export interface DeadLetter<M> {
  /** As a handler would see it. */
  message: M;
  /** The last error's message, code and causes. Empty if the message had no room for it, or the broker moved it. */
  reason: string;
  /** How many were made, where that was stored. */
  attempts: number | undefined;
}

/** Options of `deadLetters` and `redrive`. */
export interface RedriveOptions<M = unknown> {
  /**
   * Picks the dead letters to take. The others stay dead. It may be async.
   * @default all of them
   */
  filter?: ((letter: DeadLetter<M>) => unknown) | undefined;
  /**
   * The most to take, of those that `filter` picks.
   * @default no limit
   */
  limit?: number | undefined;
  /**
   * Stops early, and rejects with the signal's reason. The rest stay dead.
   * @default none
   */
  signal?: AbortSignal | undefined;
}

export function deadLetter<M>(message: M, reason: unknown, attempts: unknown): DeadLetter<M> {
  return { message, reason: readText(reason) ?? '', attempts: readCount(attempts) };
}

/** Says which dead letters one reading or redrive takes. */
export class Selection<M> {
  readonly signal: AbortSignal | undefined;
  readonly filter: RedriveOptions<M>['filter'];
  /** How many more it may take. */
  left: number;

  constructor(options: RedriveOptions<M> = {}) {
    if (typeof options === 'function') refuse('options must be an object, such as { filter }');
    const rules = { filter: FUNCTION, limit: COUNT, signal: SIGNAL };
    const { filter, limit, signal } = assignOptions<RedriveOptions<M>>({}, options, rules);
    signal?.throwIfAborted();
    this.signal = signal;
    this.filter = filter;
    this.left = limit ?? Infinity;
  }

  /** The filter gets a copy, so that nothing it does can change what is moved. */
  async takes(letter: DeadLetter<M>): Promise<boolean> {
    const { filter } = this;
    if (this.left && filter && !(await filter(deepCopy(letter)))) return false;
    if (!this.left) return false;
    this.left--;
    return true;
  }
}
