import { LONGEST_GAP, PATIENCE, SHORTEST_GAP } from './constants.ts';

/** Holds every call for the wait that a server asked of one, but for a few probes. */
export class Pause {
  since = -Infinity;
  until = -Infinity;
  private liftedAt = -Infinity;

  /** Each probe waits as long as the pause has lasted, and in bulk far longer once that is seconds. */
  readyAt(now: number, sentAt: number, isBulk: boolean): number {
    if (now >= this.until) return 0;
    const age = Math.max(sentAt - this.since, 0);
    const gap = Math.max(SHORTEST_GAP, age, isBulk ? age ** 2 / LONGEST_GAP : 0);
    return Math.min(this.since + age + gap, this.until);
  }

  /** Once a pause has been lifted, it takes a run of refusals (`isRun`) to begin another. */
  begin(now: number, wait: number, isRun: boolean): void {
    if (!isRun && now - this.liftedAt < PATIENCE) return;
    if (now >= this.until) this.since = now;
    this.until = Math.max(this.until, now + wait);
  }

  /** A success shows that the wait was not meant for every call. */
  succeeded(now: number, sentAt: number): void {
    if (sentAt < this.since || sentAt >= this.until) return;
    this.until = -Infinity;
    this.liftedAt = now;
  }
}
