import { systemClock } from '../retry/clock.ts';
import { instant } from '../retry/instant.ts';
import {
  type Dependency,
  type Limiter,
  type Permit,
  type Refusal,
  type Waiter,
  WELL,
} from '../retry/limiter.ts';
import type { TrafficGauge } from '../retry/options.ts';
import type { Policy } from '../retry/policy.ts';
import { Breaker } from './breaker.ts';
import { chain, UNLIMITED } from './chain.ts';
import { CircuitOpenError, NotSentError, QueueFullError } from './errors.ts';
import type { TrafficOptions } from './options.ts';
import { type Load, Pacer } from './pacer.ts';
import { Semaphore } from './semaphore.ts';

/** Counts for one dependency. */
export interface Stats {
  /** Calls made so far. */
  calls: number;
  /** Attempts made so far, other than first ones. */
  retries: number;
  /** Calls that have given up so far, with or without a fallback. Aborts are not counted. */
  gaveUp: number;
  /** Attempts running now. */
  inFlight: number;
  /** Calls held now, by the pacer or by `concurrency`. */
  queued: number;
}

/** What everything that paces its calls together has. */
export interface TrafficControls {
  stats(): Stats;
  /**
   * For shutdown. Calls that are waiting give up at once as `'stopped'`, running attempts finish, and
   * later calls get one attempt. Resolves when no call is left.
   */
  stopRetrying(): Promise<void>;
}

/** A policy that has been checked against `TRAFFIC_RULES`. */
export type TrafficPolicy = Policy & Readonly<TrafficOptions>;

const MOST_WAITING = 1_000_000;

/** The limiters and counts that all calls to one dependency share. */
export class Traffic implements Dependency, Load, TrafficGauge, TrafficControls {
  readonly name: string | undefined;
  readonly calls: Semaphore | undefined;
  readonly waiting: Set<Waiter> = new Set();
  readonly counts: Dependency['counts'] = { calls: 0, retries: 0, gaveUp: 0, inFlight: 0 };
  private readonly policy: TrafficPolicy;
  private pacer: Pacer | undefined;
  private breaker: Breaker | undefined;
  private limiter = UNLIMITED;
  /** The `setTimeout` under which the pacer and the breaker learnt what they know. */
  private timers: unknown;
  private ended = 0;
  /** Set by `stopRetrying`: who is to hear when no call is left. */
  private whenIdle: (() => void)[] | undefined;

  constructor(policy: TrafficPolicy) {
    this.name = policy.name;
    this.policy = policy;
    if (policy.concurrency) this.calls = new Semaphore(policy.concurrency, MOST_WAITING);
    this.startAfresh();
    policy.observer?.onTraffic?.(this);
  }

  get queued(): number {
    return (this.pacer?.queued ?? 0) + (this.calls?.queued ?? 0);
  }

  get breakerState(): TrafficGauge['breakerState'] {
    return this.breaker?.state;
  }

  get inProgress(): number {
    return this.calls?.taken ?? this.counts.calls - this.ended;
  }

  get crowded(): boolean {
    return !!this.calls?.queued && this.counts.inFlight > 0;
  }

  /** Whether no call is running or waiting. */
  get isIdle(): boolean {
    return this.counts.calls === this.ended;
  }

  stats(): Stats {
    return { ...this.counts, queued: this.queued };
  }

  async stopRetrying(): Promise<void> {
    this.whenIdle ??= [];
    this.refuseWaiting('stopped');
    if (!this.isIdle) await new Promise<void>((done) => this.whenIdle?.push(done));
  }

  get attempts(): Limiter {
    return instant.wait ? UNLIMITED : this.limiter;
  }

  tryStart(): Permit | undefined {
    const permit =
      this.calls || this.timers !== setTimeout ? undefined : this.attempts.tryAcquire?.();
    if (permit) {
      this.counts.calls++;
      this.counts.inFlight++;
    }
    return permit;
  }

  succeeded(permit: Permit): void {
    this.counts.inFlight--;
    permit.release(WELL);
    this.callEnded();
  }

  refusal(attempts: number): Refusal | undefined {
    // Each test under fake timers has a time of its own, in which the old state means nothing.
    if (this.timers !== setTimeout && this.policy.clock === systemClock) this.startAfresh();
    if (attempts && this.whenIdle) return 'stopped';
    return this.breaker?.isRefusing && !instant.wait ? 'circuit-open' : undefined;
  }

  errorFor(reason: string, last: ErrorOptions | undefined): Error | undefined {
    if (reason === 'circuit-open') return new CircuitOpenError('The circuit breaker is open', last);
    if (reason === 'queue-full')
      return new QueueFullError(`${MOST_WAITING} calls are already waiting to run`);
    return last
      ? undefined
      : new NotSentError(`The call gave up before its first attempt: ${reason}`);
  }

  callEnded(): void {
    this.ended++;
    if (this.whenIdle && this.isIdle) this.whenIdle.splice(0).map((done) => done());
  }

  private startAfresh(): void {
    const { pacing = true, breaker, clock, random = () => Math.random() } = this.policy;
    const onOpen = (): void => this.refuseWaiting('circuit-open');
    this.timers = setTimeout;
    if (pacing) this.pacer = new Pacer(pacing === true ? {} : pacing, this, clock, random);
    if (breaker) this.breaker = new Breaker(breaker === true ? {} : breaker, clock, onOpen);
    const limiters: Limiter[] = [this.pacer, this.breaker].filter((limiter) => !!limiter);
    if (limiters.length) this.limiter = limiters.reduce(chain);
  }

  private refuseWaiting(refusal: Refusal): void {
    for (const call of this.waiting) call.refuse(refusal);
  }
}
