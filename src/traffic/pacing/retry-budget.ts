import { LONGEST_GAP, RUN, SAMPLE, SHORTEST_GAP } from './constants.ts';

/** Retries that may be in flight at first: more than a lone call ever makes. */
const INITIAL = 10;

/** What a success earns where nothing fails by chance. A failure costs 1, so few are refused. */
const REWARD = 0.15;

/** Limits the retries in flight, so that they cannot multiply the load on a failing dependency. */
export class RetryBudget {
  private size = INITIAL;
  /** First attempts that fail for each one that succeeds: now, and as a running mean. */
  private run = 0;
  private odds = REWARD;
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
  succeeded(isFirst: boolean, calls: number): void {
    this.failingSince = Infinity;
    if (isFirst) {
      // A far longer run than usual was an outage, and says little about chance.
      this.odds += ((Math.min(this.run, RUN * (1 + this.odds)) - this.odds) * RUN) / SAMPLE;
      this.run = 0;
    }
    // It pays for the first attempts that usually fail, and for as many retries.
    this.size = Math.min(this.size + REWARD + 2 * this.odds, INITIAL + calls);
  }

  failed(now: number, isFirst: boolean): void {
    this.failingSince = Math.min(this.failingSince, now);
    if (isFirst) this.run++;
    this.size = Math.max(this.size - 1, 0);
  }
}
