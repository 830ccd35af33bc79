import type { Background } from './background.ts';
import { LEAST_RATE, LONGEST_GAP, PATIENCE, SHORTEST_GAP } from './times.ts';

/** So many refusals in a row are not chance. */
export const RUN = 4;

/** After a refusal, send at this part of what was being accepted, so that the server has slack. */
const CUT = 0.93;

/** The limits double in so many steps. Fewer find room sooner, and are refused more often. */
const STEPS = 30;

/** The curve of that growth: flat near the limit that was found, and ever steeper beyond it. */
const CURVE = 2.5;

/** A step counts as the time since the last to this power, so that slow senders catch up. */
const FAIRNESS = 0.6;

/** Limits that have grown this much with nothing waiting are lifted. */
const LIFT = 3;

/** Earlier attempts weigh at most this much in an estimate, so that it follows a moving limit. */
const HISTORY = 3;

/** Before there is a limit, the estimate covers about this many attempts. */
const SAMPLE = 128;

/** What is known of an attempt that was timed. */
export interface Sent {
  readonly at: number;
  /** Attempts that were in flight before it. */
  readonly beside: number;
}

/**
 * Finds the limit behind one kind of refusal. It may be on the rate or on attempts in flight, so
 * both are kept to what was being accepted, and both grow until the next refusal.
 */
export class Rate {
  /** Probes refused in a row, with the refusal that began them. */
  refusals = 0;
  wasLimited = false;
  private readonly background: Background;
  /** Attempts each millisecond. */
  private rate = Infinity;
  private window = Infinity;
  private steps = 0;
  private stepsToDouble = STEPS;
  /** Attempts not refused since `since`. Those in flight count, as refusals come back sooner. */
  private accepted = 0;
  private since: number;
  private sentAt = 0;
  private nextAt = 0;
  /** The wait after the latest refusal. */
  private wait = { from: 0, until: 0, roundTrip: 0 };
  /** When the first attempt after that wait was sent, and how many have been since. */
  private probeAt = 0;
  private sinceWait = 0;

  constructor(now: number, background: Background) {
    this.background = background;
    this.since = now;
  }

  get isLimited(): boolean {
    return this.rate < Infinity;
  }

  get isCalm(): boolean {
    return !this.isLimited && this.background.isCalm;
  }

  private get gain(): number {
    return CUT + (this.steps / this.stepsToDouble) ** CURVE;
  }

  readyAt(inFlight: number): number {
    if (!this.isLimited) return 0;
    const isFull = inFlight + 1 > Math.max(this.window * this.gain + 0.75, 1);
    // What is in flight may be waiting for what is held, as when calls are nested.
    return isFull ? this.sentAt + PATIENCE : this.nextAt;
  }

  /** A burst has begun, and the quiet time before it says nothing about the limit. */
  restart(now: number, inFlight: number): void {
    if (this.isLimited) return;
    this.since = now;
    this.accepted = inFlight;
  }

  sent(now: number, count: number, inFlight: number): void {
    this.accepted += count;
    this.background.sent(count, inFlight, this.isLimited);
    if (this.isLimited) this.space(now);
    else if (this.accepted > SAMPLE + 2 * inFlight && now - this.since > LONGEST_GAP) {
      this.forget(now, this.accepted / 2);
    }
    this.sentAt = now;
  }

  /** Whether the refusal was taken as a sign of a limit. A probe follows within `longest`. */
  refused(now: number, sent: Sent, longest: number, draw: number, isBulk: boolean): boolean {
    if (this.background.excuses(sent.at, this.isLimited, isBulk)) return false;
    this.accepted = Math.max(this.accepted - 1, 1);
    // Attempts that were sent before the wait only correct the count.
    if (!this.isLimited || (this.sinceWait > 0 && sent.at >= this.wait.until)) {
      if (!this.isLimited) this.begin(now);
      else if (sent.at <= this.probeAt + this.wait.roundTrip / 2) this.probeRefused();
      else if (!this.cut(now, isBulk)) return false;
      if (this.refusals === 1) this.window = Math.max(sent.beside, 1);
      this.waitForProbe(now, now - sent.at, longest, draw);
    }
    this.rate = Math.max(this.accepted / Math.max(this.wait.until - this.since, 1), LEAST_RATE);
    this.steps = 0;
    return true;
  }

  /** A success has shown that the refusals concern one tenant or route only. */
  excuse(): void {
    this.background.raise();
    this.lift();
  }

  /** Nothing is waiting. */
  relax(): void {
    if (this.isLimited && this.gain > LIFT) this.lift();
  }

  private lift(): void {
    this.rate = this.window = Infinity;
    this.refusals = 0;
  }

  private space(now: number): void {
    const idle = now - this.sentAt;
    if (this.sinceWait > 0) this.steps += (Math.min(idle, LONGEST_GAP) / SHORTEST_GAP) ** FAIRNESS;
    if (this.sinceWait > 0 && idle >= PATIENCE) this.window = Infinity;
    const gap = 1 / (this.rate * this.gain);
    // Timers fire late, so a little lost time may be made up.
    this.nextAt = Math.max(this.nextAt, now - Math.max(gap, 4)) + gap;
    if (this.sinceWait++ > 0) return;
    // A probe gets the time to be refused before more is sent.
    const { from, until, roundTrip } = this.wait;
    const answeredIn = this.refusals > 1 ? Math.min(1.5 * roundTrip, until - from) : 0;
    this.probeAt = now;
    this.nextAt = now + Math.max(gap, answeredIn);
  }

  private begin(now: number): void {
    this.wasLimited = true;
    this.background.beginTrials(now);
    // The first estimate is rough, so it is tested sooner.
    this.stepsToDouble = STEPS / 2;
    this.refusals = 1;
  }

  private probeRefused(): void {
    // A longer run is a quota that is spent, and no sample of chance.
    if (++this.refusals < RUN) this.background.probeRefused();
  }

  /** Begins a new estimate, mostly from what followed the last probe. False if it is undone. */
  private cut(now: number, isBulk: boolean): boolean {
    const recent = this.sinceWait - 1;
    this.accepted = Math.max(this.accepted - recent, 0);
    this.forget(this.probeAt, Math.min(this.accepted / 2, HISTORY));
    this.accepted += recent;
    this.window = Infinity;
    // A quota that took long to use up will again, and must not be met at full speed.
    this.stepsToDouble = Math.max(this.steps, STEPS);
    this.steps = 0;
    const earlier = this.background.judgeCut(now, isBulk);
    this.refusals = earlier === undefined ? 1 : 0;
    if (earlier === undefined) return true;
    this.rate = earlier;
    this.since = now - this.accepted / earlier;
    this.nextAt = now;
    return false;
  }

  /** Waits two gaps longer for each probe that is refused. */
  private waitForProbe(now: number, roundTrip: number, longest: number, draw: number): void {
    const gap = Math.max(
      (now - this.since) / this.accepted,
      this.refusals > 1 ? SHORTEST_GAP / 3 : 0,
    );
    this.nextAt = now + Math.min(gap * this.refusals * (1.5 + draw), LONGEST_GAP, longest);
    this.wait = { from: now, until: this.nextAt, roundTrip };
    this.sinceWait = 0;
  }

  /** Scales the count that ended at `end` down to `keep` attempts, at the same rate. */
  private forget(end: number, keep: number): void {
    this.since = this.accepted ? end - ((end - this.since) * keep) / this.accepted : end;
    this.accepted = keep;
  }
}
