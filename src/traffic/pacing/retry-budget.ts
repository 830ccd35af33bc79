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

  /** A longer run of failures is seldom chance. Several times as long, it is an outage. */
  private get longestRun(): number {
    return 2.5 + RUN * this.odds;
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
    if (isFirst) {
      // A second outage before the first one's backlog has drained shows that it must drain faster.
      if (this.run > RUN * this.longestRun)
        this.oddsBefore = this.odds + (this.oddsBefore === undefined ? 0 : 0.5);
      const sample = (this.oddsBefore ?? 0) + Math.min(this.run, this.longestRun);
      this.odds += (sample - this.odds) / RUN ** 2;
      this.run = 0;
    }
    if (!isHolding) this.oddsBefore = undefined;
    // It pays for the first attempts that usually fail, and for as many retries.
    this.size = Math.min(this.size + REWARD + 2 * this.odds, INITIAL + calls);
  }

  failed(now: number, isFirst: boolean): void {
    this.failingSince = Math.min(this.failingSince, now);
    // While a backlog drains, most failures are its own doing.
    if (isFirst && (this.oddsBefore === undefined || this.size < DEBT + 0.5)) this.run++;
    this.size = Math.max(this.size - 1, DEBT);
  }
}
