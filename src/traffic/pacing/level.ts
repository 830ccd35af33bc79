import { Accepted } from './accepted.ts';
import type { Kind } from './chance.ts';

/** After a run of refusals, send at this part of what was accepted, so that the server has slack. */
const CUT = 0.95;

/** The limits double in so many milliseconds. Fewer find room sooner, and are refused more often. */
export const DOUBLING = 7000;

/** The limit that a cut has found, and what has happened since. At first there is none. */
export class Level {
  /** The kind of refusal that made the cut. */
  kind: Kind | undefined;
  /** There was no limit before it. */
  isFirst = true;
  /** Attempts each millisecond, and in flight, as the cut found them. */
  rate: number = Infinity;
  window: number = Infinity;
  /** The milliseconds of sending for which those have grown. */
  grown = 0;
  /** The rate is not cut below this, unless a probe is refused. */
  leastRate = 0;
  /** The most that have been in flight with one that succeeded. */
  peak = 0;
  accepted: Accepted;
  /** Refusals other than 429s at this level. */
  failed = 0;

  constructor(now: number) {
    this.accepted = new Accepted(now);
  }

  get isLimited(): boolean {
    return this.rate < Infinity;
  }

  /** Attempts each millisecond, and in flight, that may be sent now. */
  get limits(): { rate: number; window: number } {
    // Flat near the limit that was found, and exponential beyond it, up to a millionfold.
    const gain = Math.min(CUT - 1 + Math.cosh((Math.acosh(2) * this.grown) / DOUBLING), 1e6);
    return { rate: this.rate * gain, window: Math.max(Math.round(this.window * gain), 1) };
  }

  /** Attempts accepted since the cut, or lately if there has been none. */
  get acceptedSinceCut(): number {
    return this.accepted.count - this.accepted.mark.count;
  }

  /** Going on at this level wastes little, or it is 429s that have set it. */
  get isWorthKeeping(): boolean {
    return this.acceptedSinceCut > (this.kind === 'throttled' ? 1 : 2 * this.failed - 1);
  }

  /** The level after another cut, with `inFlight` at its refusals. Its rate is yet to be set. */
  next(kind: Kind, inFlight: number): Level {
    const level = new Level(0);
    level.kind = kind;
    level.isFirst = !this.isLimited;
    // Few may have been in flight only because a server's wait held the rest.
    level.window = Math.max(inFlight, this.peak / 2, 1);
    // Refused at the same number in flight again: the limit is on that, and not on the rate.
    // But a process with one connection has to leave gaps, or others could never get in.
    if (inFlight === this.window && inFlight > 1) level.leastRate = this.limits.rate;
    level.accepted = this.accepted.copy();
    if (this.isLimited) level.accepted.fade();
    return level;
  }
}
