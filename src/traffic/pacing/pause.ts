import { PATIENCE, RUN, SECOND, SHORTEST_GAP } from './constants.ts';

/** Holds every call for the wait that a server asked of one, but for a few probes. */
export class Pause {
  since = -Infinity;
  until = -Infinity;
  private liftedAt = -Infinity;
  private refutedAt = -Infinity;
  private probes = 0;

  /** Each probe waits twice as long as the last. In bulk, after the first few, it is far longer. */
  readyAt(now: number, sentAt: number, isBulk: boolean): number {
    if (now >= this.until) return 0;
    const doublings = this.probes * (isBulk ? this.probes / RUN : 1);
    return Math.min(Math.max(sentAt, this.since) + SHORTEST_GAP * 2 ** doublings, this.until);
  }

  sent(): void {
    this.probes++;
  }

  /** A wait has lately turned out to be meant for some calls only. */
  wasRefuted(now: number): boolean {
    return now - this.refutedAt < 2 * PATIENCE;
  }

  /** Once a pause has been lifted, it takes a run of refusals (`isRun`) to begin another. */
  begin(now: number, wait: number, isRun: boolean): void {
    if (!isRun && now - this.liftedAt < PATIENCE) return;
    if (now >= this.until) {
      this.since = now;
      this.probes = 0;
    }
    this.until = Math.max(this.until, now + wait);
  }

  /** A probe's own wait does not prolong the pause. It may be for that call alone. */
  isProbe(now: number, sentAt: number): boolean {
    return sentAt > this.since && now < this.until;
  }

  /** If a probe that has failed was told to wait less, or not at all, the pause was not meant for it. */
  failed(now: number, sentAt: number, wait: number): void {
    if (this.isProbe(now, sentAt)) this.until = Math.min(this.until, now + wait);
  }

  /** A success shows that the wait was not meant for every call. */
  succeeded(now: number, sentAt: number): void {
    if (sentAt < this.since || sentAt >= this.until) return;
    // Waits are rounded up, so one that is all but over proves nothing.
    if (sentAt < this.until - SECOND) this.refutedAt = now;
    this.until = -Infinity;
    this.liftedAt = now;
  }
}
