import type { Background } from './background.ts';
import { LONGEST_GAP, PATIENCE, RUN, SAMPLE, SHORTEST_GAP } from './constants.ts';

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

/** The fewest attempts each millisecond. Below it there are too few answers to learn from. */
const LEAST_RATE = 1.5 / LONGEST_GAP;

/** What is known of an attempt that was timed. */
export interface Sent {
  at: number;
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
  private readonly background: Background;
  /** Attempts each millisecond. */
  private rate = Infinity;
  private window = Infinity;
  private steps = 0;
  /** What the latest attempt added to `steps`. A refusal takes it back, so only successes count. */
  private step = 0;
  /** When the first of the waits that the refusals asked for runs out. */
  private hintEnd = 0;
  /** Attempts not refused since `since`. Those in flight count, as refusals come back sooner. */
  private accepted = 0;
  private since: number;
  private sentAt = 0;
  private nextAt = 0;
  /** The wait after the latest refusal. */
  private wait = { until: 0, roundTrip: 0 };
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
    return CUT + (this.steps / STEPS) ** CURVE;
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

  sent(now: number, count: number, inFlight: number, late: number): void {
    this.accepted += count;
    this.background.sent(count, inFlight, this.isLimited);
    if (this.isLimited) this.space(now, late);
    else if (this.accepted > SAMPLE / 2 + 2 * inFlight && now - this.since > LONGEST_GAP) {
      this.forget(now, this.accepted / 2);
    }
    this.sentAt = now;
  }

  /** Whether the refusal was taken as a sign of a limit. `after` is the wait it asked for, or 0. */
  refused(now: number, sent: Sent, after: number, draw: number, isBulk: boolean): boolean {
    this.steps = Math.max(this.steps - this.step, 0);
    if (this.background.excuses(sent.at, this.isLimited, isBulk)) return false;
    this.accepted = Math.max(this.accepted - 1, 1);
    this.hintEnd = Math.min(this.isLimited ? this.hintEnd : Infinity, now + after);
    // Attempts that were sent before the wait only correct the count.
    if (!this.isLimited || (this.sinceWait > 0 && sent.at >= this.wait.until)) {
      if (!this.isLimited) this.begin(now, isBulk);
      else if (sent.at <= this.probeAt + this.wait.roundTrip / 2)
        this.background.probeRefused(++this.refusals);
      else if (!this.cut(now, isBulk)) return false;
      if (this.refusals === 1) this.window = Math.max(sent.beside, 1);
      // Steady traffic probes well within a wait, to see whether it is meant for every call.
      this.waitForProbe(now, now - sent.at, (after || Infinity) / (isBulk ? 1 : RUN), draw);
    }
    this.rate = Math.max(this.accepted / Math.max(this.wait.until - this.since, 1), LEAST_RATE);
    this.steps = 0;
    return true;
  }

  /** Takes back an attempt whose refusal says nothing about the limit. */
  discount(inFlight: number): void {
    this.steps = Math.max(this.steps - this.step, 0);
    this.accepted = Math.max(this.accepted - 1, 1);
    this.background.sent(-1, inFlight, this.isLimited);
  }

  /** A success `margin` before every wait has run out shows that they concern one tenant only. */
  succeeded(sentAt: number, margin: number): void {
    if (!this.isLimited || sentAt < this.wait.until || sentAt > this.hintEnd - margin) return;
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

  private space(now: number, late: number): void {
    const idle = now - this.sentAt;
    const gap = 1 / (this.rate * this.gain);
    this.step = (Math.min(Math.max(idle, gap), LONGEST_GAP) / SHORTEST_GAP) ** FAIRNESS;
    if (this.sinceWait > 0) this.steps += this.step;
    if (this.sinceWait > 0 && idle >= PATIENCE) this.window = Infinity;
    // Timers fire late, so a little lost time may be made up.
    this.nextAt = Math.max(this.nextAt, now - Math.max(gap, late + 2)) + gap;
    if (this.sinceWait++ > 0) return;
    this.probeAt = now;
    this.nextAt = now + gap;
  }

  private begin(now: number, isBulk: boolean): void {
    const rate = Math.max(this.accepted, RUN) / Math.max(now - this.since, RUN * SHORTEST_GAP);
    this.background.beginTrials(now, rate, isBulk);
    this.refusals = 1;
  }

  /** Begins a new estimate, mostly from what followed the last probe. False if it is undone. */
  private cut(now: number, isBulk: boolean): boolean {
    const recent = this.sinceWait - 1;
    this.accepted = Math.max(this.accepted - recent, 0);
    this.forget(this.probeAt, this.accepted / RUN);
    this.accepted += recent;
    this.window = Infinity;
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
      this.refusals > 1 ? SHORTEST_GAP / RUN : 0,
    );
    this.nextAt = now + Math.min(gap * this.refusals * (1.5 + draw), LONGEST_GAP, longest);
    this.wait = { until: this.nextAt, roundTrip };
    this.sinceWait = 0;
  }

  /** Scales the count that ended at `end` down to `keep` attempts, at the same rate. */
  private forget(end: number, keep: number): void {
    this.since = this.accepted ? end - ((end - this.since) * keep) / this.accepted : end;
    this.accepted = keep;
  }
}
