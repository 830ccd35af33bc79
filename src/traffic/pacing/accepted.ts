/** Counts the attempts that a dependency has accepted, to say at what rate it does. */
export class Accepted {
  /** Those in flight count, as refusals come back sooner. */
  count = 0;
  since: number;
  /** A point in the count. What came before it is older news. */
  private mark = { at: 0, count: 0 };

  constructor(now: number) {
    this.since = now;
  }

  get markedAt(): number {
    return this.mark.at;
  }

  /** The mean time between them in milliseconds, were the count to end at `end`. */
  gap(end: number): number {
    return (end - this.since) / this.count;
  }

  restart(now: number, count: number): void {
    this.since = now;
    this.count = count;
  }

  /** So many were refused after all. One is kept, so that there is a rate. */
  takeBack(count: number): void {
    this.count = Math.max(this.count - count, 1);
  }

  /** Leaves out so many milliseconds that have just passed. */
  skip(time: number): void {
    this.since += time;
    this.mark.at += time;
  }

  setMark(now: number): void {
    this.mark = { at: now, count: this.count };
  }

  /** Keeps only a `part` of what came before the mark, at the same rate, and moves the mark to now. */
  fade(now: number, part: number): void {
    const { at, count } = this.mark;
    this.since = at - (at - this.since) * part;
    this.count -= count * (1 - part);
    this.setMark(now);
  }
}
