import { scheduleLength } from '../backoff/delay.ts';
import { isUnwell } from '../classify/diagnosis.ts';
import type { Clock } from '../retry/clock.ts';
import type { Limiter, Permit, PermitRequest, Refusal, Sample, Wait } from '../retry/limiter.ts';
import type { PacingOptions } from './options.ts';
import { type Entry, Queue } from './queue.ts';
import { RetryWindow, type Start } from './window.ts';

/** While all is well, timings thin out to one attempt in this many: one costs as much as four calls. */
const SAMPLE_EVERY = 256;

/** While it is down, first attempts stand in for probes, all but one in this many. */
const PROBE_EVERY = 100;

/** Calls with fewer attempts go first, so hopeless ones cannot starve the rest. Up to this many. */
const RANKS = 4;

/** How long, in milliseconds, a retry that is due waits for a success to go in after. */
const TURN_WAIT = 200;

/**
 * A retry stops taking up room once an attempt begun this many milliseconds after it has succeeded:
 * it is long work, not a sign of a queue.
 */
const OVERTAKEN = 1000;

/** After this many milliseconds with no call, the trouble that it saw says nothing about now. */
const MEMORY = 30_000;

/** What the pacer needs to know about the other calls. */
export interface Load {
  /** Calls that have begun their attempts and not yet ended. */
  readonly inProgress: number;
  /** Whether the next attempt to succeed will hand its place to a new call. */
  readonly crowded: boolean;
}

/** Holds retries, and lets them go as the window allows. */
export class Pacer implements Limiter {
  queued = 0;
  private readonly lines = Array.from({ length: RANKS }, () => new Queue<() => void>());
  private window = new RetryWindow();
  /** When each retry that takes up room in the window was let go. */
  private readonly inFlight = new Queue<number>();
  private readonly options: PacingOptions;
  private readonly load: Load;
  private readonly clock: Clock;
  private readonly random: () => number;
  /** Whether the window has filled up since the last failure, so that most attempts can be ignored. */
  private calm = true;
  private untilSample = 0;
  private lastEndAt = 0;
  private sinceProbe = 0;
  private lastSentAt = -Infinity;
  /** Multiplies the gap, so that processes do not fall into step. */
  private stretch = 1;
  private timerDue = Infinity;
  private cancelTimer: (() => void) | undefined;
  private readonly untimed: Permit = {
    release: (sample) => {
      if (!this.calm || sample?.health !== 'well') this.learn(sample, undefined, undefined);
    },
  };

  constructor(options: PacingOptions, load: Load, clock: Clock, random: () => number) {
    this.options = options;
    this.load = load;
    this.clock = clock;
    this.random = random;
  }

  acquire(request: PermitRequest): Permit | Refusal | Wait<Permit | Refusal> {
    return isUnwell(request.health) ? this.acquireRetry(request) : this.grant(request, false);
  }

  tryAcquire(): Permit | undefined {
    return this.calm && this.untilSample-- > 1 ? this.untimed : undefined;
  }

  private acquireRetry(request: PermitRequest): Permit | Refusal | Wait<Permit | Refusal> {
    // New calls can take all that a rate limit has. A retry beats them by going in just ahead of one.
    const losingOut = request.attempts > 1 && this.load.crowded;
    if (!this.queued && !losingOut && this.window.hasRoom(this.inFlight.size)) {
      return this.grant(request, true);
    }
    if (this.queued >= (this.options.maxQueued ?? 10_000)) return 'paced';
    return (done) => this.enqueue(request, done);
  }

  private grant(request: PermitRequest, takesRoom: boolean, isLast = false): Permit {
    const isTimed = !this.calm || --this.untilSample <= 0;
    if (!isTimed && !takesRoom) return this.untimed;
    const sent = takesRoom ? this.inFlight.push(this.clock.now()) : undefined;
    const start = isTimed ? this.startTiming(request) : undefined;
    return { isLast, release: (sample) => this.learn(sample, start, sent) };
  }

  private startTiming({ attempts }: PermitRequest): Start {
    const now = this.clock.now();
    this.untilSample = Math.min(this.window.successes, SAMPLE_EVERY);
    const idle = !attempts && this.load.inProgress === 1 && now - this.lastEndAt > MEMORY;
    if (idle && !this.calm) this.window = new RetryWindow();
    const start = this.window.start(now);
    if (this.window.down && ++this.sinceProbe < PROBE_EVERY) this.lastSentAt = now;
    if (this.queued) this.setTimer();
    return start;
  }

  private learn(
    sample: Sample | undefined,
    start: Start | undefined,
    sent: Entry<number> | undefined,
  ): void {
    const { window } = this;
    const health = sample?.health;
    if (start || isUnwell(health)) this.lastEndAt = this.clock.now();
    const end = this.lastEndAt;
    if (health === 'well') {
      window.succeeded(start, end, !!sent);
      if (start) this.forgetSentBefore(start.time - OVERTAKEN);
      if (window.limitTo(this.load.inProgress) && !this.queued) {
        window.recovered();
        this.calm = true;
      }
    } else if (isUnwell(health)) {
      this.calm = false;
      window.failed(start, end, !!sent, health === 'timed-out');
    }
    if (sent) this.inFlight.remove(sent);
    if (!this.queued) return;
    this.fillWindow();
    if (health === 'well' && this.load.crowded && this.clock.now() >= this.nextDue) this.sendNext();
  }

  private enqueue(request: PermitRequest, done: (answer: Permit | Refusal) => void): () => void {
    const { clock, window } = this;
    const { successes } = window;
    const line = this.lines[Math.min(request.attempts, RANKS) - 1] as Queue<() => void>;

    const leave = (): void => {
      if (!line.remove(entry)) return;
      this.queued--;
      cancelTimeUp();
      this.setTimer();
    };
    const send = (isLast = false): void => {
      this.lastSentAt = clock.now();
      this.sinceProbe = 0;
      this.stretch = 0.5 + this.random();
      leave();
      done(this.grant(request, true, isLast));
    };
    const cancelTimeUp = clock.schedule(() => {
      // Calls run out of time in crowds, and their last attempts could start the overload anew.
      if (window.successes > successes && !window.nearTimeout) return send(true);
      leave();
      done('paced');
    }, this.longestHold(request));
    const entry = line.push(send);
    // After a quiet spell the next retry is due now, not in the past.
    const gapAgo = clock.now() - window.gap * this.stretch;
    if (!this.queued) this.lastSentAt = Math.max(this.lastSentAt, gapAgo);
    this.queued++;
    this.calm = false;
    this.setTimer();
    return leave;
  }

  private longestHold({ policy, waited, held }: PermitRequest): number {
    const schedule = scheduleLength(policy);
    const left = (this.options.maxWait ?? Math.max(30_000, schedule)) - held;
    return Math.max(policy.fallback ? Math.min(left, schedule - waited) : left, 0);
  }

  private forgetSentBefore(time: number): void {
    while ((this.inFlight.first ?? Infinity) < time) this.inFlight.shift();
  }

  private fillWindow(): void {
    while (this.queued && this.window.hasRoom(this.inFlight.size)) this.sendNext();
    this.setTimer();
  }

  private sendNext(): void {
    this.lines.find((line) => line.size)?.first?.();
  }

  private get nextDue(): number {
    return this.lastSentAt + this.window.gap * this.stretch;
  }

  /** The timer sends what the window has no room for, one retry in each gap. */
  private setTimer(): void {
    // In a crowd the retry should go with the next success, and the timer is only a fallback.
    const due = this.queued ? this.nextDue + (this.load.crowded ? TURN_WAIT : 0) : Infinity;
    if (due === this.timerDue) return;
    this.cancelTimer?.();
    this.timerDue = due;
    if (due === Infinity) return;
    this.cancelTimer = this.clock.schedule(
      () => {
        this.timerDue = Infinity;
        this.sendNext();
      },
      Math.max(due - this.clock.now(), 0),
    );
  }
}
