import type { Clock } from '../retry/clock.ts';
import {
  type Limiter,
  NO_EVIDENCE,
  type Permit,
  type PermitRequest,
  type Refusal,
  type Sample,
  type Wait,
} from '../retry/limiter.ts';
import type { PacingOptions } from './options.ts';
import { PATIENCE, SECOND, SHORTEST_GAP } from './pacing/constants.ts';
import { type Backlog, Pace, type Timed, type Way } from './pacing/pace.ts';
import { fallbackWait, type Held, Patience } from './pacing/patience.ts';
import { type Entry, Queue } from './queue.ts';

/** While all is well, timings thin out to one attempt in this many: each costs a clock read. */
const TIME_EVERY = 1024;

/** After so many milliseconds with no call, all that was learnt is forgotten. */
const FORGET_AFTER = 2 * PATIENCE;

const MAX_QUEUED = 1_000_000;

/** Calls in one lane give up in the order they came. Retries have six, by their failures. */
const JOBS = 0;
const FALLBACKS = 1;
const CALLS = 2;
const RETRIES = 3;
const LANES = 9;

interface Waiter extends Held {
  readonly done: (result: Permit | Refusal) => void;
  readonly lane: Queue<Waiter>;
  readonly isRetry: boolean;
  entry: Entry<Waiter> | undefined;
  cancelTimer: (() => void) | undefined;
}

/** The one queue that every attempt passes. `Pace` says how fast it drains. */
export class Pacer implements Limiter, Backlog {
  queued = 0;
  queuedRetries = 0;
  private readonly lanes = Array.from({ length: LANES }, () => new Queue<Waiter>());
  private readonly options: PacingOptions;
  private readonly clock: Clock;
  private readonly random: () => number;
  private pace: Pace;
  private patience = new Patience();
  /** Below this many in flight, attempts get the shared permit. It is 0 unless all is well. */
  private calmLimit = 0;
  /** Attempts that have had the shared permit since the clock was read, and how many may. */
  private untimed = 0;
  private mostUntimed = 0;
  private activeAt = -Infinity;
  /** When an attempt last began or ended. */
  private movedAt = -Infinity;
  private isDraining = false;
  private timerAt = Infinity;
  private cancelTimer: (() => void) | undefined;

  private readonly sharedPermit: Permit = {
    release: (sample = NO_EVIDENCE) => {
      if (!this.calmLimit || sample.health !== 'well' || sample.quota)
        return this.release(undefined, sample);
      this.pace.inFlight--;
      return false;
    },
  };

  constructor(options: PacingOptions, clock: Clock, random: () => number) {
    this.options = options;
    this.clock = clock;
    this.random = random;
    this.pace = new Pace(0, this, random);
  }

  get limit(): Pace['limit'] {
    const isForgotten = !this.pace.inFlight && this.clock.now() > this.activeAt + FORGET_AFTER;
    return isForgotten ? { rate: Infinity, concurrency: Infinity } : this.pace.limit;
  }

  get hasFirstAttempts(): boolean {
    return this.queued > this.queuedRetries;
  }

  acquire(request: PermitRequest): Permit | Refusal | Wait<Permit | Refusal> {
    return (request.attempts ? undefined : this.tryAcquire()) ?? this.admit(request);
  }

  tryAcquire(): Permit | undefined {
    if (this.pace.inFlight >= this.calmLimit || this.untimed >= this.mostUntimed) return undefined;
    this.untimed++;
    this.pace.inFlight++;
    return this.sharedPermit;
  }

  /** Another process that shares the dependency was asked to wait `wait` milliseconds. */
  hear(wait: number): void {
    const now = this.now();
    this.pace.hear(now, wait);
    this.calmLimit = 0;
  }

  /** Reads the clock, and catches up with what has happened since it was last read. */
  private now(): number {
    const now = this.clock.now();
    const { inFlight, unstarted } = this.pace;
    const late = Math.max(now - this.timerAt, 0);
    this.pace.late = Math.min(Math.max(late, this.pace.late - (now - this.activeAt)), SHORTEST_GAP);
    // A frozen process learns nothing of the dependency, nor does one that `rateLimit` holds.
    if (unstarted && unstarted === inFlight && now > this.movedAt + SECOND) {
      this.patience.skip(now - this.activeAt);
    } else if (late > SECOND) {
      this.patience.skip(late);
      this.timerAt = now;
    }
    const isIdle = !inFlight && !this.queued && !this.untimed;
    // A clock goes back when a test replaces it.
    const isStale = now < this.activeAt || now > this.activeAt + FORGET_AFTER;
    if (isIdle && isStale && (now < this.activeAt || this.pace.serverWait(now).until <= now)) {
      this.pace = new Pace(now, this, this.random);
      this.patience = new Patience();
      this.calmLimit = 0;
    }
    if (this.untimed) this.pace.count(now, this.untimed);
    this.untimed = 0;
    this.activeAt = now;
    return now;
  }

  private admit(request: PermitRequest): Permit | Refusal | Wait<Permit | Refusal> {
    const now = this.now();
    const { pace } = this;
    const failures = failuresOf(request);
    const isRetry = pace.warmUp.beyond(failures) > 0;
    if (failures === pace.warmUp.wanted(!failures || this.hasFirstAttempts))
      return this.grant(now, request, 'unheld');
    let at = Infinity;
    if (this.queued === (isRetry ? 0 : this.queuedRetries)) {
      at = isRetry ? pace.retryAt() : now;
      if (at <= now) at = pace.readyAt(now, isRetry, request.policy.job ? 'job' : 'call');
    }
    if (at <= now) return this.grant(now, request, 'at-once');
    this.calmLimit = 0;
    if (this.queued >= (this.options.maxQueued ?? MAX_QUEUED) && !request.policy.job) {
      return isRetry ? 'paced' : 'queue-full';
    }
    return (done) => this.join(now, at, request, done);
  }

  private grant(now: number, request: PermitRequest, way: Way): Permit {
    const attempt = this.pace.send(
      now,
      failuresOf(request),
      request.memo as Timed | undefined,
      way,
    );
    request.memo = attempt;
    return {
      isLast: way === 'last',
      started: () => {
        this.movedAt = this.now();
        this.pace.start(this.movedAt, attempt);
      },
      release: (sample = NO_EVIDENCE) => this.release(attempt, sample),
    };
  }

  private release(attempt: Timed | undefined, sample: Sample): boolean {
    const now = this.now();
    const { pace, patience, queued } = this;
    const isFree = pace.end(now, attempt, sample);
    patience.ended(now, sample);
    this.movedAt = now;
    if (sample.health === 'well') {
      this.mostUntimed = Math.min(this.mostUntimed + 1, TIME_EVERY);
    } else if (sample.health !== 'unknown') {
      this.mostUntimed = 0;
    }
    this.calmLimit = queued ? 0 : pace.calmLimit(now);
    if (queued) this.drain(now);
    return isFree && !patience.isDown(now);
  }

  private join(now: number, at: number, request: PermitRequest, done: Waiter['done']): () => void {
    const index = laneOf(request, this.pace.warmUp.beyond(failuresOf(request)));
    const lane = this.lanes[index] as Queue<Waiter>;
    const waiter: Waiter = {
      request,
      since: this.patience.awake(now),
      schedule: undefined,
      done,
      lane,
      isRetry: index >= RETRIES,
      entry: undefined,
      cancelTimer: undefined,
    };
    waiter.entry = lane.push(waiter);
    this.queued++;
    if (waiter.isRetry) this.queuedRetries++;
    this.patience.changed(now, 1, !request.attempts && !request.policy.job);
    const hasFallback = waiter.isRetry && request.policy.fallback !== undefined;
    const { maxWait = Infinity } = this.options;
    const longest = Math.min(maxWait, hasFallback ? fallbackWait(waiter) : Infinity);
    if (longest < Infinity) this.limitWait(now, waiter, longest - request.held);
    if (lane.size === 1) this.wakeBy(now, Math.min(at, now + this.timeLeft(now, waiter)));
    return () => void this.leave(waiter);
  }

  /** Sets a timer of its own for a call whose limit may come before that of those ahead of it. */
  private limitWait(now: number, waiter: Waiter, longest: number): void {
    const left = (time: number): number => waiter.since + longest - this.patience.awake(time);
    waiter.cancelTimer = this.clock.schedule(
      () => {
        const later = this.now();
        if (left(later) > SECOND) this.limitWait(later, waiter, longest);
        else this.giveUp(later, waiter);
      },
      Math.max(left(now), 0),
    );
  }

  private leave(waiter: Waiter): Waiter {
    if (!waiter.entry) return waiter;
    waiter.lane.remove(waiter.entry);
    waiter.entry = undefined;
    waiter.cancelTimer?.();
    if (waiter.isRetry) this.queuedRetries--;
    if (--this.queued === 0) this.clearTimer();
    return waiter;
  }

  private timeLeft(now: number, waiter: Waiter): number {
    const { patience, pace } = this;
    const own = this.options.maxWait === undefined ? patience.left(now, waiter, pace) : Infinity;
    return Math.min(own, patience.leftOfServerWait(now, waiter, pace));
  }

  /** A retry gets one last attempt if others have been succeeding, and nothing else holds it. */
  private giveUp(now: number, waiter: Waiter): void {
    const { request, since, done } = this.leave(waiter);
    const isWorthTrying = request.attempts > 0 && this.patience.succeededAt >= since;
    const isFree = isWorthTrying && !this.pace.isSlowed && this.pace.serverWait(now).until <= now;
    done(isFree ? this.grant(now, request, 'last') : 'paced');
  }

  private drain(now: number): void {
    // `done` may release a permit, and the loops below see the effect of that anyway.
    if (this.isDraining) return;
    this.isDraining = true;
    try {
      const giveUpAt = this.dropExpired(now);
      this.wakeBy(now, Math.min(giveUpAt, this.sendReady(now)));
    } finally {
      this.isDraining = false;
    }
  }

  /** Gives the time at which the next call will give up. */
  private dropExpired(now: number): number {
    let soonest = Infinity;
    for (const lane of this.lanes) {
      for (let waiter = lane.first; waiter; waiter = lane.first) {
        const left = this.timeLeft(now, waiter);
        if (left > 0) {
          soonest = Math.min(soonest, now + left);
          break;
        }
        this.giveUp(now, waiter);
      }
    }
    return soonest;
  }

  /** Gives the time at which the next call may go. */
  private sendReady(now: number): number {
    const { pace } = this;
    for (;;) {
      const retry = this.oldestRetry();
      const wanted = pace.warmUp.wanted(this.hasFirstAttempts);
      const unheld = wanted ? retry : this.next(undefined);
      if (unheld && failuresOf(unheld.request) === wanted) {
        this.send(now, unheld, 'unheld');
        continue;
      }
      const retryAt = retry ? pace.retryAt() : Infinity;
      const defers = this.hasFirstAttempts && pace.wantsFirstAttempt;
      const waiter = this.next(retryAt <= now && !defers ? retry : undefined);
      if (!waiter) return retryAt;
      const at = pace.readyAt(now, waiter.isRetry, waiter.request.policy.job ? 'job' : 'queue');
      if (at > now) return at;
      this.send(now, waiter, 'held');
    }
  }

  private send(now: number, waiter: Waiter, way: Way): void {
    this.patience.changed(now, -1, false);
    this.leave(waiter).done(this.grant(now, waiter.request, way));
  }

  /** Those with the fewest attempts go first, so that hopeless calls cannot starve the rest. */
  private oldestRetry(): Waiter | undefined {
    return this.lanes.find((lane, index) => index >= RETRIES && lane.size)?.first;
  }

  /** The call that has waited longest. But in bulk retries go first, or they would pile up at its end. */
  private next(retry: Waiter | undefined): Waiter | undefined {
    if (retry && this.pace.isBulk) return retry;
    let oldest = retry;
    for (let index = 0; index < RETRIES; index++) {
      const waiter = this.lanes[index]?.first;
      if (waiter && (!oldest || waiter.since < oldest.since)) oldest = waiter;
    }
    return oldest;
  }

  /** The timer fires at least once a second while calls wait, so that a freeze shows. */
  private wakeBy(now: number, latest: number): void {
    const at = Math.min(Math.max(latest, now + 1), now + SECOND);
    if (!this.queued || at >= this.timerAt) return;
    this.clearTimer();
    this.timerAt = at;
    this.cancelTimer = this.clock.schedule(() => {
      const later = this.now();
      this.clearTimer();
      this.drain(later);
    }, at - now);
  }

  private clearTimer(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.timerAt = Infinity;
  }
}

/** Polling and lost competitions are no fault of the dependency, and count as first attempts. */
function failuresOf({ attempts, health }: PermitRequest): number {
  return health === 'unknown' || health === 'well' ? 0 : attempts;
}

function laneOf(request: PermitRequest, failures: number): number {
  const { job, fallback } = request.policy;
  if (failures) return Math.min(RETRIES + failures, LANES) - 1;
  if (job) return JOBS;
  return fallback === undefined ? CALLS : FALLBACKS;
}
