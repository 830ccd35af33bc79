import { RUN } from './constants.ts';

/** Counts the attempts that a dependency has accepted, to say at what rate it does. */
export class Accepted {
  /** Those in flight count, as refusals come back sooner. */
  count = 0;
  since: number;
  /** A point in the count. What came before it is older news. */
  readonly mark = { at: 0, count: 0 };

  constructor(now: number) {
    this.since = now;
  }

  copy(): Accepted {
    return Object.assign(new Accepted(0), this, { mark: { ...this.mark } });
  }

  /** The mean time between them in milliseconds, were the count to end at `end`. */
  gap(end: number): number {
    return Math.max(end - this.since, 1) / Math.max(this.count, 1);
  }

  /** Leaves out so many milliseconds that have just passed. */
  skip(time: number): void {
    this.since += time;
    this.mark.at += time;
  }

  setMark(now: number): void {
    this.mark.at = now;
    this.mark.count = this.count;
  }

  /** Keeps only a quarter of what came before the mark, at the same rate. */
  fade(): void {
    const { at, count } = this.mark;
    this.since = at - (at - this.since) / RUN;
    this.count -= count - count / RUN;
  }
}
