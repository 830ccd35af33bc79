import type { AttemptContext } from './options.ts';

/** One try. Users see it as an `AttemptContext`; the other members are for adapters. */
export class Attempt implements AttemptContext {
  declare readonly attempt: number;
  /** Made on demand, as one costs many times the rest of a successful call. */
  declare controller?: AbortController;
  /** While true, a timeout aborts the signal but the call still waits for the attempt's outcome. */
  declare mustSettle?: boolean;
  readonly #call: { listen(): void };

  constructor(attempt: number, call: { listen(): void }) {
    this.attempt = attempt;
    this.#call = call;
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    this.#call.listen();
    return this.controller.signal;
  }

  abort(reason: unknown): void {
    this.controller ??= new AbortController();
    this.controller.abort(reason);
  }
}
