import type { Call } from '../retry/call.ts';
import { type Clock, followingTimers, systemClock } from '../retry/clock.ts';
import { checkCost } from '../retry/cost.ts';
import { instant } from '../retry/instant.ts';
import {
  type Admission,
  type CallState,
  type Dependency,
  type Limiter,
  type Permit,
  type PermitRequest,
  WELL,
} from '../retry/limiter.ts';
import type { TrafficGauge } from '../retry/options.ts';
import type { Policy } from '../retry/policy.ts';
import { CallAdmission, type Limiters } from './admission.ts';
import { Breaker } from './breaker.ts';
import { LocalBudget } from './budget.ts';
import { chain, UNLIMITED } from './chain.ts';
import { Concurrency } from './concurrency.ts';
import { hedged } from './hedge.ts';
import { HedgePolicy } from './hedge-policy.ts';
import type { TrafficOptions } from './options.ts';
import { Pacer } from './pacer.ts';
import { Queue } from './queue.ts';
import type { RateLimit } from './quota.ts';
import { RateLimiter } from './rate-limiter.ts';

/** Counts for one dependency. */
export interface Stats {
  /** Calls made so far. */
  calls: number;
  /** Attempts made so far, other than first ones. Hedges count. */
  retries: number;
  /** Calls that have given up so far, with or without a fallback. Aborts are not counted. */
  gaveUp: number;
  /** Attempts running now. */
  inFlight: number;
  /** Calls held now, by the pacer, `rateLimit` or `concurrency`. */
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

/** A pacer, or something made of several. */
export interface Pacing extends Limiter, Pick<Pacer, 'queued' | 'limit' | 'hear'> {}

const MOST_WAITING = 1_000_000;

/** The limiters and counts that all calls to one dependency share. */
export class Traffic implements Dependency, Limiters, TrafficGauge, TrafficControls {
  readonly name: string | undefined;
  readonly calls: Concurrency | undefined;
  readonly clock: Clock;
  readonly watched: Queue<CallState> = new Queue();
  readonly limits: readonly RateLimit[];
  readonly counts: Omit<Stats, 'queued'> = { calls: 0, retries: 0, gaveUp: 0, inFlight: 0 };
  readonly totals: Limiters['totals'] = { refusals: 0, hedges: 0, held: 0 };
  readonly hedging: HedgePolicy | undefined;
  failure: unknown;
  pacer: Pacing | undefined;
  private readonly policy: TrafficPolicy;
  private readonly key: string | undefined;
  private readonly arrange: (create: () => Pacer) => Pacing;
  private rate: RateLimiter | undefined;
  private breaker: Breaker | undefined;
  private limiter = UNLIMITED;
  /** The `setTimeout` under which the pacer and the breaker learnt what they know. */
  private timers: unknown;
  private ended = 0;
  /** Set by `stopRetrying`: who is to hear when no call is left. */
  private whenIdle: (() => void)[] | undefined;

  /** `key` tells it apart from others with the same `share`. `arrange` makes its pacing of pacers. */
  constructor(
    policy: TrafficPolicy,
    key?: string,
    arrange: Traffic['arrange'] = (create) => create(),
  ) {
    this.arrange = arrange;
    this.name = policy.name;
    this.policy = policy;
    this.key = key;
    this.limits = [policy.rateLimit ?? []].flat().map((limit) => ({ ...limit }));
    if (policy.cost) checkCost(policy.cost, this.limits);
    this.clock = policy.clock;
    if (policy.concurrency) this.calls = new Concurrency(policy.concurrency, MOST_WAITING);
    if (policy.hedge)
      this.hedging = new HedgePolicy(Object(policy.hedge).after, () => this.counts.inFlight);
    this.startAfresh();
    policy.observer?.onTraffic?.(this);
  }

  get queued(): number {
    return (this.pacer?.queued ?? 0) + (this.rate?.waiting.size ?? 0) + (this.calls?.queued ?? 0);
  }

  get limit(): TrafficGauge['limit'] {
    return this.pacer?.limit ?? { rate: Infinity, concurrency: Infinity };
  }

  get breakerState(): TrafficGauge['breakerState'] {
    return this.breaker?.state;
  }

  get isStopped(): boolean {
    return !!this.whenIdle;
  }

  get isBreakerOpen(): boolean {
    return !!this.breaker?.isRefusing && !instant.wait;
  }

  /** Whether no call is running or waiting. */
  get isIdle(): boolean {
    return this.counts.calls === this.ended;
  }

  /** Whether dropping it would forget no call, open breaker or spent rate limit. */
  get isDisposable(): boolean {
    return this.isIdle && this.breakerState !== 'open' && (this.rate?.isBlank ?? true);
  }

  stats(): Stats {
    return { ...this.counts, queued: this.queued };
  }

  async stopRetrying(): Promise<void> {
    this.whenIdle ??= [];
    this.wakeAll();
    if (!this.isIdle) await new Promise<void>((done) => this.whenIdle?.push(done));
  }

  get attempts(): Limiter {
    return instant.wait ? UNLIMITED : this.limiter;
  }

  tryStart(): Permit | undefined {
    const permit = this.calls || this.hedging ? undefined : this.attempts.tryAcquire?.();
    if (permit) {
      this.counts.calls++;
      this.counts.inFlight++;
    }
    return permit;
  }

  succeeded(permit: Permit): void {
    this.counts.inFlight--;
    this.failure = undefined;
    permit.release(WELL);
    this.callEnded();
  }

  admit(call: CallState): Admission {
    this.checkTimers();
    if (!call.attempts) this.counts.calls++;
    return new CallAdmission(this, call);
  }

  /** Each test under fake timers has a time of its own, in which the old state means nothing. */
  checkTimers(): void {
    if (this.timers !== setTimeout && this.clock === systemClock) this.startAfresh();
  }

  hedge<T>(call: CallState, first: Promise<T>): Promise<T> {
    return hedged(call as Call<T>, first, this.hedging as HedgePolicy, (request) =>
      this.acquireNow(request),
    );
  }

  /** A permit for one more attempt of a call, if one can be had without waiting. */
  private acquireNow(request: PermitRequest): Permit | undefined {
    const answer = this.attempts.acquire(request);
    // Cancelling the wait gives back whatever has been taken for it.
    if (typeof answer === 'function')
      answer((late) => typeof late === 'object' && late.release())();
    if (typeof answer !== 'object') return undefined;
    this.counts.inFlight++;
    this.counts.retries++;
    this.totals.hedges++;
    return {
      started: () => answer.started?.(),
      release: (sample) => {
        this.counts.inFlight--;
        if (sample?.health === 'throttled') this.totals.refusals++;
        answer.release(sample);
      },
    };
  }

  callEnded(): void {
    this.ended++;
    if (this.whenIdle && this.isIdle) this.whenIdle.splice(0).map((done) => done());
  }

  private startAfresh(): void {
    const { pacing = true, breaker, clock, random = () => Math.random() } = this.policy;
    const onOpen = (): void => this.wakeAll();
    this.timers = setTimeout;
    this.failure = undefined;
    if (pacing)
      this.pacer = this.arrange(
        () => new Pacer(pacing === true ? {} : pacing, followingTimers(clock), random),
      );
    if (breaker) this.breaker = new Breaker(breaker === true ? {} : breaker, clock, onOpen);
    if (this.limits.length || this.policy.share) this.rate = this.createRateLimiter();
    const limiters: Limiter[] = [this.pacer, this.rate, this.breaker].filter(
      (limiter) => !!limiter,
    );
    if (limiters.length) this.limiter = limiters.reduce(chain);
  }

  private createRateLimiter(): RateLimiter {
    const { limits, key, clock } = this;
    const { share } = this.policy;
    const budget = share?.join({
      limits,
      key,
      clock,
      waiting: () => rate.waiting,
      onRoom: () => rate.drain(),
      onRefusal: (wait) => this.pacer?.hear(wait),
    });
    const rate: RateLimiter = new RateLimiter(
      budget ?? new LocalBudget(limits),
      clock,
      MOST_WAITING,
    );
    return rate;
  }

  /** Has every waiting call check whether it is to go on. */
  wakeAll(): void {
    for (const call of [...this.watched]) call.wake();
  }
}
