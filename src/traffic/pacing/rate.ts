import { Accepted } from './accepted.ts';
import { Chance, type Sent } from './chance.ts';
import { LONGEST_GAP, PATIENCE, RUN, SAMPLE, SECOND, SHORTEST_GAP } from './constants.ts';

/** After a refusal, send at this part of what was being accepted, so that the server has slack. */
const CUT = 0.95;

/** The limits double in so many milliseconds. Fewer find room sooner, and are refused more often. */
const DOUBLING = 5000;

/** A refusal, and what the pace knows around it. */
export interface Refused {
  readonly sent: Sent;
  /** The wait that it asked for, or 0. */
  readonly after: number;
  readonly inFlight: number;
  readonly isBulk: boolean;
  /** A random number from 0 to 1. */
  readonly draw: number;
}

/**
 * Finds the limit behind one kind of refusal. It may be on the rate or on attempts in flight, so
 * both are kept to what was being accepted, and both grow until the next refusal.
 */
export class Rate {
  /** Probes refused in a row, with the refusal that began them. */
  refusals = 0;
  readonly chance: Chance;
  /** Its refusals are not 429s, so a long run of them is an outage and no quota. */
  private readonly isFailing: boolean;
  /** Attempts each millisecond, and in flight, as they were found. */
  private rate = Infinity;
  private window = Infinity;
  /** The milliseconds of sending for which those have grown. */
  private grown = 0;
  private readonly accepted: Accepted;
  private hasSucceeded = false;
  private recoveredAt = -Infinity;
  private sentAt = 0;
  private nextAt = 0;
  /** The wait after the latest refusal, and when the shortest one that the server asked for ends. */
  private wait = { until: 0, roundTrip: 0 };
  private hintEnd = 0;
  /** When the first attempt after that wait was sent, and how many since have not been refused. */
  private probe: { at: number; accepted: number } | undefined;
  /** First attempts still to be sent at once, to see whether a lone refusal was chance. */
  private readonly trial = { left: 0, endedAt: -Infinity };

  constructor(now: number, kind: 'throttled' | 'failing') {
    this.chance = new Chance(kind);
    this.isFailing = kind === 'failing';
    this.accepted = new Accepted(now);
  }

  get isLimited(): boolean {
    return this.rate < Infinity;
  }

  /** The next attempt is to show whether refusals go on. */
  get isTesting(): boolean {
    return this.isLimited && (!this.probe || this.trial.left > 0);
  }

  /** Attempts each millisecond, and in flight, that may be sent now. */
  get limits(): { rate: number; window: number } {
    const { gain } = this;
    return { rate: this.rate * gain, window: Math.max(Math.round(this.window * gain), 1) };
  }

  /** Flat near the limit that was found, and exponential beyond it, up to a millionfold. */
  private get gain(): number {
    return Math.min(CUT - 1 + Math.cosh((Math.acosh(2) * this.grown) / DOUBLING), 1e6);
  }

  readyAt(inFlight: number, isRetry: boolean): number {
    if (!this.isLimited || (this.trial.left && !isRetry)) return 0;
    // What is in flight may be waiting for what is held, as when calls are nested.
    return inFlight >= this.limits.window ? this.sentAt + PATIENCE : this.nextAt;
  }

  /** A burst has begun, and the quiet time before it says nothing about the limit. */
  restart(now: number, inFlight: number): void {
    if (!this.isLimited) this.accepted.restart(now, inFlight);
  }

  /** `late` is by how much the timer that let them go was overdue. */
  sent(now: number, count: number, isRetry: boolean, inFlight: number, late: number): void {
    const { accepted } = this;
    if (!isRetry) this.chance.sent(count);
    if (this.isLimited) this.space(now, isRetry, inFlight, late);
    else if (accepted.count > SAMPLE + 2 * inFlight && now - accepted.since > LONGEST_GAP) {
      accepted.setMark(now);
      accepted.fade(now, 1 / 2);
    }
    accepted.count += count;
    this.sentAt = now;
  }

  /** Whether the refusal was taken as a sign of a limit. */
  refused(now: number, refusal: Refused): boolean {
    const { sent, after } = refusal;
    const { probe, wait, isLimited } = this;
    // Attempts that were sent before the wait only correct the count.
    const isStale = isLimited && (!probe || sent.at < wait.until);
    const isProbe =
      isLimited && !!probe && (probe.accepted <= 1 || sent.at <= probe.at + wait.roundTrip / 2);
    if (!isStale && !isProbe && !this.cut(now, refusal)) return false;
    this.accepted.takeBack(1);
    this.hintEnd = Math.min(this.hintEnd, now + after);
    if (!isStale) this.waitForProbe(now, refusal);
    const { count, since } = this.accepted;
    // Below two in the longest gap there are too few answers to learn from.
    this.rate = Math.max(count / Math.max(this.wait.until - since, 1), 2 / LONGEST_GAP);
    this.grown = 0;
    return true;
  }

  /** Takes back an attempt whose refusal says nothing about the limit, and gives its turn to the next. */
  discount(): void {
    if (!this.isLimited) return;
    this.accepted.takeBack(1);
    if (this.probe) this.probe.accepted--;
    this.nextAt -= 1 / this.limits.rate;
  }

  /** True if the success has ended an outage. */
  succeeded(sentAt: number, isBulk: boolean): boolean {
    this.chance.succeeded();
    const isFirst = !this.hasSucceeded;
    this.hasSucceeded = true;
    if (!this.isLimited || sentAt < this.wait.until) return false;
    // If it keeps happening with only a few places, it is other processes that hold them.
    const isContested = this.window <= RUN && sentAt < this.recoveredAt + 4 * PATIENCE;
    const wasOutage = this.isFailing && (this.refusals > RUN || isFirst) && !isContested;
    if (wasOutage) this.recoveredAt = sentAt;
    // A success well before every wait has run out shows that they concern one tenant only. But
    // some servers ask for up to a minute whatever is left, and bulk has the time to find that out.
    const wasTenant = sentAt <= this.hintEnd - (isBulk ? 2 * PATIENCE : SECOND);
    if (wasTenant) this.chance.suspect('tenant');
    if (wasTenant || wasOutage) this.lift();
    return wasOutage;
  }

  /** Nothing is waiting, so limits that have more than doubled are lifted. */
  relax(): void {
    if (this.isLimited && this.grown > DOUBLING + SECOND) this.lift();
  }

  private lift(): void {
    this.rate = this.window = Infinity;
    this.refusals = this.trial.left = 0;
  }

  private space(now: number, isRetry: boolean, inFlight: number, late: number): void {
    const { trial, accepted } = this;
    const gap = 1 / (this.rate * this.gain);
    const idle = now - this.sentAt;
    if (trial.left && !isRetry) {
      trial.left--;
      trial.endedAt = now;
    }
    if (this.probe) {
      this.probe.accepted++;
      this.grown += Math.min(idle, LONGEST_GAP);
      // Time with nothing to send is not the limit's doing, nor is the slow part of a long climb.
      if (inFlight === 1 && idle > SECOND + RUN * gap) accepted.skip(idle);
      const isClimbing = this.isFailing && this.grown > DOUBLING;
      if (isClimbing && now > accepted.markedAt + SECOND) accepted.fade(now, 1 / RUN);
      if (idle >= PATIENCE) this.window = Infinity;
      // Timers fire late, so a little lost time may be made up.
      this.nextAt = Math.max(this.nextAt, now - Math.max(gap, late + 2)) + gap;
    } else {
      this.probe = { at: now, accepted: 1 };
      accepted.setMark(now);
      this.nextAt = now + gap;
    }
  }

  /** Begins a new estimate, mostly from what followed the last probe, unless chance explains it. */
  private cut(now: number, { sent, inFlight, isBulk }: Refused): boolean {
    const { chance, trial, isLimited } = this;
    const run = chance.refused(now, sent, inFlight, isLimited ? this.wait.until : undefined);
    if (!run) {
      if (!isLimited || trial.left || sent.at <= trial.endedAt) return false;
      trial.left = chance.trialSize;
      // If this is chance, so may the limit have been. If it is not, the next cut takes this back.
      if (isBulk) return false;
      this.grown += SECOND;
      chance.suspect('trial');
      return false;
    }
    if (isLimited) {
      // Steady traffic has more to lose by a mistaken limit, and doubts it sooner.
      chance.suspect(this.gain < (isBulk ? 1 : 1.5) ? 'early' : 'cut');
      this.accepted.fade(now, 1 / RUN);
    }
    this.accepted.takeBack(run.length - 1);
    this.window = Math.max(Math.min(...run.map(({ beside }) => beside)), 1);
    this.hintEnd = Infinity;
    this.refusals = trial.left = 0;
    return true;
  }

  /** Waits about one gap longer for each probe that is refused, but not past the server's word. */
  private waitForProbe(now: number, { sent, after, isBulk, draw }: Refused): void {
    const gap = Math.max(this.accepted.gap(now), this.refusals ? SHORTEST_GAP : 0);
    // Steady traffic probes well within a wait, to see whether it is meant for every call.
    const asked = now < this.hintEnd ? Math.min(after, isBulk ? Infinity : SECOND) : Infinity;
    const longest = Math.min(asked, this.isFailing ? LONGEST_GAP / 2 : LONGEST_GAP);
    this.nextAt = now + Math.min(gap * ++this.refusals * (1 + draw), longest);
    this.wait = { until: this.nextAt, roundTrip: now - sent.at };
    this.probe = undefined;
  }
}
