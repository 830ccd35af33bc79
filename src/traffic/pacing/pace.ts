import type { Sample } from '../../retry/limiter.ts';
import { Allowance } from './allowance.ts';
import type { Sent } from './chance.ts';
import { PATIENCE, RUN, SECOND, SHORTEST_GAP } from './constants.ts';
import { Refusals } from './refusals.ts';
import { RetryBudget } from './retry-budget.ts';
import { WarmUp } from './warm-up.ts';
import { Window } from './window.ts';

/** One attempt, as it was when sent. */
export interface Attempt extends Sent {
  /** Its place among all that were sent, from 1. */
  readonly number: number;
  /** Failures that its call had had. */
  readonly depth: number;
  /** The same, less those that `WarmUp` has found every call to have. */
  readonly failures: number;
  /** `WarmUp` let it go, whatever holds the rest. */
  readonly isUnheld: boolean;
  hasStarted: boolean;
}

/** Where an attempt comes from: a call that has just asked, a job, or the queue. */
export type Source = 'call' | 'job' | 'queue';

/** The calls that are waiting, and how many of them for a retry. */
export interface Backlog {
  readonly queued: number;
  readonly queuedRetries: number;
  readonly hasFirstAttempts: boolean;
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
  private sentAt: number;
  /** The number of the last attempt that a ramp let go. */
  private rampEnd = 0;
  private retries = 0;
  /** A retry has failed since the last first attempt was sent. */
  private hasRetryFailed = false;
  readonly warmUp: WarmUp = new WarmUp();
  /** When a call last got through after many failures. */
  private rescuedAt = -Infinity;
  private readonly window = new Window();
  private refusals: Refusals;
  private readonly allowance = new Allowance();
  private budget = new RetryBudget();
  private readonly random: () => number;

  constructor(now: number, random: () => number) {
    this.sentAt = now;
    this.refusals = new Refusals(now, random);
    this.random = random;
  }

  /** The dependency has shown that this client sends too much. */
  get isSlowed(): boolean {
    return this.window.isCut || this.refusals.isLimited;
  }

  /** The attempts a second, and in flight, to which that has brought it. They may be infinite. */
  get limit(): { rate: number; concurrency: number } {
    const { rate, window } = this.refusals.limits;
    const cut = this.window.isCut ? Math.max(Math.floor(this.window.size), 1) : Infinity;
    return { rate: SECOND * rate, concurrency: Math.min(window, cut) };
  }

  /** The next attempt is to show how the dependency is, which a call that keeps failing cannot. */
  get wantsFirstAttempt(): boolean {
    const { isTesting, pause } = this.refusals;
    return isTesting || this.sentAt < pause.until || (this.isBulk && this.hasRetryFailed);
  }

  /** How many attempts may be in flight without being timed or asking here. */
  calmLimit(now: number): number {
    const isCalm =
      !this.window.isRamping &&
      !this.isSlowed &&
      this.budget.isFull &&
      !this.allowance.isKnown &&
      now >= this.refusals.pause.until;
    return isCalm ? this.window.size : 0;
  }

  /** When the server's own word lets calls go again, and since when it has held them. */
  serverWait(now: number): { since: number; until: number } {
    const { allowance, refusals } = this;
    if (now < refusals.pause.until) return refusals.pause;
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
      this.refusals.pause.readyAt(now, this.sentAt, this.isBulk),
      this.allowance.readyAt(now, this.sent, inFlight),
      this.refusals.readyAt(inFlight, isRetry),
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
      this.refusals.restart(now, inFlight);
    }
    return roomAt;
  }

  /** Counts attempts that have been sent. */
  count(now: number, attempts: number, isRetry = false): void {
    this.sent += attempts;
    this.refusals.sent(now, attempts, isRetry, this.inFlight, this.late);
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
    const place = this.refusals.firstsSent;
    return {
      at: now,
      beside,
      place,
      number: this.sent,
      depth,
      failures,
      isUnheld,
      hasStarted: false,
    };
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
    this.inFlight--;
    if (attempt && !attempt.hasStarted) this.unstarted--;
    if (attempt?.depth) this.retries--;
    if (quota) this.allowance.read(now, attempt?.number ?? this.sent - this.inFlight, quota);
    if (attempt?.isUnheld && this.warmUp.ended(health === 'well')) {
      this.refusals = new Refusals(now, this.random);
      this.budget = new RetryBudget();
    }
    if (health === 'well') this.succeeded(now, attempt, backlog);
    const isExpected = health !== 'timed-out' && (attempt?.depth ?? 0) < this.warmUp.failures;
    if (health === 'well' || health === 'unknown' || isExpected) return false;
    return this.failed(now, attempt, sample, backlog);
  }

  /** Another process was told to wait. */
  hear(now: number, wait: number): void {
    this.refusals.pause.begin(now, wait, false);
  }

  private succeeded(now: number, attempt: Attempt | undefined, backlog: Backlog): void {
    const { inFlight, refusals } = this;
    const { queued, hasFirstAttempts } = backlog;
    const wasRamp = !!attempt && attempt.number <= this.rampEnd;
    this.warmUp.succeeded(attempt?.depth ?? 0);
    this.window.succeeded(now, attempt?.at, inFlight, wasRamp);
    this.budget.succeeded(!attempt?.failures, inFlight + queued, backlog.queuedRetries > 0);
    if (attempt && refusals.succeeded(now, attempt.at, this.isBulk)) this.window.restart();
    if (attempt && attempt.failures > RUN) this.rescuedAt = now;
    if (!hasFirstAttempts) this.window.relax(inFlight);
    if (queued) return;
    refusals.relax();
    // Bulk is over once a new call gets through with no wait.
    this.isBulk &&= wasRamp || !!attempt?.failures || refusals.isLimited;
  }

  private failed(
    now: number,
    attempt: Attempt | undefined,
    sample: Sample,
    backlog: Backlog,
  ): boolean {
    const { inFlight, isBulk, refusals } = this;
    const { health } = sample;
    const failures = attempt?.failures ?? 0;
    const sent = attempt ?? { at: now, beside: inFlight, place: refusals.firstsSent };
    const load = { inFlight, isBulk, hasFirstAttempts: backlog.hasFirstAttempts };
    const isOverload =
      health === 'timed-out' && this.window.timedOut(now, attempt?.at, inFlight, failures > 0);
    const isRefusal = !attempt?.isUnheld && refusals.failed(now, sent, failures, sample, load);
    this.hasRetryFailed ||= failures > 0;
    if (!isRefusal) this.budget.failed(now, !failures, this.retries);
    const isBacklog = isBulk || backlog.queued > 0;
    if (isRefusal && health === 'throttled' && isBacklog) return true;
    // Other failures may be the call's own fault, and one that always fails must end.
    const isSearch = isOverload ? backlog.queued > 0 : isBulk && refusals.rateFor(health).isLimited;
    return failures < 2 * RUN && (isSearch || now < this.rescuedAt + PATIENCE);
  }
}
