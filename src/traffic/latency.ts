/** This many failures in a row, each about as slow as the last, are taken for timeouts. */
const TIMEOUTS_IN_A_ROW = 3;
const ALIKE = 0.1;

/** A reply is late once it has used this share of the room between the best reply and a timeout. */
const SLOW_SHARE = 0.25;

/** Slow replies that go on for about this many milliseconds become the new normal. */
const DRIFT_TIME = 30_000;

/**
 * Tells an overloaded dependency from one that is merely slow. Latency alone cannot, as healthy
 * replies may vary a hundredfold. So it counts only after timeouts, which show how slow is too slow.
 */
export class LatencyWatch {
  /** The latest attempt's duration. Never 0, so that it can be scaled. */
  latest = 1;
  private best = Infinity;
  /** How long the timeouts took; 0 if there were none. */
  private timeout = 0;
  private alikeFailures = 0;
  private lastWasLate = false;
  private lastEnd = 0;

  /** Whether the dependency has been timing out, and has not yet fully recovered. */
  get overloaded(): boolean {
    return this.timeout > 2 * this.best;
  }

  /** Returns whether the success was a slow one. */
  succeeded(start: number, end: number): boolean {
    const duration = end - start;
    const elapsed = Math.min(duration, end - this.lastEnd);
    this.note(start, end);
    this.alikeFailures = 0;
    this.best = Math.min(this.best, this.latest);
    // A success that outlasts the supposed timeouts shows that they were none.
    if (duration > this.timeout) this.timeout = 0;
    const late = this.overloaded && duration > this.best + (this.timeout - this.best) * SLOW_SHARE;
    // A queue delays every reply. A late one after a prompt one is only a long tail.
    const slow = late && this.lastWasLate;
    this.lastWasLate = late;
    if (slow) this.best += (duration - this.best) * Math.min(elapsed / DRIFT_TIME, 1);
    return slow;
  }

  /** `silent` says that nothing succeeded while it ran. Returns whether it confirms an overload. */
  failed(start: number, end: number, silent: boolean): boolean {
    const before = this.latest;
    this.note(start, end);
    if (!silent) return false;
    const alike = Math.abs(this.latest - before) <= ALIKE * this.latest;
    this.alikeFailures = alike ? this.alikeFailures + 1 : 1;
    if (this.alikeFailures < TIMEOUTS_IN_A_ROW) return false;
    this.timeout = this.latest;
    this.lastWasLate = true;
    return this.overloaded;
  }

  recovered(): void {
    this.timeout = 0;
  }

  private note(start: number, end: number): void {
    this.latest = Math.max(end - start, 1);
    this.lastEnd = end;
  }
}
