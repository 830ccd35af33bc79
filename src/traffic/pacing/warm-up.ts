import { RUN } from './constants.ts';

/**
 * Notices a dependency that fails each call's first attempts whatever the load, as one does that
 * builds an answer on demand. While no first attempt succeeds, one call at a time goes unheld.
 */
export class WarmUp {
  /** The failures that every call has been found to need. They are no news. */
  failures = 0;
  /** The failures that the next unheld attempt is to have had, and whether it is in flight. */
  private depth = 1;
  private isInFlight = false;
  /** The fewest failures after which an unheld attempt has succeeded, and how many have done so. */
  private run = { depth: 0, length: 0 };
  /** First attempts that have failed in a row, and at how many to search again. */
  private readonly firsts = { failed: 0, lookAt: RUN * RUN };

  /** How many of a call's `failures` are more than every call has. */
  beyond(failures: number): number {
    return Math.max(failures - this.failures, 0);
  }

  /** The failures of the attempt that may go now, whatever holds the rest; or -1. */
  wanted(hasFirstAttempts: boolean): number {
    if (this.isInFlight || this.depth > RUN) return -1;
    return this.depth || (hasFirstAttempts ? 0 : 1);
  }

  sent(failures: number): void {
    this.depth = failures;
    this.isInFlight = true;
  }

  /** That attempt has ended. True if this has settled how many failures calls need. */
  ended(isWell: boolean): boolean {
    const { depth, run } = this;
    this.isInFlight = false;
    if (depth > RUN) return false;
    this.depth = isWell ? 0 : depth + 1;
    // One unlucky call does not end a search that is going well.
    if (this.depth > RUN && run.length) {
      run.length--;
      this.depth = 0;
    }
    if (!isWell || (run.length && depth > run.depth)) return false;
    this.run = { depth, length: depth === run.depth ? run.length + 1 : 1 };
    if (this.run.length < RUN) return false;
    this.failures = depth;
    this.depth = Infinity;
    return true;
  }

  /** Any attempt has succeeded after so many `failures`. */
  succeeded(failures: number): void {
    this.failures = Math.min(this.failures, failures);
    if (failures > this.failures) return;
    this.depth = Infinity;
    this.run.length = 0;
    this.firsts.failed = 0;
    this.firsts.lookAt = RUN * RUN;
  }

  /** A first attempt has failed. The longer they all do, the more seldom is the search begun again. */
  firstFailed(): void {
    if (++this.firsts.failed < this.firsts.lookAt) return;
    this.firsts.lookAt *= RUN;
    if (this.depth > RUN && !this.isInFlight) this.depth = 1;
  }
}
