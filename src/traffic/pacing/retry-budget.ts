import { LONGEST_GAP, RUN, SAMPLE, SHORTEST_GAP } from './constants.ts';

/** Retries that may be in flight at first: more than a lone call ever makes. */
const INITIAL = 10;

/** What a success earns: after an outage, usually, and where seven attempts in eight fail. */
const REWARD = { least: 0.15, usual: 0.7, most: 7 };

/** Limits the retries in flight, so that they cannot multiply the load on a failing dependency. */
export class RetryBudget {
  private size = INITIAL;
  private reward = REWARD.usual;
  /** Extra attempts for calls that keep failing, earned whenever such a call gets through. */
  private spares = 0;
  private failuresInRow = 0;
  private failingSince = 0;
  /** From an outage until the first failure after it. */
  private wasDown = false;

  get isFull(): boolean {
    return this.size >= INITIAL;
  }

  get isDown(): boolean {
    return this.wasDown && this.failuresInRow > 0;
  }

  get hasSpares(): boolean {
    return this.spares > 0;
  }

  takeSpare(): boolean {
    return this.hasSpares && this.spares-- > 0;
  }

  /** When a retry may go, with `retries` in flight. */
  readyAt(retries: number, sentAt: number, retriedAt: number): number {
    if (retries + 1 <= this.size) return 0;
    if (!this.isDown) return retriedAt + 2 * SHORTEST_GAP;
    // In an outage first attempts serve as probes, and probes slow down as it goes on.
    const gap = Math.max((sentAt - this.failingSince) / RUN, SHORTEST_GAP);
    return sentAt + Math.min(gap, LONGEST_GAP / 2);
  }

  /** `calls` are in flight or waiting. Saving up more than they could use would hide an outage. */
  succeeded(failures: number, calls: number): void {
    const most = INITIAL + calls;
    this.failuresInRow = 0;
    if (failures > RUN) this.spares = Math.min(this.spares + 2 * RUN, most);
    // A success after several failures shows that they were worth their cost.
    const refund = Math.max(failures - 1, 0) / 2;
    this.size = Math.min(this.size + (this.wasDown ? 0.5 : this.reward) + refund, most);
    if (this.size === most) this.reward += (REWARD.usual - this.reward) / SAMPLE;
  }

  failed(now: number, failures: number, retries: number): void {
    if (!this.failuresInRow) this.failingSince = now;
    // A call that keeps failing says more about itself than about the dependency.
    if (failures < 2) this.failuresInRow++;
    // The recovery has met the dependency's limit.
    if (this.wasDown && this.failuresInRow === 1) this.size = Math.min(this.size, retries + 1);
    // It takes a longer run to show an outage where failures are common.
    this.wasDown = this.failuresInRow >= 2 * RUN + 6 * this.reward;
    if (this.wasDown) {
      this.size = 0;
      this.reward = REWARD.least;
      return;
    }
    if (!failures && this.size < -1) {
      // Retries are held and failures go on, so load is not their cause.
      this.reward = Math.min(this.reward + REWARD.least, REWARD.most);
    } else if (failures > 2 && this.reward > REWARD.usual) {
      // The budget is going to calls that may be hopeless.
      this.reward -= REWARD.least / (2 * RUN);
    }
    this.size = Math.max(this.size - 1, -2);
  }
}
