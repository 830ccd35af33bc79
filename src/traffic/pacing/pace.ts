import type { Sample } from '../../retry/limiter.ts';
import { Allowance } from './allowance.ts';
import type { Attempt } from './attempt.ts';
import { FEW, RUN, SECOND, SHORTEST_GAP } from './constants.ts';
import { Limit, type Load } from './limit.ts';
import { Pause } from './pause.ts';
import { Retries } from './retries.ts';
import { RetryBudget } from './retry-budget.ts';
import { WarmUp } from './warm-up.ts';
import { Window } from './window.ts';

/** An attempt that is timed. */
export interface Timed extends Attempt {
  /** All the failures that its call had had. */
  readonly depth: number;
  /** `WarmUp` let it go, whatever holds the rest. */
  readonly isUnheld: boolean;
  hasStarted: boolean;
}

/** Where an attempt comes from: a call that has just asked, a job, or the queue. */
export type Source = 'call' | 'job' | 'queue';

/** How it goes: at once, after a wait, as the last of a call that has waited enough, or by `WarmUp`. */
export type Way = 'at-once' | 'held' | 'last' | 'unheld';

/** The calls that are waiting. */
export interface Backlog {
  readonly queued: number;
  readonly queuedRetries: number;
  readonly hasFirstAttempts: boolean;
}

/** The pacing algorithm: from how attempts went, says when the next may go. */
export class Pace implements Load {
  inFlight = 0;
  /** Those of them that hold a permit but have not begun, as `rateLimit` holds them. */
  unstarted = 0;
  /** By how many milliseconds the pacer's timer is overdue. */
  late = 0;
  /** A burst or a job is draining, so this client can choose how much it sends. */
  isBulk = false;
  readonly warmUp: WarmUp = new WarmUp();
  readonly retries: Retries = new Retries();
  private readonly window = new Window();
  private refusals: Limit;
  private budget = new RetryBudget();
  private pause = new Pause();
  private readonly allowance = new Allowance();
  private sent = 0;
  private sentAt: number;
  /** The number of the last attempt that a ramp let go, and the latest made up for an untimed one. */
  private rampEnd = 0;
  private guessed = 0;
  private retriesInFlight = 0;
  /** A retry has failed since the last first attempt was sent. */
  private hasRetryFailed = false;
  /** The latest first attempt had to wait. */
  private wasHeld = false;
  private readonly backlog: Backlog;
  private readonly random: () => number;

  constructor(now: number, backlog: Backlog, random: () => number) {
    this.backlog = backlog;
    this.sentAt = now;
    this.refusals = new Limit(now, this, random);
    this.random = random;
  }

  /** The dependency has shown that this client sends too much. */
  get isSlowed(): boolean {
    return this.window.isCut || this.refusals.isLimited;
  }

  get hasOwnWaits(): boolean {
    return this.pause.wasRefuted(this.sentAt);
  }

  get canTest(): boolean {
    return this.wasHeld && (this.isBulk || this.backlog.hasFirstAttempts);
  }

  /** The attempts a second, and in flight, to which that has brought it. They may be infinite. */
  get limit(): { rate: number; concurrency: number } {
    const { rate, window } = this.refusals.level.limits;
    const cut = this.window.isCut ? Math.max(Math.floor(this.window.size), 1) : Infinity;
    return { rate: SECOND * rate, concurrency: Math.min(window, cut) };
  }

  /** The next attempt is to show how the dependency is, which a call that keeps failing cannot. */
  get wantsFirstAttempt(): boolean {
    const { isTesting, isLimited } = this.refusals;
    const isInDoubt = this.hasRetryFailed && (this.isBulk || isLimited);
    return isTesting || isInDoubt || this.sentAt < this.pause.until;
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
    const { allowance, pause } = this;
    if (now < pause.until) return pause;
    return { since: allowance.readAt, until: allowance.spentUntil(this.sent) };
  }

  /** When a retry may go, if `readyAt` agrees. */
  retryAt(): number {
    const { inFlight, retriesInFlight } = this;
    // In bulk, retries only take the turns of first attempts, unless those are going with no wait.
    const isUnpaced = inFlight > retriesInFlight && !this.backlog.hasFirstAttempts;
    if (this.isBulk && (this.refusals.isLimited || !isUnpaced)) return 0;
    return this.budget.readyAt(retriesInFlight, this.sentAt, inFlight);
  }

  /** When the next attempt may go. Any answer can make that sooner. */
  readyAt(now: number, isRetry: boolean, source: Source): number {
    const { inFlight, window } = this;
    const at = Math.max(
      this.pause.readyAt(now, this.sentAt, this.isBulk),
      this.allowance.readyAt(now, this.sent, inFlight),
      this.refusals.readyAt(isRetry),
    );
    if (at > now) return at;
    // Retries are no burst: their own budget limits them.
    if (isRetry && !window.isLimiting) return now;
    const counted = window.isLimiting ? inFlight : inFlight - this.retriesInFlight;
    const { isRamping } = window;
    // What has not been sent cannot have met silence.
    if (isRamping && this.unstarted && counted >= Math.floor(window.size))
      return now + SHORTEST_GAP;
    const roomAt = window.readyAt(now, counted, source !== 'call');
    // Steady traffic that was held ramps up too, but it is not bulk: more keeps arriving.
    const isBurst = source === 'call' && window.isRamping && !isRamping;
    if (!this.isBulk && (isBurst || source === 'job')) {
      this.isBulk = true;
      if (window.isLimiting) this.refusals.restart(now, inFlight);
    }
    return roomAt;
  }

  /** Counts first attempts that have been sent, and not timed. */
  count(now: number, attempts: number): void {
    this.sent += attempts;
    this.refusals.count(now, attempts, attempts);
  }

  /** Lets an attempt go. Its call has failed `depth` times, the latest of them in `last`. */
  send(now: number, depth: number, last: Attempt | undefined, way: Way): Timed {
    const isUnheld = way === 'unheld';
    const failures = this.warmUp.beyond(depth);
    const attempt: Timed = {
      number: ++this.sent,
      at: now,
      beside: this.inFlight++,
      failures,
      ownFailures: failures && last ? last.ownFailures + (last.isExcess ? 0 : 1) : 0,
      health: 'unknown',
      isExcess: false,
      depth,
      isUnheld,
      hasStarted: false,
    };
    this.unstarted++;
    this.sentAt = now;
    if (this.window.isRamping) this.rampEnd = this.sent;
    if (failures) {
      this.retriesInFlight++;
    } else {
      this.hasRetryFailed = false;
      this.wasHeld = way === 'held';
    }
    if (isUnheld) {
      this.warmUp.sent(depth);
    } else {
      this.pause.sent();
      this.refusals.space(now, attempt, this.late);
      this.refusals.count(now, 1, failures ? 0 : 1);
    }
    return attempt;
  }

  /** An attempt is timed from here, and not from when it was let go. */
  start(now: number, attempt: Timed): void {
    if (attempt.hasStarted) return;
    attempt.hasStarted = true;
    attempt.at = now;
    this.unstarted--;
  }

  /**
   * Learns from an attempt that has ended, which is `undefined` if it was not timed. Says whether
   * its failure is to be free: not to use up one of its call's attempts.
   */
  end(now: number, attempt: Timed | undefined, sample: Sample): boolean {
    const { health, quota } = sample;
    this.inFlight--;
    if (attempt && !attempt.hasStarted) this.unstarted--;
    if (attempt?.failures) this.retriesInFlight--;
    if (quota) this.allowance.read(now, attempt?.number ?? this.sent - this.inFlight, quota);
    if (attempt?.isUnheld && this.warmUp.ended(health === 'well')) {
      this.refusals = new Limit(now, this, this.random);
      this.budget = new RetryBudget();
      this.pause = new Pause();
    }
    if (health === 'well') this.succeeded(now, attempt);
    const isExpected = health !== 'timed-out' && (attempt?.depth ?? 0) < this.warmUp.failures;
    if (health === 'well' || health === 'unknown' || isExpected) return false;
    return this.failed(now, attempt, sample);
  }

  /** Another process was told to wait. */
  hear(now: number, wait: number): void {
    this.pause.begin(now, wait, false);
  }

  private succeeded(now: number, attempt: Timed | undefined): void {
    const { inFlight, refusals } = this;
    const { queued, queuedRetries, hasFirstAttempts } = this.backlog;
    const isFirst = !attempt?.failures;
    const wasRamp = !!attempt && attempt.number <= this.rampEnd;
    this.warmUp.succeeded(attempt?.depth ?? 0);
    // What was sent while all timed out says nothing of a limit.
    if (this.window.timeouts > RUN) refusals.restart(now, inFlight);
    this.window.succeeded(now, attempt?.at, inFlight, wasRamp);
    this.budget.succeeded(now, attempt, inFlight + queued, queuedRetries);
    if (attempt) {
      this.pause.succeeded(now, attempt.at);
      this.retries.succeeded(now, attempt);
      if (refusals.succeeded(now, attempt)) this.window.restart();
    }
    if (!hasFirstAttempts) this.window.relax(inFlight);
    if (queued) return;
    refusals.relax();
    // Bulk is over once a new call gets through with no wait.
    this.isBulk &&= wasRamp || !isFirst || refusals.isLimited;
  }

  private failed(now: number, timed: Timed | undefined, sample: Sample): boolean {
    const { inFlight, retries, backlog } = this;
    const { health } = sample;
    const attempt = timed ?? this.guess(now);
    const isTimeout = health === 'timed-out';
    attempt.health = health;
    if (timed) this.pause.failed(now, timed.at, sample.after ?? 0);
    if (isTimeout) {
      const isSuspect = attempt.ownFailures > 0 || attempt.failures > 1;
      attempt.isExcess = this.window.timedOut(now, timed?.at, inFlight, isSuspect);
    } else if (!timed?.isUnheld && (health === 'throttled' || this.isBulk)) {
      this.refused(now, attempt, sample.after);
    }
    if (isTimeout || !attempt.isExcess) this.budget.failed(now, attempt, this.retriesInFlight);
    retries.failed(attempt);
    if (attempt.failures) this.hasRetryFailed = true;
    else if (!attempt.isExcess) this.warmUp.firstFailed();
    // Timeouts are slow, and a call that always has them must end.
    const isSearch = attempt.isExcess && (!isTimeout || attempt.failures < FEW);
    return (isSearch && backlog.queued > 0) || retries.mayYetSucceed(now, attempt);
  }

  private refused(now: number, attempt: Attempt, after: number | undefined): void {
    const { refusals, retries, backlog } = this;
    const isFirst = !attempt.failures;
    const isNeeded = !backlog.hasFirstAttempts && (this.isBulk || refusals.isLimited);
    const isEvidence = isFirst || retries.isBelieved(attempt, isNeeded);
    refusals.refused(now, attempt, isEvidence);
    // Under a known limit, a lone refusal is tested before its wait is believed.
    const isNews = attempt.isExcess ? isEvidence : isFirst && !refusals.isLimited;
    if (after && isNews && !this.pause.isProbe(now, attempt.at))
      this.pause.begin(now, after, refusals.waits >= RUN);
  }

  /** Stands for a first attempt that was not timed. Those are taken to end in the order they began. */
  private guess(now: number): Attempt {
    this.guessed = Math.max(this.sent - this.inFlight, this.guessed + 1);
    return {
      number: this.guessed,
      at: now,
      beside: this.inFlight,
      failures: 0,
      ownFailures: 0,
      health: 'unknown',
      isExcess: false,
    };
  }
}
