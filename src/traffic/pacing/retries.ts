import type { Attempt } from './attempt.ts';
import { LONG_PATIENCE, RUN, SAMPLE } from './constants.ts';

/** Learns from how retries fare whether a call that has failed is unlucky or hopeless. */
export class Retries {
  /** The share that fails of the retries of calls with at most one failure of their own. */
  private share = 1;
  private count = 1;
  /** The most failures of its own after which a call has lately got through. */
  private rescue = { failures: 0, until: -Infinity };

  /** Retries succeed more often than not, so few calls can be hopeless. */
  get areSound(): boolean {
    return this.share < 1 / 2;
  }

  /**
   * Whether a retry's failure says something of the dependency, and not just of its call. It
   * `isNeeded` as evidence when no first attempt is waiting.
   */
  isBelieved({ ownFailures }: Attempt, isNeeded: boolean): boolean {
    if (ownFailures === 0) return this.areSound || isNeeded;
    return ownFailures === 1 && this.areSound && isNeeded;
  }

  /**
   * Once a call has got through after a run of its own failures, others' are free up to twice
   * that. Their first few still count, so that they back off.
   */
  mayYetSucceed(now: number, { ownFailures }: Attempt): boolean {
    const { failures, until } = this.rescue;
    return now < until && ownFailures >= RUN && ownFailures < 2 * failures;
  }

  succeeded(now: number, attempt: Attempt): void {
    const { ownFailures: failures } = attempt;
    this.measure(attempt, 0);
    if (failures < RUN || (failures < this.rescue.failures && now < this.rescue.until)) return;
    this.rescue = { failures, until: now + LONG_PATIENCE };
  }

  failed(attempt: Attempt): void {
    this.measure(attempt, 1);
  }

  private measure({ failures, ownFailures }: Attempt, failed: 0 | 1): void {
    if (!failures || ownFailures > 1) return;
    this.count = Math.min(this.count + 1, SAMPLE);
    this.share += (failed - this.share) / this.count;
  }
}
