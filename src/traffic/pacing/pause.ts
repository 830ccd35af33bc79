import { LONGEST_GAP, PATIENCE, SECOND, SHORTEST_GAP } from './times.ts';

/** Holds every call for the wait that a server asked of one, but for a few probes. */
export class Pause {
  since = -Infinity;
  until = -Infinity;
  private liftedAt = -Infinity;
  /** The oldest wait that has neither run out nor been disproved. */
  private hint = { from: -Infinity, until: -Infinity };

  /** Each probe waits as long as the pause has lasted, and far longer once that is seconds. */
  readyAt(now: number, sentAt: number): number {
    if (now >= this.until) return 0;
    const age = Math.max(sentAt - this.since, 0);
    const gap = Math.max(SHORTEST_GAP, age, age ** 2 / LONGEST_GAP);
    return Math.min(this.since + age + gap, this.until);
  }

  /** Once a pause has been lifted, it takes a run of refusals (`isRun`) to begin another. */
  begin(now: number, wait: number, isRun: boolean): void {
    if (now > this.hint.until - SECOND) this.hint = { from: now, until: now + wait };
    if (!isRun && now - this.liftedAt < PATIENCE) return;
    if (now >= this.until) this.since = now;
    this.until = Math.max(this.until, now + wait);
  }

  /** By how long the success came before a wait ran out, which was then not meant for all. */
  succeeded(now: number, sentAt: number): number {
    if (sentAt >= this.since && sentAt < this.until) {
      this.until = -Infinity;
      this.liftedAt = now;
    }
    const early = this.hint.until - SECOND - sentAt;
    if (sentAt < this.hint.from || early <= 0) return 0;
    this.hint.until = -Infinity;
    this.liftedAt = now;
    return early;
  }
}
