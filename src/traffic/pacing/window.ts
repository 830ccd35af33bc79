import { PATIENCE, SECOND, SHORTEST_GAP } from './times.ts';

/** So many calls at once are a burst. Doubled five times, they are the 1,000 that are promised. */
const BURST = 32;

/** "At once", in milliseconds. Starting a real request takes a fraction of one. */
const AT_ONCE = 10;

/** A reply so many times slower than usual, or a timeout so few times slower, shows a queue. */
const SLOW = 3;

/** After timeouts, what a prompt reply adds to the window, and the least that it can be. */
const STEP = 0.65;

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
  private restUntil = 0;
  private fastest = Infinity;
  private latest = 0;
  /** When the newest attempt was sent that came back in under half the latest timeout. */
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
    if (inFlight < Math.max(Math.floor(this.size), 1)) return this.restUntil;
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
      this.steer(now, now - sentAt, this.timeout, inFlight);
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
      this.latestTimeout = now - sentAt;
      if (isOvertaken || (++this.timeoutsInRow < 2 && !this.isCut)) return false;
      this.timeout = now - sentAt;
    }
    const isNews = this.cutAt <= (sentAt ?? -Infinity);
    if (isNews) this.cutAt = now;
    const size = isNews ? Math.min(this.size, inFlight + 1) / 2 : this.size - 0.5;
    this.resize(size, now, now - (sentAt ?? now));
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
    this.restUntil = 0;
  }

  /** Without prompt replies to go by, the window a little more than doubles each second. */
  private growInSilence(now: number): number {
    const needsSilence = this.fastest < SECOND || this.size > BURST ** 2 || this.isQueueing;
    const silentAt = needsSilence ? this.repliedAt + Math.max(2 * this.latest, SECOND) : 0;
    const dueAt = Math.max(this.grownAt + SHORTEST_GAP, silentAt);
    if (now < dueAt) return dueAt;
    this.size = Math.max(this.size * 1.08, Math.floor(this.size) + 1);
    this.grownAt = now;
    return now;
  }

  private measure(sentAt: number, latency: number): void {
    const { usual } = this;
    if (usual.count < BURST) usual.latency += (latency - usual.latency) / ++usual.count;
    if (latency < this.latestTimeout / 2) this.promptAt = Math.max(this.promptAt, sentAt);
    this.latest = latency;
    this.fastest = Math.min(this.fastest, latency);
    this.slowInRow = latency > Math.max(SLOW * usual.latency, SECOND) ? this.slowInRow + 1 : 0;
  }

  private steer(now: number, latency: number, timeout: number, inFlight: number): void {
    const isPrompt = latency <= this.fastest + (timeout - this.fastest) / SLOW;
    if (isPrompt) {
      if (this.size < 2 * inFlight + BURST) this.resize(this.size + STEP, now, latency);
      return;
    }
    // Sending less has not made replies faster, so this is their new speed.
    if (this.size <= 1) this.fastest += (latency - this.fastest) / BURST;
    this.resize(this.size - Math.min(0.5, this.size / 4), now, latency);
  }

  /** A window under 1 rests between attempts: one from each of many processes can be too much. */
  private resize(size: number, now: number, latency: number): void {
    this.size = Math.max(size, STEP);
    this.restUntil = this.size < 1 ? now + latency * (1 / this.size - 1) : 0;
  }
}
