import type { Sample } from '../../retry/limiter.ts';
import { Allowance } from './allowance.ts';
import type { Sent } from './chance.ts';
import { PATIENCE, RUN, SECOND, SHORTEST_GAP } from './constants.ts';
import { Pause } from './pause.ts';
import { Rate } from './rate.ts';
import { RetryBudget } from './retry-budget.ts';
import { WarmUp } from './warm-up.ts';
import { Window } from './window.ts';

/** One attempt, as it was when sent. */
export interface Attempt extends Sent {
  /** Its place among all that were sent, from 1. */
  readonly number: number;
  /** Failures that its call had had, in all and beyond those that every call has. */
  readonly depth: number;
  readonly failures: number;
  /** It went for `WarmUp`. */
  readonly isUnheld: boolean;
  hasStarted: boolean;
}

/** Where an attempt comes from: a call that has just asked, a job, or the queue. */
export type Source = 'call' | 'job' | 'queue';

/** The calls that are waiting, and how many of them for a retry. */
export interface Backlog {
  readonly queued: number;
  readonly queuedRetries: number;
}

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
  private firstsSent = 0;
  private sentAt: number;
  /** The number of the last attempt that a ramp let go. */
  private rampEnd = 0;
  private retries = 0;
  private failuresInRow = 0;
  /** A retry has failed since the last first attempt was sent. */
  private hasRetryFailed = false;
  readonly warmUp: WarmUp = new WarmUp();
  /** When a call last got through after many failures. */
  private rescuedAt = -Infinity;
  private readonly window = new Window();
  /** Each kind of refusal has a limit of its own, so that stray 503s do not blur a rate limit. */
  private throttled: Rate;
  private failing: Rate;
  private readonly pause = new Pause();
  private readonly allowance = new Allowance();
  private budget = new RetryBudget();
  private readonly random: () => number;

  constructor(now: number, random: () => number) {
    this.sentAt = now;
    this.throttled = new Rate(now, 'throttled');
    this.failing = new Rate(now, 'failing');
    this.random = random;
  }

  /** The dependency has shown that this client sends too much. */
  get isSlowed(): boolean {
    return this.window.isCut || this.throttled.isLimited || this.failing.isLimited;
  }

  /** The attempts a second, and in flight, to which that has brought it. They may be infinite. */
  get limit(): { rate: number; concurrency: number } {
    const [a, b] = [this.throttled.limits, this.failing.limits];
    const window = this.window.isCut ? Math.max(Math.floor(this.window.size), 1) : Infinity;
    return {
      rate: SECOND * Math.min(a.rate, b.rate),
      concurrency: Math.min(a.window, b.window, window),
    };
  }

  /** The next attempt is to show how the dependency is, which a call that keeps failing cannot. */
  get wantsFirstAttempt(): boolean {
    const isTesting = this.throttled.isTesting || this.failing.isTesting;
    return isTesting || this.sentAt < this.pause.until || (this.isBulk && this.hasRetryFailed);
  }

  /** How many attempts may be in flight without being timed or asking here. */
  calmLimit(now: number): number {
    const isCalm =
      !this.window.isRamping &&
      !this.isSlowed &&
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
    return this.isBulk ? 0 : this.budget.readyAt(this.retries, this.sentAt);
  }

  /** When the next attempt may go. Any answer can make that sooner. */
  readyAt(now: number, isRetry: boolean, source: Source): number {
    const { inFlight, window } = this;
    const at = Math.max(
      this.pause.readyAt(now, this.sentAt, this.isBulk),
      this.allowance.readyAt(now, this.sent, inFlight),
      this.throttled.readyAt(inFlight, isRetry),
      this.failing.readyAt(inFlight, isRetry),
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

  /** Counts attempts that have been sent. */
  count(now: number, attempts: number, isRetry = false): void {
    this.sent += attempts;
    if (!isRetry) this.firstsSent += attempts;
    this.throttled.sent(now, attempts, isRetry, this.inFlight, this.late);
    this.failing.sent(now, attempts, isRetry, this.inFlight, this.late);
  }

  send(now: number, depth: number, isUnheld: boolean): Attempt {
    const failures = Math.max(depth - this.warmUp.failures, 0);
    if (isUnheld) this.warmUp.sent(depth);
    const beside = this.inFlight++;
    if (isUnheld) this.sent++;
    else this.count(now, 1, failures > 0);
    this.sentAt = now;
    if (this.window.isRamping) this.rampEnd = this.sent;
    if (depth) this.retries++;
    if (!failures) this.hasRetryFailed = false;
    this.unstarted++;
    const { sent: number, firstsSent: place } = this;
    return { at: now, beside, place, number, depth, failures, isUnheld, hasStarted: false };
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
  end(now: number, attempt: Attempt | undefined, sample: Sample, backlog: Backlog): boolean {
    const { health, quota } = sample;
    const failures = attempt?.failures ?? 0;
    this.inFlight--;
    if (attempt && !attempt.hasStarted) this.unstarted--;
    if (attempt?.depth) this.retries--;
    if (quota) this.allowance.read(now, attempt?.number ?? this.sent - this.inFlight, quota);
    if (attempt?.isUnheld && this.warmUp.ended(health === 'well')) this.forgetFailures(now);
    if (health === 'well') this.succeeded(now, attempt, backlog);
    const isExpected = health !== 'timed-out' && (attempt?.depth ?? 0) < this.warmUp.failures;
    if (health === 'well' || health === 'unknown' || isExpected) return false;
    this.failuresInRow++;
    this.hasRetryFailed ||= failures > 0;
    const isOverload =
      health === 'timed-out' && this.window.timedOut(now, attempt?.at, this.inFlight);
    const isRefusal = health !== 'timed-out' && this.refused(now, attempt, sample, backlog);
    if (!isRefusal) this.budget.failed(now, !failures);
    const isSearch = isOverload || (isRefusal && health === 'throttled');
    if (isSearch && (this.isBulk || backlog.queued > 0)) return true;
    // These may be the call's own fault, and one that always fails must end.
    const isLimited = this.isBulk && this.rateFor(health).isLimited;
    return failures < 2 * RUN && (isLimited || now < this.rescuedAt + PATIENCE);
  }

  /** Another process was told to wait. */
  hear(now: number, wait: number): void {
    this.pause.begin(now, wait, false);
  }

  private succeeded(now: number, attempt: Attempt | undefined, backlog: Backlog): void {
    const { inFlight, throttled, failing } = this;
    this.failuresInRow = 0;
    this.warmUp.succeeded(attempt?.depth ?? 0);
    this.window.succeeded(now, attempt?.at, inFlight);
    this.budget.succeeded(!attempt?.failures, inFlight + backlog.queued, backlog.queuedRetries > 0);
    if (attempt) {
      if (attempt.failures > RUN) this.rescuedAt = now;
      this.pause.succeeded(now, attempt.at);
      throttled.succeeded(attempt.at, this.isBulk);
      failing.succeeded(attempt.at, this.isBulk);
    }
    if (backlog.queued === backlog.queuedRetries) this.window.relax(inFlight);
    if (backlog.queued) return;
    throttled.relax();
    failing.relax();
    // Bulk is over once a new call gets through with no wait.
    const isNewCall = !attempt || (!attempt.failures && attempt.number > this.rampEnd);
    this.isBulk &&= !isNewCall || throttled.isLimited || failing.isLimited;
  }

  private forgetFailures(now: number): void {
    this.throttled = new Rate(now, 'throttled');
    this.failing = new Rate(now, 'failing');
    this.budget = new RetryBudget();
  }

  private rateFor(health: Sample['health']): Rate {
    return health === 'throttled' ? this.throttled : this.failing;
  }

  private refused(
    now: number,
    attempt: Attempt | undefined,
    { health, after = 0 }: Sample,
    backlog: Backlog,
  ): boolean {
    const { inFlight, isBulk } = this;
    if (attempt?.isUnheld || (health === 'failing' && !isBulk)) return false;
    const rate = this.rateFor(health);
    if (attempt?.failures && !this.trustsRetry(rate, attempt.failures, backlog)) {
      rate.discount();
      return false;
    }
    const sent = attempt ?? { at: now, beside: inFlight, place: this.firstsSent };
    const isLimit = rate.refused(now, { sent, after, inFlight, isBulk, draw: this.random() });
    // Under a known limit, a lone refusal is tested before its wait is believed.
    const isNews = isLimit || !(attempt?.failures || rate.isLimited);
    if (after && isNews) this.pause.begin(now, after, rate.refusals >= RUN);
    return isLimit;
  }

  /** A retry's refusal may say more about its call than about the dependency. */
  private trustsRetry(rate: Rate, failures: number, { queued, queuedRetries }: Backlog): boolean {
    const hasNoStrays = rate.isLimited && rate.chance.isNil && failures <= 2;
    if (queued > queuedRetries) return hasNoStrays;
    // With only retries left, failures may all be their own; but a quota may be spent.
    const isSpent = rate.refusals >= RUN || (this.isBulk && this.failuresInRow >= RUN);
    return rate === this.throttled && (hasNoStrays || isSpent);
  }
}
