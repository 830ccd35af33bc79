import { LONGEST_GAP, RUN, SHORTEST_GAP } from './constants.ts';

/** Retries that may be in flight at first: more than a lone call ever makes. */
const INITIAL = 10;

/** What a success earns where nothing fails by chance. A failure costs 1, so few are refused. */
const REWARD = 0.15;

/** The budget goes no lower. It gets this low only if failures go on while retries are held. */
const DEBT = -2;

/** Limits the retries in flight, so that they cannot multiply the load on a failing dependency. */
export class RetryBudget {
  private size = INITIAL;
  /** First attempts that fail for each one that succeeds: now, and as a running mean. */
  private run = 0;
  private odds = REWARD;
  /** From an outage until its backlog has drained, the odds as they were before it. */
  private oddsBefore: number | undefined;
  private failingSince = Infinity;

  get isFull(): boolean {
    return this.size >= INITIAL;
  }

  /** When a retry may go, with `retries` in flight and the latest attempt sent at `sentAt`. */
  readyAt(retries: number, sentAt: number): number {
    if (retries + 1 <= this.size) return 0;
    // First attempts serve as probes too, and probes slow down as an outage goes on.
    const gap = Math.max((sentAt - this.failingSince) / RUN, SHORTEST_GAP);
    return sentAt + Math.min(gap, LONGEST_GAP / 2);
  }

  /** `calls` are in flight or waiting. Saving up more than they could use would hide an outage. */
  succeeded(isFirst: boolean, calls: number, isHolding: boolean): void {
    this.failingSince = Infinity;
    if (isFirst) this.endRun();
    if (!isHolding) this.oddsBefore = undefined;
    // It pays for the first attempts that usually fail, and for as many retries.
    this.size = Math.min(this.size + REWARD + 2 * this.odds, INITIAL + calls);
  }

  failed(now: number, isFirst: boolean, retries: number): void {
    this.failingSince = Math.min(this.failingSince, now);
    // While a backlog drains, most failures are its own doing, and show how much is too much.
    const isDraining = this.oddsBefore !== undefined;
    if (isFirst && (!isDraining || this.size < DEBT + 0.5)) this.run++;
    this.size = Math.max(Math.min(this.size - 1, isDraining ? retries : Infinity), DEBT);
  }

  private endRun(): void {
    const { run, odds, oddsBefore } = this;
    // A longer run is seldom chance, and one several times as long is an outage.
    const longest = 2.5 + RUN * odds;
    this.run = 0;
    if (run <= RUN * longest) {
      this.odds += ((oddsBefore ?? 0) + Math.min(run, longest) - odds) / RUN ** 2;
    } else {
      // Each outage makes a backlog drain faster, most of all one that comes before it has drained.
      this.oddsBefore = oddsBefore === undefined ? odds : odds + 0.5;
      this.odds += REWARD / RUN + Math.min(odds, 2 * REWARD);
    }
  }
}
