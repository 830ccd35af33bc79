/** The delay is taken from this many of the latest successes, and from no fewer than a tenth of them. */
const RECENT = 200;

/** A call is slow once it is a little behind this share of them. Without the margin, ties would be. */
const QUANTILE = 0.95;
const MARGIN = 1.1;

/** Each call earns this much of a hedge. With the one to begin with, that stays under a tenth. */
const EARNED = 0.09;

/** The hedges that can be saved up, besides those earned by the calls under way. */
const SAVED = 10;

/** After a failure or a refusal, this many successes must follow before the next hedge. */
const RECOVERY = 20;

/** Says how soon to hedge, and whether the dependency can afford it. It sees only numbers. */
export class HedgePolicy {
  readonly #after: number | undefined;
  readonly #inFlight: () => number;
  readonly #durations: number[] = [];
  #successes = 0;
  #delay: number | undefined;
  #credit = 1;
  #recovering = 0;

  constructor(after: number | undefined, inFlight: () => number) {
    this.#after = after;
    this.#inFlight = inFlight;
  }

  get isAllowed(): boolean {
    return this.#credit >= 1 && !this.#recovering;
  }

  /** A call has begun. Gives the milliseconds after which it is slow, once that is known. */
  started(): number | undefined {
    this.#credit = Math.min(this.#credit + EARNED, SAVED + EARNED * this.#inFlight());
    return this.#after ?? this.#delay;
  }

  hedged(): void {
    this.#credit--;
  }

  failed(): void {
    this.#recovering = RECOVERY;
  }

  succeeded(duration: number): void {
    if (this.#recovering) this.#recovering--;
    this.#durations[this.#successes++ % RECENT] = duration;
    if (this.#after !== undefined || this.#successes % (RECENT / 10)) return;
    const sorted = Float64Array.from(this.#durations).sort();
    this.#delay = MARGIN * (sorted[Math.ceil(QUANTILE * sorted.length) - 1] as number) + 1;
  }
}
