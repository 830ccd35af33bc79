import { Accepted } from './accepted.ts';
import type { Attempt } from './attempt.ts';
import { Chance, type Kind } from './chance.ts';
import {
  FEW,
  LONG_PATIENCE,
  LONGEST_GAP,
  PATIENCE,
  RUN,
  SAMPLE,
  SECOND,
  SHORTEST_GAP,
} from './constants.ts';
import { DOUBLING, Level } from './level.ts';

/** How things stand around the limit. */
export interface Load {
  readonly inFlight: number;
  readonly isBulk: boolean;
  /** First attempts are waiting, so a refusal can be tested by sending some at once. */
  readonly canTest: boolean;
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
  level: Level;
  /** What to go back to if the latest cut was for an outage, and whether it already looks so. */
  private undo: { level: Level; at: number; isLikely: boolean } | undefined;
  private readonly chance = new Chance();
  /** The number of the first attempt after the latest wait, which is infinite until it is sent. */
  private probe = 0;
  /** How long the latest success took, and the refusal that began the latest wait. */
  private took = 0;
  private roundTrip = 0;
  /** First attempts still to be sent at once to test a refusal, and the number of the last that was. */
  private readonly trial = { left: 0, last: 0 };
  /** The number of the latest refusal that was no run. */
  private stray = 0;
  /** When an outage last lifted the limit. */
  private outageAt = -Infinity;
  private sentAt = 0;
  private nextAt = 0;
  private readonly load: Load;
  private readonly random: () => number;

  constructor(now: number, load: Load, random: () => number) {
    this.load = load;
    this.level = new Level(now);
    this.random = random;
  }

  get isLimited(): boolean {
    return this.level.isLimited;
  }

  /** The next attempt is to show whether refusals go on. */
  get isTesting(): boolean {
    return this.probe === Infinity || this.trial.left > 0;
  }

  /** Once 429s have shown a limit, those that cannot be tested are not put down to chance. */
  private get isMeasuring(): boolean {
    return this.level.kind !== 'throttled' || this.load.canTest;
  }

  readyAt(isRetry: boolean): number {
    if (!this.isLimited || (this.trial.left && !isRetry)) return 0;
    if (this.load.inFlight < this.level.limits.window) return this.nextAt;
    // What is in flight may hang, or be waiting for what is held, as when calls are nested.
    const overdue = Math.min(RUN * (this.took || Infinity) + SHORTEST_GAP, PATIENCE);
    return Math.max(this.nextAt, this.sentAt + overdue);
  }

  /** A ramp has begun, and the quiet time before it says nothing about the limit. */
  restart(now: number, inFlight: number): void {
    if (this.isLimited) return;
    this.level.accepted = new Accepted(now);
    this.level.accepted.count = inFlight;
  }

  /** Counts attempts that have been sent, of which so many were first attempts. */
  count(now: number, attempts: number, firsts: number): void {
    const { accepted } = this.level;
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
    const { level, trial } = this;
    if (!level.isLimited) return;
    const gap = 1 / level.limits.rate;
    const idle = now - this.sentAt;
    if (this.probe === Infinity) {
      this.probe = number;
      level.accepted.setMark(now);
      // The next waits until this one's refusal would have come.
      this.nextAt = now + Math.max(gap, Math.min(2 * this.roundTrip, SECOND));
      return;
    }
    if (this.undoCut(now)) return;
    if (trial.left) {
      trial.left--;
      trial.last = number;
    }
    level.grown += Math.min(idle, SECOND);
    // Time with nothing to send is not the limit's doing.
    if (!beside && idle > SECOND + RUN * gap + this.took) level.accepted.skip(idle - this.took);
    if (idle >= PATIENCE) level.window = Infinity;
    else if (beside >= level.limits.window && idle > RUN * this.took) level.window++;
    // Timers fire late, so a little lost time may be made up.
    this.nextAt = Math.max(this.nextAt, now - Math.max(gap, late + 2)) + gap;
  }

  /** True if the success has ended an outage: a long run of refusals other than 429s. */
  succeeded(now: number, { number, beside, at }: Attempt): boolean {
    const { level } = this;
    this.took = now - at;
    if (number < this.probe) return false;
    level.peak = Math.max(level.peak, beside + 1);
    // A first limit that rests on so few is a guess, which each success soon raises.
    if (level.isLimited && level.isFirst && level.accepted.mark.count < FEW) {
      level.grown += SECOND;
      this.nextAt = Math.min(this.nextAt, this.sentAt + 1 / level.limits.rate);
    }
    if (level.kind !== 'failing' || this.waits < RUN) return false;
    // What comes again so soon may be a limit with long windows.
    if (this.undoCut(now) || now < this.outageAt + LONG_PATIENCE) return false;
    this.outageAt = now;
    this.lift();
    this.restart(now, 0);
    return true;
  }

  /** Learns from a refusal. One that is not `isEvidence` may say more about its call than the limit. */
  refused(now: number, attempt: Attempt, isEvidence: boolean): void {
    const { probe } = this;
    const { accepted } = this.level;
    accepted.count--;
    // Up to the probe, refusals count against the level that was cut.
    const blamed = (attempt.number <= probe && this.undo?.level) || this.level;
    if (attempt.health === 'failing') blamed.failed++;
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
    if (this.isLimited && this.level.grown > DOUBLING) this.lift();
  }

  /** The fewest refusals that make a run, however rare chance has been. */
  private shortestRun({ health, number }: Attempt): number {
    const { level } = this;
    // A 503 seldom means a limit.
    if (health === 'failing' && level.kind !== health) return 2 * FEW;
    // A limit that has held for a while is due to refuse. Sooner than that, it may have been a mistake.
    if (level.isLimited) return level.acceptedSinceCut >= FEW && level.grown >= SECOND ? 1 : RUN;
    if (this.load.hasOwnWaits) return FEW + RUN;
    // At the very start, chance is yet to be measured.
    return Math.max(FEW - number / 3, 2);
  }

  /** A refusal that is no run gives its turn to the next attempt, and enough for a run go at once. */
  private test(now: number, { failures, health, number, at }: Attempt, missing: number): void {
    const { level, trial } = this;
    const { rate } = level.limits;
    // Several 503s in a row may be a short outage, which is not to be hurried through.
    if (health === level.kind || number > this.stray + 1) this.nextAt -= 1 / rate;
    this.stray = number;
    const isTested = trial.left > 0 || number <= trial.last;
    if (failures || health !== level.kind || isTested || !this.load.canTest) return;
    // A limit may have made room for one or two while the refusal came back.
    trial.left = missing + Math.min(Math.round((now - at) * rate), 2);
    // If this is chance, so may the limit have been.
    level.grown += SECOND;
  }

  private cut(now: number, attempt: Attempt): void {
    const { level } = this;
    let inFlight = Infinity;
    for (const each of this.chance.takeRun(now, attempt)) {
      each.isExcess = true;
      inFlight = Math.min(inFlight, each.beside);
    }
    // A limit that has held does not refuse below itself.
    const isLikely =
      level.isLimited && level.acceptedSinceCut >= FEW && attempt.beside < level.window;
    this.undo = attempt.health === 'failing' ? { level, at: now, isLikely } : undefined;
    this.level = level.next(attempt.health as Kind, inFlight);
    this.waits = 0;
    this.wait(now, attempt);
  }

  /**
   * Goes back to the level before a run of 503s that went on though less was sent. Otherwise a
   * dependency that is up and down in turn would have the limit cut to nothing.
   */
  private undoCut(now: number): boolean {
    const { undo, waits } = this;
    // After a long outage with no limit known, it is better to ramp up again.
    if (!undo || !(waits > 1 || undo.isLikely) || (waits >= FEW && !undo.level.isLimited))
      return false;
    this.undo = undefined;
    if (!undo.level.isWorthKeeping) return false;
    this.level = undo.level;
    this.level.failed = this.level.peak = 0;
    this.level.accepted.skip(now - undo.at);
    this.level.accepted.setMark(now);
    this.waits = 0;
    this.nextAt = now;
    if (!this.isLimited) this.lift();
    return true;
  }

  /**
   * Waits one or two gaps, and as many more for each probe that has been refused. Outside bulk each
   * caller feels that wait, so it is a little shorter.
   */
  private wait(now: number, attempt: Attempt): void {
    const gap = Math.max(this.level.accepted.gap(now), this.waits ? SHORTEST_GAP : 0);
    const gaps = (this.load.isBulk ? 1 : 0.5) + this.random();
    this.nextAt = now + Math.min(gap * ++this.waits, LONGEST_GAP) * gaps;
    this.roundTrip = now - attempt.at;
    this.probe = Infinity;
    this.level.grown = this.trial.left = 0;
    this.estimate();
  }

  /** Much slower than probes and replies, and there would be too few answers to learn from. */
  private estimate(): void {
    const { level } = this;
    const gap = Math.min(level.accepted.gap(this.nextAt), Math.max(LONGEST_GAP, 2 * this.took));
    level.rate = Math.max(1 / gap, this.waits > 1 ? 0 : level.leastRate);
  }

  private lift(): void {
    this.level.rate = this.level.window = Infinity;
    this.waits = this.trial.left = this.probe = 0;
    this.undo = undefined;
  }
}
