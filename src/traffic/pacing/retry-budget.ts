import { LONGEST_GAP, SHORTEST_GAP } from './times.ts';

/** Retries that may be in flight at first: more than a lone call ever makes. */
const INITIAL = 10;

/** What a success earns: after an outage, usually, and where four attempts in five fail. */
const LEAST_REWARD = 0.15;
const REWARD = 0.7;
const MOST_REWARD = 4.5;

/** How fast the reward adapts. */
const REWARD_STEP = 0.13;

/** The margin on both sides of an empty budget, so that a few failures do not decide anything. */
const MARGIN = 2;

/** Failures in a row that show an outage. It takes more where failures are common. */
const OUTAGE = 8;

/** Limits the retries in flight, so that they cannot multiply the load on a failing dependency. */
export class RetryBudget {
  private size = INITIAL;
  private reward = REWARD;
  private failuresInRow = 0;
  private failingSince = 0;
  /** From an outage until the first failure after it. */
  private wasDown = false;

  get isFull(): boolean {
    return this.size >= INITIAL;
  }

  /** When a call that has had so many `failures` may go, with `retries` in flight. */
  readyAt(failures: number, retries: number, sentAt: number, retriedAt: number): number {
    // Calls that may be hopeless leave some for the others.
    const needed = failures > 2 ? 2 * MARGIN : 1;
    if (retries + needed <= this.size) return 0;
    if (!this.wasDown || !this.failuresInRow) return retriedAt + 2 * SHORTEST_GAP;
    // In an outage first attempts serve as probes, and probes slow down as it goes on.
    const gap = Math.max((sentAt - this.failingSince) / 4, SHORTEST_GAP);
    return sentAt + Math.min(gap, LONGEST_GAP / 2);
  }

  /** `calls` are in flight or waiting. Saving up more than they could use would hide an outage. */
  succeeded(failures: number, calls: number): void {
    this.failuresInRow = 0;
    // A success after several failures shows that they were worth their cost.
    const refund = Math.max(failures - 1, 0) / 2;
    const reward = this.wasDown ? 0.5 : this.reward;
    this.size = Math.min(this.size + reward + refund, INITIAL + calls);
  }

  failed(now: number, failures: number, retries: number): void {
    if (!this.failuresInRow) this.failingSince = now;
    // A call that keeps failing says more about itself than about the dependency.
    if (failures < 2) this.failuresInRow++;
    // The recovery has met the dependency's limit.
    if (this.wasDown && this.failuresInRow === 1) this.size = Math.min(this.size, retries + 1);
    this.wasDown = this.failuresInRow >= OUTAGE * (1 + 0.75 * this.reward);
    if (this.wasDown) {
      this.reward = LEAST_REWARD;
      this.size = 0;
      return;
    }
    if (failures === 0 && this.size < 1 - MARGIN) {
      // Retries are held and failures go on, so load is not their cause.
      this.reward = Math.min(this.reward + REWARD_STEP, MOST_REWARD);
    } else if (failures > 2 && this.reward > REWARD) {
      // The budget is going to calls that may be hopeless.
      this.reward -= REWARD_STEP / 8;
    }
    this.size = Math.max(this.size - 1, -MARGIN);
  }
}
