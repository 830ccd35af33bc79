/** This many failures in a row, each about as slow as the last, are taken for timeouts. */
const TIMEOUTS_IN_A_ROW = 3;
const ALIKE = 0.1;
/** Failures quicker than this many milliseconds are timeouts only if their error says so. */
const SHORTEST_UNNAMED_TIMEOUT = 500;

/** A reply is late once it has used this share of the room between the best reply and a timeout. */
const SLOW_SHARE = 0.25;
/** Past this share, a few more requests would tip the dependency back into timeouts. */
const CRITICAL_SHARE = 0.6;

/** With no reply yet to compare them with, timeouts are taken to be this many times the best one. */
const ASSUMED_HEADROOM = 2.2;

/** Slow replies that go on for about this many milliseconds become the new normal. */
const DRIFT_TIME = 30_000;
/** The same, where this process sends too little to be their cause. */
const QUIET_DRIFT_TIME = 5000;

/**
 * Tells an overloaded dependency from one that is merely slow. Latency alone cannot, as healthy
 * replies may vary a hundredfold. So it counts only after timeouts, which show how slow is too slow.
 */
export class LatencyWatch {
  /** The latest attempt's duration. Never 0, so that it can be scaled. */
  latest = 1;
  /** The same for the latest success, since failures can be far quicker. */
  latestReply = 1;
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

  /** Whether it is overloaded, and the latest attempt timed out or nearly did. */
  get nearTimeout(): boolean {
    return this.exceeds(this.latest, CRITICAL_SHARE);
  }

  /** `quiet` says that only probes are being sent. Returns whether the success was a slow one. */
  succeeded(start: number, end: number, quiet = false): boolean {
    const duration = end - start;
    const elapsed = Math.min(end - this.lastEnd, 2 * this.timeout);
    this.note(start, end);
    this.latestReply = this.latest;
    this.alikeFailures = 0;
    this.best = Math.min(this.best, this.latest);
    // A success that outlasts the supposed timeouts, by more than timers vary, shows they were none.
    if (duration > (1 + ALIKE) * this.timeout) this.timeout = 0;
    const late = this.exceeds(duration, SLOW_SHARE);
    // A queue delays every reply. A late one after a prompt one is only a long tail.
    const slow = late && this.lastWasLate;
    this.lastWasLate = late;
    const drift = Math.min(elapsed / (quiet ? QUIET_DRIFT_TIME : DRIFT_TIME), 1);
    if (slow) this.best += (duration - this.best) * drift;
    return slow;
  }

  /** `silent` says that nothing succeeded while it ran. Returns whether it confirms an overload. */
  failed(start: number, end: number, silent: boolean, timedOut = false): boolean {
    const before = this.latest;
    this.note(start, end);
    if (!silent) return false;
    const alike = Math.abs(this.latest - before) <= ALIKE * this.latest;
    this.alikeFailures = alike ? this.alikeFailures + 1 : 1;
    if (this.alikeFailures < TIMEOUTS_IN_A_ROW) return false;
    if (this.latest < SHORTEST_UNNAMED_TIMEOUT && !timedOut) return false;
    this.timeout = this.latest;
    this.lastWasLate = true;
    // A process that starts during an overload would take its first, slow, reply for the norm.
    if (this.best === Infinity && timedOut)
      this.best = Math.max(this.timeout / ASSUMED_HEADROOM, 1);
    return this.overloaded;
  }

  recovered(): void {
    this.timeout = 0;
  }

  private exceeds(duration: number, share: number): boolean {
    return this.overloaded && duration > this.best + (this.timeout - this.best) * share;
  }

  private note(start: number, end: number): void {
    this.latest = Math.max(end - start, 1);
    this.lastEnd = end;
  }
}
