import type { Sample } from '../../retry/limiter.ts';
import { Allowance } from './allowance.ts';
import { Background } from './background.ts';
import { PATIENCE, RUN, SECOND, SHORTEST_GAP } from './constants.ts';
import { Pause } from './pause.ts';
import { Rate, type Sent } from './rate.ts';
import { RetryBudget } from './retry-budget.ts';
import { Window } from './window.ts';

/** One attempt, as it was when sent. */
export interface Attempt extends Sent {
  /** Its place among all that were sent, from 1. */
  readonly number: number;
  /** Failures that its call had had. */
  readonly failures: number;
  hasStarted: boolean;
}

/** Where an attempt comes from: a call that has just asked, a job, or the queue. */
export type Source = 'call' | 'job' | 'queue';

/** The pacing algorithm: from how attempts went, says when the next may go. */
export class Pace {
  inFlight = 0;
  /** Those of them that hold a permit but have not begun, as `rateLimit` holds them. */
  unstarted = 0;
  /** By how many milliseconds the pacer's timer is overdue. */
  late = 0;
  /** A burst or a job is draining, so this client can choose how much it sends. */
  isBulk = false;
  private sent = 0;
  private sentAt: number;
  /** The number of the last attempt that a ramp let go. */
  private rampEnd = 0;
  /** Attempts in a row by calls that had failed twice already. */
  private repeats = 0;
  private retries = 0;
  private retriedAt = -Infinity;
  private readonly window = new Window();
  /** Each kind of refusal has a limit of its own, so that stray 503s do not blur a rate limit. */
  private readonly throttled: Rate;
  private readonly failing: Rate;
  private readonly pause = new Pause();
  private readonly allowance = new Allowance();
  private readonly budget = new RetryBudget();
  private readonly random: () => number;

  constructor(now: number, random: () => number) {
    this.sentAt = now;
    this.throttled = new Rate(now, new Background(false));
    this.failing = new Rate(now, new Background(true));
    this.random = random;
  }

  /** The dependency has shown that this client sends too much. */
  get isSlowed(): boolean {
    return this.window.isCut || this.throttled.isLimited || this.failing.isLimited;
  }

  /** The next attempt is to show whether refusals go on, which a call that keeps failing cannot. */
  get wantsEvidence(): boolean {
    return (
      (this.isBulk && this.repeats > 0) || this.throttled.refusals > 1 || this.failing.refusals > 1
    );
  }

  /** How many attempts may be in flight without being timed or asking here. */
  calmLimit(now: number): number {
    const isCalm =
      !this.window.isLimiting &&
      this.throttled.isCalm &&
      this.failing.isCalm &&
      this.budget.isFull &&
      !this.allowance.isKnown &&
      now >= this.pause.until;
    return isCalm ? this.window.size : 0;
  }

  /** When the server's own word lets calls go again, and since when it has held them. */
  serverWait(now: number): { since: number; until: number } {
    if (now < this.pause.until) return this.pause;
    const { allowance } = this;
    return { since: allowance.readAt, until: allowance.spentUntil(this.sent) };
  }

  /** When a retry may go, if `readyAt` agrees. In bulk, retries only take first attempts' turns. */
  retryAt(): number {
    return this.isBulk ? 0 : this.budget.readyAt(this.retries, this.sentAt, this.retriedAt);
  }

  /** When the next attempt may go. Any answer can make that sooner. */
  readyAt(now: number, isRetry: boolean, source: Source): number {
    const { inFlight, window } = this;
    const at = Math.max(
      this.pause.readyAt(now, this.sentAt),
      this.allowance.readyAt(now, this.sent, inFlight),
      this.throttled.readyAt(inFlight),
      this.failing.readyAt(inFlight),
    );
    if (at > now) return at;
    // Retries are no burst: their own budget limits them.
    if (isRetry && !window.isLimiting) return now;
    const counted = window.isLimiting ? inFlight : inFlight - this.retries;
    const { isRamping } = window;
    // What has not been sent cannot have met silence.
    if (isRamping && this.unstarted && counted >= Math.floor(window.size))
      return now + SHORTEST_GAP;
    const roomAt = window.readyAt(now, counted, source !== 'call');
    // Steady traffic that was held ramps up too, but it is not bulk: more keeps arriving.
    const isBurst = source === 'call' && window.isRamping && !isRamping;
    if (!this.isBulk && (isBurst || (source === 'job' && window.isLimiting))) {
      this.isBulk = true;
      this.throttled.restart(now, inFlight);
      this.failing.restart(now, inFlight);
    }
    return roomAt;
  }

  /** Counts attempts that were sent without asking. */
  count(now: number, attempts: number): void {
    this.sent += attempts;
    this.throttled.sent(now, attempts, this.inFlight, this.late);
    this.failing.sent(now, attempts, this.inFlight, this.late);
  }

  send(now: number, failures: number): Attempt {
    const beside = this.inFlight++;
    this.count(now, 1);
    this.sentAt = now;
    this.repeats = failures < 2 ? 0 : this.repeats + 1;
    if (this.window.isRamping) this.rampEnd = this.sent;
    if (failures) {
      this.retries++;
      this.retriedAt = now;
    }
    this.unstarted++;
    return { at: now, beside, number: this.sent, failures, hasStarted: false };
  }

  /** An attempt is timed from here, and not from when it was let go. */
  start(now: number, attempt: Attempt): void {
    if (attempt.hasStarted) return;
    attempt.hasStarted = true;
    attempt.at = now;
    this.unstarted--;
  }

  /**
   * Learns from an attempt that has ended, which is `undefined` if it was not timed. Says whether
   * its failure is to be free: not to use up one of its call's attempts.
   */
  end(now: number, attempt: Attempt | undefined, sample: Sample, queued: number): boolean {
    const { health, quota } = sample;
    const failures = attempt?.failures ?? 0;
    this.inFlight--;
    if (attempt && !attempt.hasStarted) this.unstarted--;
    if (failures) this.retries--;
    if (quota) this.allowance.read(now, attempt?.number ?? this.sent - this.inFlight, quota);
    if (health === 'well') this.succeeded(now, attempt?.at, failures, queued);
    if (health === 'well' || health === 'unknown') return false;
    const isOverload =
      health === 'timed-out' && this.window.timedOut(now, attempt?.at, this.inFlight);
    const isRefusal = health !== 'timed-out' && this.refused(now, attempt, sample);
    if (!isRefusal) this.budget.failed(now, failures, this.retries);
    const isBacklog = queued > 0 || this.isBulk;
    if (isBacklog && (isOverload || (isRefusal && health === 'throttled'))) return true;
    // These may be the call's own fault, and one that always fails must end.
    const isTrouble = isBacklog && (this.rateFor(health).isLimited || this.budget.isDown);
    return (isTrouble && failures < 2 * RUN) || (failures >= RUN && this.budget.takeSpare());
  }

  /** Another process was told to wait. */
  hear(now: number, wait: number): void {
    this.pause.begin(now, wait, false);
  }

  /** An attempt has succeeded with no first attempt waiting. */
  relax(attempt: Attempt | undefined, queued: number): void {
    this.window.relax(this.inFlight);
    if (queued) return;
    this.throttled.relax();
    this.failing.relax();
    const isBurstInFlight = this.inFlight > 0 && (attempt?.number ?? Infinity) <= this.rampEnd;
    this.isBulk &&= isBurstInFlight || this.throttled.isLimited || this.failing.isLimited;
  }

  private succeeded(
    now: number,
    sentAt: number | undefined,
    failures: number,
    queued: number,
  ): void {
    this.window.succeeded(now, sentAt, this.inFlight);
    this.budget.succeeded(failures, this.inFlight + queued);
    if (sentAt === undefined) return;
    this.pause.succeeded(now, sentAt);
    // Some servers ask for up to a minute whatever is left, and bulk has the time to find that out.
    this.throttled.succeeded(sentAt, this.isBulk ? 2 * PATIENCE : SECOND);
  }

  private rateFor(health: Sample['health']): Rate {
    return health === 'throttled' ? this.throttled : this.failing;
  }

  private refused(now: number, attempt: Attempt | undefined, { health, after }: Sample): boolean {
    if (health === 'failing' && !this.isBulk) return false;
    const rate = this.rateFor(health);
    const failures = attempt?.failures ?? 0;
    // A call that keeps failing says more about itself, unless a quota is spent or no other is left.
    const isEvidence =
      failures < (rate.isLimited && (this.isBulk || !after) ? 2 : 1) ||
      (health === 'throttled' && rate.refusals > 1) ||
      (this.isBulk && this.repeats > RUN && (health === 'throttled' || this.budget.hasSpares));
    const sent = attempt ?? { at: now, beside: this.inFlight };
    if (!isEvidence) rate.discount(this.inFlight);
    const isLimit = isEvidence && rate.refused(now, sent, after ?? 0, this.random(), this.isBulk);
    if (after && (isLimit || !failures)) this.pause.begin(now, after, rate.refusals >= RUN);
    return isLimit;
  }
}
