import { FEW, LONGEST_GAP, PATIENCE, RUN, SECOND, SHORTEST_GAP } from './constants.ts';

/** So many calls at once are a burst. Doubled five times, they are the 1,000 that are promised. */
const BURST = 32;

/** "At once", in milliseconds. Starting a real request takes a fraction of one. */
const AT_ONCE = 10;

/** After a timeout, what a prompt reply adds and a slow one takes. More would swing too widely. */
const STEP = 0.6;

/** Limits the attempts in flight, during a burst and after timeouts. */
export class Window {
  /** While nothing is limited, the number in flight at which to look for a burst. */
  size: number = FEW;
  isRamping = false;
  /** Timeouts since the latest prompt reply. */
  timeouts = 0;
  /** How long an attempt took to time out, while the window is cut. */
  private timeout = Infinity;
  private hasShrunk = false;
  /** When an attempt last timed out while others came back far sooner. */
  private strayAt = -Infinity;
  private cutAt = 0;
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
    const wasQuiet = now > this.repliedAt + 2 * (this.took + LONGEST_GAP);
    if (wasQuiet && !inFlight) this.lift();
    // A window under 1 rests between attempts: one from each of many processes can be too much.
    if (!inFlight && this.size < 1) return this.repliedAt + this.took * (1 / this.size - 1);
    if (inFlight < Math.floor(this.size)) return 0;
    if (this.isCut) {
      // What is in flight may be waiting for what is held, as when calls are nested.
      const stuckAt = this.repliedAt + Math.max(2 * this.timeout, PATIENCE);
      if (now < stuckAt) return stuckAt;
      this.lift();
    }
    if (this.isRamping) return this.growInSilence(now);
    this.isRamping = isBacklog || now - this.grownAt < AT_ONCE;
    this.grownAt = this.isRamping ? now + SECOND : now;
    // After a quiet time, the calls may be of another kind.
    if (wasQuiet) this.latency.count = 0;
    if (this.isRamping) return this.grownAt + SHORTEST_GAP;
    this.size = inFlight + BURST - FEW;
    return now;
  }

  /** `wasRamp` if it was part of a ramp, which may have paused while a job pulls its next item. */
  succeeded(now: number, sentAt: number | undefined, inFlight: number, wasRamp: boolean): void {
    this.repliedAt = now;
    if (sentAt === undefined) return;
    this.measure(now - sentAt, inFlight);
    const isPrompt = this.took <= this.promptWithin();
    if (isPrompt) {
      this.promptAt = Math.max(this.promptAt, sentAt);
      this.timeouts = 0;
    }
    // In a queue, a later attempt would not have come back first.
    this.isQueueing = !isPrompt && this.promptAt <= sentAt;
    if (!this.isLimiting && !wasRamp) return;
    if (!this.isQueueing) {
      if (this.size < 2 * inFlight + BURST) this.size += this.isCut ? this.step() : 1;
    } else if (this.isCut) {
      this.size = Math.max(this.size - this.step(), Math.min(this.size, STEP));
    } else {
      // Replies may have slowed for another reason, so a few more go each round trip.
      this.size += RUN / this.size;
    }
  }

  /**
   * Whether the timeout was taken as a sign of overload. `sentAt` is unknown if it was not timed.
   * A call that `isSuspect` may always time out, and only counts after another timeout.
   */
  timedOut(now: number, sentAt: number | undefined, inFlight: number, isSuspect: boolean): boolean {
    this.repliedAt = now;
    if (sentAt !== undefined) this.took = now - sentAt;
    const isStray = this.promptAt > (sentAt ?? Infinity);
    if (isStray && this.took > 2 * this.latency.mean) this.strayAt = now;
    if (isStray || (isSuspect && !this.timeouts)) return false;
    if (!this.isCut && this.strayAt > (sentAt ?? now)) return false;
    if (!this.isCut) this.cutAt = now;
    // One timeout may be a stray. Each further one takes a place away.
    if (this.timeouts++) {
      // Below 1 it shrinks by parts. Its rests, like probes, get longer as the trouble goes on.
      const rest = Math.min((now - this.cutAt) / FEW, 2 * LONGEST_GAP);
      const least = Math.min(this.took / (this.took + rest + 1), STEP);
      this.size = Math.max(this.size - 1, Math.min(this.size, 1) * STEP, least);
      this.hasShrunk = true;
    }
    if (!this.isCut) this.size = inFlight + 1;
    else if (this.timeouts > 1) this.size = Math.min(this.size, inFlight + 1);
    this.timeout = sentAt === undefined ? Math.min(this.timeout, PATIENCE) : this.took;
    return true;
  }

  /** Nothing is waiting, so the ramp is over. So is a cut with room to spare, or for a stray. */
  relax(inFlight: number): void {
    this.isRamping = false;
    if (this.size >= 2 * inFlight + BURST || (!this.hasShrunk && !inFlight)) this.lift();
  }

  /** An outage is over, and what was sent before it may be too much now. */
  restart(): void {
    this.size = Math.min(this.size, FEW);
  }

  private lift(): void {
    this.timeout = Infinity;
    this.timeouts = 0;
    this.hasShrunk = false;
    this.size = Math.max(this.size, FEW);
  }

  /** Steps are smaller where a usual reply takes over a third of the timeout. */
  private step(): number {
    // So few in flight and a reply faster than usual: the timeouts may have been chance.
    if (this.size < RUN && this.took < this.latency.usual) return STEP;
    const slack = (this.timeout / Math.max(this.latency.usual, 1) - 1) / 2;
    return STEP * Math.min(Math.max(slack, 1 / RUN), 1);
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

  private measure(took: number, inFlight: number): void {
    const { latency } = this;
    this.took = took;
    latency.mean += (took - latency.mean) / Math.min(++latency.count, FEW);
    // Not even a lone worker would take so long over what is in flight, so this is other work.
    if (!this.isCut && latency.mean > 2 * latency.usual * (inFlight + FEW)) latency.count = 0;
    if (latency.count <= FEW || latency.mean < latency.usual) {
      latency.usual = latency.mean;
    } else if (this.size <= 1) {
      // Sending less has not made replies faster, so this is their new speed.
      latency.usual += (took - latency.usual) / RUN;
    }
  }

  /** The slowest reply that shows no queue. */
  private promptWithin(): number {
    const { usual } = this.latency;
    if (!this.isCut) return 2 * usual + SHORTEST_GAP / 2;
    return usual + Math.max(this.timeout - usual, usual) / 5;
  }
}
