import type { Assessment } from './assess.ts';

const REMEMBERED_ERRORS = 10;
const NONE = Symbol();

/** The failures of one call so far. It keeps little, as a crowd of waiting calls each have one. */
export class FailureLog {
  /** The call's place in the order of events. */
  readonly began: number;
  /** The wait before the latest attempt, or 0. */
  delay: number;
  /** The wait that the server last asked for. */
  after: number | undefined;
  /** The failure that has ended the call, if one has. */
  last: Assessment | undefined;
  declare usedFallback?: boolean;
  #latest: unknown = NONE;
  #earlier: unknown[] | undefined;

  constructor(began: number) {
    this.began = began;
    this.delay = 0;
  }

  /** The latest errors, oldest first. */
  get errors(): unknown[] {
    return this.#latest === NONE ? [] : (this.#earlier ?? []).concat([this.#latest]);
  }

  add(error: unknown): void {
    if (this.#latest !== NONE) this.#earlier = this.errors.slice(1 - REMEMBERED_ERRORS);
    this.#latest = error;
  }
}
