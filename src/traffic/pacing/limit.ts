import { Accepted } from './accepted.ts';
import type { Attempt } from './attempt.ts';
import { Chance, type Kind } from './chance.ts';
import { FEW, LONGEST_GAP, PATIENCE, RUN, SAMPLE, SECOND, SHORTEST_GAP } from './constants.ts';

/** After a run of refusals, send at this part of what was accepted, so that the server has slack. */
const CUT = 0.95;

/** The limits double in so many milliseconds. Fewer find room sooner, and are refused more often. */
const DOUBLING = 7000;

/** How things stand around the limit. */
export interface Load {
  readonly inFlight: number;
  readonly isBulk: boolean;
  /** First attempts are waiting, so a refusal can be tested by sending some at once. */
  readonly canTest: boolean;
  /** Timeouts have shown that too much is being sent. */
  readonly isOverloaded: boolean;
  /** Some calls are told to wait while others get through, as when one tenant has no quota. */
  readonly hasOwnWaits: boolean;
}

/**
 * Finds the limit behind refusals. It may be on the rate or on attempts in flight, so a run of them
 * cuts both to what was being accepted. After a wait and a probe, both grow until the next run.
 */
export class Limit {
  /** The waits since the latest cut: one, and one more for each probe that was refused. */
  waits = 0;
  private readonly chance = new Chance();
  private accepted: Accepted;
  /** The kind of refusal that made the latest cut. */
  private kind: Kind | undefined;
  /** There was no limit before that cut. */
  private isFirst = true;
  /** Attempts each millisecond, and in flight, as that cut found them. */
  private rate = Infinity;
  private window = Infinity;
  /** The milliseconds of sending for which those have grown. */
  private grown = 0;
  /** The most that have been in flight with one that succeeded, since that cut. */
  private peak = 0;
  /** The number of the first attempt after the latest wait, which is infinite until it is sent. */
  private probe = 0;
  /** How long the latest success took, and the refusal that began the latest wait. */
  private took = 0;
  private roundTrip = 0;
  /** First attempts still to be sent at once to test a refusal, and the number of the last that was. */
  private readonly trial = { left: 0, last: 0 };
  private sentAt = 0;
  private nextAt = 0;
  private readonly load: Load;
  private readonly random: () => number;

  constructor(now: number, load: Load, random: () => number) {
    this.load = load;
    this.accepted = new Accepted(now);
    this.random = random;
  }

  get isLimited(): boolean {
    return this.rate < Infinity;
  }

  /** The next attempt is to show whether refusals go on. */
  get isTesting(): boolean {
    return this.probe === Infinity || this.trial.left > 0;
  }

  /** Attempts each millisecond, and in flight, that may be sent now. */
  get limits(): { rate: number; window: number } {
    // Flat near the limit that was found, and exponential beyond it, up to a millionfold.
    const gain = Math.min(CUT - 1 + Math.cosh((Math.acosh(2) * this.grown) / DOUBLING), 1e6);
    return { rate: this.rate * gain, window: Math.max(Math.round(this.window * gain), 1) };
  }

  /** Once 429s have shown a limit, those that cannot be tested are not put down to chance. */
  private get isMeasuring(): boolean {
    return this.kind !== 'throttled' || this.load.canTest;
  }

  readyAt(isRetry: boolean): number {
    if (!this.isLimited || (this.trial.left && !isRetry)) return 0;
    // What is in flight may be waiting for what is held, as when calls are nested.
    return this.load.inFlight >= this.limits.window ? this.sentAt + PATIENCE : this.nextAt;
  }

  /** A ramp has begun, and the quiet time before it says nothing about the limit. */
  restart(now: number, inFlight: number): void {
    if (this.isLimited) return;
    this.accepted = new Accepted(now);
    this.accepted.count = inFlight;
  }

  /** Counts attempts that have been sent, of which so many were first attempts. */
  count(now: number, attempts: number, firsts: number): void {
    const { accepted } = this;
    const { inFlight } = this.load;
    const isOld = accepted.count > SAMPLE + 2 * inFlight && now > accepted.since + 2 * LONGEST_GAP;
    if (isOld && !this.isLimited) {
      accepted.setMark(now);
      accepted.fade();
    }
    accepted.count += attempts;
    if (this.isMeasuring) this.chance.sent(firsts, inFlight);
    this.sentAt = now;
  }

  /** Sets the time of the attempt after this one, whose timer was `late` milliseconds overdue. */
  space(now: number, { number, beside }: Attempt, late: number): void {
    if (!this.isLimited) return;
    const { accepted, trial } = this;
    const gap = 1 / this.limits.rate;
    const idle = now - this.sentAt;
    if (this.probe === Infinity) {
      this.probe = number;
      accepted.setMark(now);
      // The next waits until this one's refusal would have come.
      this.nextAt = now + Math.max(gap, Math.min(2 * this.roundTrip, SECOND));
      return;
    }
    if (trial.left) {
      trial.left--;
      trial.last = number;
    }
    this.grown += Math.min(idle, SECOND);
    // Time with nothing to send is not the limit's doing.
    if (!beside && idle > SECOND + RUN * gap + this.took) accepted.skip(idle - this.took);
    if (idle >= PATIENCE) this.window = Infinity;
    // Timers fire late, so a little lost time may be made up.
    this.nextAt = Math.max(this.nextAt, now - Math.max(gap, late + 2)) + gap;
  }

  /** True if the success has ended an outage: a long run of refusals other than 429s. */
  succeeded(now: number, { number, beside, at }: Attempt): boolean {
    this.took = now - at;
    if (number < this.probe) return false;
    this.peak = Math.max(this.peak, beside + 1);
    // A first limit that rests on so few is a guess, which each success soon raises.
    if (this.isLimited && this.isFirst && this.accepted.mark.count < FEW) {
      this.grown += SECOND;
      this.nextAt = Math.min(this.nextAt, this.sentAt + 1 / this.limits.rate);
    }
    if (this.kind !== 'failing' || this.waits < RUN) return false;
    this.lift();
    this.restart(now, 0);
    return true;
  }

  /** Learns from a refusal. One that is not `isEvidence` may say more about its call than the limit. */
  refused(now: number, attempt: Attempt, isEvidence: boolean): void {
    const { accepted, probe } = this;
    accepted.count--;
    if (attempt.number < probe) {
      // It was sent before the wait, and only corrects the count.
      attempt.isExcess = true;
      accepted.mark.count--;
      if (probe === Infinity) this.estimate();
    } else if (attempt.number === probe && isEvidence) {
      attempt.isExcess = true;
      this.wait(now, attempt);
    } else {
      const shortest = isEvidence ? this.shortestRun(attempt) : Infinity;
      const missing = this.chance.refused(attempt, shortest, this.load.inFlight);
      if (this.isMeasuring) this.chance.blame(attempt);
      if (missing <= 0) this.cut(now, attempt);
      else if (this.isLimited) this.test(now, attempt, missing);
    }
  }

  /** Nothing is waiting, so limits that have doubled are lifted. */
  relax(): void {
    if (this.isLimited && this.grown > DOUBLING) this.lift();
  }

  /** The fewest refusals that make a run, however rare chance has been. */
  private shortestRun({ health, number }: Attempt): number {
    // A 503 seldom means a limit.
    if (health === 'failing' && this.kind !== health) return this.load.isOverloaded ? RUN : 2 * FEW;
    // A limit that has held for a while is due to refuse. Sooner than that, it may have been a mistake.
    const { count, mark } = this.accepted;
    if (this.isLimited) return count - mark.count >= FEW && this.grown >= SECOND ? 1 : RUN;
    if (this.load.hasOwnWaits) return FEW + RUN;
    // At the very start, chance is yet to be measured.
    return Math.max(FEW - number / 3, 2);
  }

  /** A refusal that is no run gives its turn to the next attempt, and enough for a run go at once. */
  private test(now: number, { failures, health, number, at }: Attempt, missing: number): void {
    const { trial } = this;
    const { rate } = this.limits;
    this.nextAt -= 1 / rate;
    const isTested = trial.left > 0 || number <= trial.last;
    if (failures || health !== this.kind || isTested || !this.load.canTest) return;
    // A limit may have made room for one or two while the refusal came back.
    trial.left = missing + Math.min(Math.round((now - at) * rate), 2);
    // If this is chance, so may the limit have been.
    this.grown += SECOND;
  }

  private cut(now: number, attempt: Attempt): void {
    let refusedAt = Infinity;
    for (const each of this.chance.takeRun(now, attempt)) {
      each.isExcess = true;
      refusedAt = Math.min(refusedAt, each.beside);
    }
    this.isFirst = !this.isLimited;
    if (this.isLimited) this.accepted.fade();
    // Few may have been in flight only because a server's wait held the rest.
    this.window = Math.max(refusedAt, this.peak / 2, 1);
    this.kind = attempt.health as Kind;
    this.waits = this.peak = 0;
    this.wait(now, attempt);
  }

  /**
   * Waits one or two gaps, and as many more for each probe that has been refused. Outside bulk each
   * caller feels that wait, so it is a little shorter.
   */
  private wait(now: number, attempt: Attempt): void {
    const gap = Math.max(this.accepted.gap(now), this.waits ? SHORTEST_GAP : 0);
    this.nextAt =
      now +
      Math.min(gap * ++this.waits, LONGEST_GAP) * ((this.load.isBulk ? 1 : 0.5) + this.random());
    this.roundTrip = now - attempt.at;
    this.probe = Infinity;
    this.grown = this.trial.left = 0;
    this.estimate();
  }

  /** Much slower than probes and replies, and there would be too few answers to learn from. */
  private estimate(): void {
    this.rate = 1 / Math.min(this.accepted.gap(this.nextAt), Math.max(LONGEST_GAP, 2 * this.took));
  }

  private lift(): void {
    this.rate = this.window = Infinity;
    this.waits = this.trial.left = this.probe = 0;
  }
}
