import { PATIENCE, RUN, SECOND, SHORTEST_GAP } from './constants.ts';

/** So many calls at once are a burst. Doubled five times, they are the 1,000 that are promised. */
const BURST = 32;

/** "At once", in milliseconds. Starting a real request takes a fraction of one. */
const AT_ONCE = 10;

/** The window of a job that has just begun, and the replies over which their time is averaged. */
const FEW = BURST / 4;

/** After a timeout, what a prompt reply adds and a slow one takes. More would swing too widely. */
const STEP = { up: 0.7, down: 0.6 };

/** Limits the attempts in flight, during a burst and after timeouts. */
export class Window {
  /** While nothing is limited, the number in flight at which to look for a burst. */
  size = FEW;
  isRamping = false;
  /** How long an attempt took to time out, while the window is cut. */
  private timeout = Infinity;
  private grownAt = -Infinity;
  private repliedAt = -Infinity;
  /** The latest attempt's duration, whatever became of it. */
  private took = 0;
  /** The running mean of reply times, and its lowest value: the time with no queue. */
  private readonly latency = { count: 0, mean: 0, usual: Infinity };
  /** When the newest attempt was sent that came back promptly. */
  private promptAt = -Infinity;
  private isQueueing = false;

  get isCut(): boolean {
    return this.timeout < Infinity;
  }

  get isLimiting(): boolean {
    return this.isRamping || this.isCut;
  }

  /** When one more attempt may start. `isBacklog` if it is known not to be steady traffic. */
  readyAt(now: number, inFlight: number, isBacklog: boolean): number {
    // A window under 1 rests between attempts: one from each of many processes can be too much.
    if (!inFlight && this.size < 1) return this.repliedAt + this.took * (1 / this.size - 1);
    if (inFlight < Math.floor(this.size)) return 0;
    if (this.isCut) {
      // What is in flight may be waiting for what is held, as when calls are nested.
      const stuckAt = this.repliedAt + Math.max(2 * this.timeout, PATIENCE);
      if (now < stuckAt) return stuckAt;
      this.timeout = Infinity;
    }
    if (this.isRamping) return this.growInSilence(now);
    this.isRamping = isBacklog || now - this.grownAt < AT_ONCE;
    this.grownAt = this.isRamping ? now + SECOND : now;
    if (this.isRamping) return this.grownAt + SHORTEST_GAP;
    this.size = inFlight + BURST - FEW;
    return now;
  }

  /** `wasRamp` if it was part of a ramp, which may have paused while a job pulls its next item. */
  succeeded(now: number, sentAt: number | undefined, inFlight: number, wasRamp: boolean): void {
    this.repliedAt = now;
    if (sentAt === undefined) return;
    this.measure(now - sentAt);
    const isPrompt = this.took <= this.promptWithin();
    if (isPrompt) this.promptAt = Math.max(this.promptAt, sentAt);
    // In a queue, a later attempt would not have come back first.
    this.isQueueing = !isPrompt && this.promptAt <= sentAt;
    if (!this.isLimiting && !wasRamp) return;
    if (!this.isQueueing) {
      if (this.size < 2 * inFlight + BURST) this.size += this.isCut ? STEP.up : 1;
    } else if (this.isCut) {
      this.size = Math.max(this.size - STEP.down, STEP.down);
    } else {
      // Replies may have slowed for another reason, so a few more go each round trip.
      this.size += RUN / this.size;
    }
  }

  /** Whether the timeout was taken as a sign of overload. `sentAt` is unknown if it was not timed. */
  timedOut(now: number, sentAt: number | undefined, inFlight: number): boolean {
    this.repliedAt = now;
    if (sentAt !== undefined) this.took = now - sentAt;
    if (this.promptAt > (sentAt ?? Infinity)) return false;
    // Its place is not filled again. The first timeout may be a stray, and only sets the window.
    const size = this.isCut ? this.size - 1 : Infinity;
    this.size = Math.max(Math.min(size, inFlight + 1), STEP.down);
    this.timeout = sentAt === undefined ? Math.min(this.timeout, PATIENCE) : this.took;
    return true;
  }

  /** Nothing is waiting, so the ramp is over, and a window with room to spare is lifted. */
  relax(inFlight: number): void {
    this.isRamping = false;
    if (this.size >= 2 * inFlight + BURST) this.timeout = Infinity;
  }

  /** Without prompt replies to go by, the window a little more than doubles each second. */
  private growInSilence(now: number): number {
    const isSlowStart = this.latency.usual >= SECOND && this.size < 1000 && !this.isQueueing;
    const silentAt = isSlowStart ? 0 : this.repliedAt + Math.max(2 * this.took, SECOND);
    const dueAt = Math.max(this.grownAt + SHORTEST_GAP, silentAt);
    if (now < dueAt) return dueAt;
    // Small steps, so that a refusal can stop them.
    this.size = Math.max(1.08 * this.size, this.size + 1);
    this.grownAt = now;
    return now;
  }

  private measure(took: number): void {
    const { latency } = this;
    this.took = took;
    latency.mean += (took - latency.mean) / Math.min(++latency.count, FEW);
    if (latency.count <= FEW || latency.mean < latency.usual) latency.usual = latency.mean;
    // Sending less has not made replies faster, so this is their new speed.
    else if (this.size <= 1) latency.usual += (latency.mean - latency.usual) / BURST;
  }

  /** The slowest reply that shows no queue. */
  private promptWithin(): number {
    const { usual } = this.latency;
    if (!this.isCut) return 2 * usual + SHORTEST_GAP / 2;
    return usual + Math.max(this.timeout - usual, 0) / 4;
  }
}
