import { PATIENCE, SECOND, SHORTEST_GAP } from './constants.ts';

/** So many calls at once are a burst. Doubled five times, they are the 1,000 that are promised. */
const BURST = 32;

/** "At once", in milliseconds. Starting a real request takes a fraction of one. */
const AT_ONCE = 10;

/** A reply so many times slower than usual, or a timeout so few times slower, shows a queue. */
const SLOW = 3;

/** A reply within so many times the fastest met no queue, however near the timeout it is. */
const NEAR = 1.4;

/** After timeouts, what a prompt reply adds to the window, what a slow one takes, and its least. */
const STEP = 0.5;

/** Limits the attempts in flight, during a burst and after timeouts. */
export class Window {
  /** While nothing is limited, the number in flight at which to look for a burst. */
  size = BURST / 4;
  isRamping = false;
  /** How long an attempt took to time out, while the window is cut. */
  private timeout: number | undefined;
  private grownAt = -Infinity;
  private cutAt = -Infinity;
  private repliedAt = -Infinity;
  /** The latest attempt's duration, whatever became of it. */
  private took = 0;
  private fastest = Infinity;
  /** When the newest attempt was sent that came back promptly. */
  private promptAt = -Infinity;
  private latestTimeout = 0;
  /** The mean of the first replies, which met no queue of this client's making. */
  private readonly usual = { latency: 0, count: 0 };
  private slowInRow = 0;
  private timeoutsInRow = 0;

  get isCut(): boolean {
    return this.timeout !== undefined;
  }

  get isLimiting(): boolean {
    return this.isRamping || this.isCut;
  }

  private get isQueueing(): boolean {
    return this.slowInRow >= BURST / 2;
  }

  /** When one more attempt may start. `isBacklog` if it is known not to be steady traffic. */
  readyAt(now: number, inFlight: number, isBacklog: boolean): number {
    // A window under 1 rests between attempts: one from each of many processes can be too much.
    if (!inFlight && this.size < 1) return this.repliedAt + this.took * (1 / this.size - 1);
    if (inFlight < Math.floor(this.size)) return 0;
    if (this.timeout !== undefined) {
      // What is in flight may be waiting for what is held, as when calls are nested.
      const stuckAt = this.repliedAt + Math.max(2 * this.timeout, PATIENCE);
      if (now < stuckAt) return stuckAt;
      this.uncut();
    }
    if (this.isRamping) return this.growInSilence(now);
    if (isBacklog || now - this.grownAt < AT_ONCE) {
      this.isRamping = true;
      this.grownAt = now + SECOND;
      return this.grownAt + SHORTEST_GAP;
    }
    this.size = inFlight + BURST * 0.75;
    this.grownAt = now;
    return now;
  }

  succeeded(now: number, sentAt: number | undefined, inFlight: number): void {
    this.timeoutsInRow = 0;
    this.repliedAt = now;
    if (sentAt !== undefined) this.measure(sentAt, now - sentAt);
    if (this.timeout === undefined) {
      if (this.isRamping && !this.isQueueing && inFlight + 1 >= this.size / 2) this.size++;
    } else if (sentAt !== undefined) {
      this.steer(sentAt, now - sentAt, this.timeout, inFlight);
    }
  }

  /** Whether the timeout was taken as a sign of overload. */
  timedOut(now: number, sentAt: number | undefined, inFlight: number): boolean {
    this.repliedAt = now;
    if (sentAt === undefined) {
      if (++this.timeoutsInRow < 2) return false;
      this.timeout ??= PATIENCE;
    } else {
      // A queue grows and shrinks slowly, so a prompt reply about then shows that there was none.
      const isOvertaken = this.promptAt > sentAt - (this.isCut ? 2 * (now - sentAt) : 0);
      this.took = this.latestTimeout = now - sentAt;
      if (isOvertaken || (++this.timeoutsInRow < 2 && !this.isCut)) return false;
      this.timeout = now - sentAt;
    }
    const isNews = this.cutAt <= (sentAt ?? -Infinity);
    if (isNews) this.cutAt = now;
    this.size = Math.max(isNews ? Math.min(this.size, inFlight + 1) / 2 : this.size - 1, STEP);
    return true;
  }

  /** Nothing is waiting, so the ramp is over, and a window with room to spare is lifted. */
  relax(inFlight: number): void {
    this.isRamping = false;
    if (this.isCut && this.size >= 2 * inFlight + BURST) this.uncut();
  }

  private uncut(): void {
    this.timeout = undefined;
    this.cutAt = -Infinity;
  }

  /** Without prompt replies to go by, the window a little more than doubles each second. */
  private growInSilence(now: number): number {
    const needsSilence = this.fastest < SECOND || this.size > BURST ** 2 || this.isQueueing;
    const silentAt = needsSilence ? this.repliedAt + Math.max(2 * this.took, SECOND) : 0;
    const dueAt = Math.max(this.grownAt + SHORTEST_GAP, silentAt);
    if (now < dueAt) return dueAt;
    this.size = Math.max(this.size * 1.08, Math.floor(this.size) + 1);
    this.grownAt = now;
    return now;
  }

  private measure(sentAt: number, latency: number): void {
    const { usual } = this;
    if (usual.count < BURST) usual.latency += (latency - usual.latency) / ++usual.count;
    this.took = latency;
    this.fastest = Math.min(this.fastest, latency);
    if (latency <= this.promptWithin(this.latestTimeout))
      this.promptAt = Math.max(this.promptAt, sentAt);
    this.slowInRow = latency > Math.max(SLOW * usual.latency, SECOND) ? this.slowInRow + 1 : 0;
  }

  /** The slowest reply that shows no queue. */
  private promptWithin(timeout: number): number {
    return Math.max(this.fastest + (timeout - this.fastest) / SLOW, NEAR * this.fastest);
  }

  private steer(sentAt: number, latency: number, timeout: number, inFlight: number): void {
    if (latency <= this.promptWithin(timeout)) {
      if (this.size < 2 * inFlight + BURST) this.size += STEP;
      return;
    }
    // In a queue, a later attempt would not have come back first.
    if (this.promptAt > sentAt) return;
    // Sending less has not made replies faster, so this is their new speed.
    if (this.size <= 1) this.fastest += (latency - this.fastest) / BURST;
    this.size = Math.max(this.size - STEP, STEP);
  }
}
