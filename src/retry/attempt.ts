import type { AttemptContext } from './options.ts';

/** One try. Users see it as an `AttemptContext`; the other members are for adapters. */
export class Attempt implements AttemptContext {
  declare readonly attempt: number;
  /** Made on demand, as one costs many times the rest of a successful call. */
  declare controller?: AbortController;
  /** While true, a timeout aborts the signal but the call still waits for the attempt's outcome. */
  declare mustSettle?: boolean;
  readonly #cutoff: { listen(): void } | undefined;

  constructor(attempt: number, cutoff: { listen(): void } | undefined) {
    this.attempt = attempt;
    this.#cutoff = cutoff;
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    this.#cutoff?.listen();
    return this.controller.signal;
  }

  /** `signal`, unless the call has no signal or timeout that could abort it. */
  get signalIfAbortable(): AbortSignal | undefined {
    return this.#cutoff && this.signal;
  }

  abort(reason: unknown): void {
    this.controller ??= new AbortController();
    this.controller.abort(reason);
  }
}
