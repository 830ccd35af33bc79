import type { Call } from '../retry/call.ts';
import type { Gate, Health } from '../retry/gate.ts';
import type { TrafficGauge } from '../retry/options.ts';
import type { Policy } from '../retry/policy.ts';
import { Breaker } from './breaker.ts';
import { Concurrency } from './concurrency.ts';
import type { TrafficOptions } from './options.ts';
import { type Load, Pacer } from './pacer.ts';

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

/** A policy that has been checked against `TRAFFIC_RULES`. */
export type TrafficPolicy = Policy & TrafficOptions;

/** The state that all calls to one dependency share. Pass it to `execute` as the gate. */
export class Traffic implements Gate, Load, TrafficGauge {
  readonly name: string | undefined;
  private readonly pacer: Pacer | undefined;
  private readonly breaker: Breaker | undefined;
  private readonly concurrency: Concurrency | undefined;
  private calls = 0;
  private ended = 0;
  private retries = 0;
  private gaveUp = 0;
  private inFlight = 0;

  constructor(policy: TrafficPolicy) {
    const { pacing = true, breaker, concurrency, clock, random = () => Math.random() } = policy;
    this.name = policy.name;
    if (pacing) this.pacer = new Pacer(pacing === true ? {} : pacing, this, clock, random);
    if (breaker) this.breaker = new Breaker(breaker === true ? {} : breaker, clock);
    if (concurrency) this.concurrency = new Concurrency(concurrency);
    policy.observer?.onTraffic?.(this);
  }

  get queued(): number {
    return (this.pacer?.queued ?? 0) + (this.concurrency?.queued ?? 0);
  }

  get breakerState(): TrafficGauge['breakerState'] {
    return this.breaker?.state;
  }

  get inProgress(): number {
    return this.calls - this.ended - (this.concurrency?.queued ?? 0);
  }

  get crowded(): boolean {
    return !!this.concurrency?.queued && this.inFlight > 0;
  }

  /** Whether no call is running or waiting. */
  get isIdle(): boolean {
    return this.calls === this.ended;
  }

  stats(): Stats {
    const { calls, retries, gaveUp, inFlight, queued } = this;
    return { calls, retries, gaveUp, inFlight, queued };
  }

  admit(call: Call): Promise<unknown> | undefined {
    this.calls++;
    return this.concurrency && !call.reason ? this.concurrency.enter(call) : undefined;
  }

  hold(call: Call): Promise<unknown> | undefined {
    // A breaker that is not closed decides alone, and at once.
    return this.breaker?.isClosed === false ? undefined : this.pacer?.hold(call);
  }

  attemptStarting(call: Call): void {
    if (this.breaker && !this.breaker.permit(call)) return;
    this.inFlight++;
    if (call.attempts) this.retries++;
    this.pacer?.attemptStarting(call);
  }

  attemptEnded(call: Call, health: Health): void {
    this.inFlight--;
    this.breaker?.record(call, health);
    this.pacer?.attemptEnded(call, health);
    if (this.breaker?.isClosed === false) this.pacer?.sendAll();
  }

  release(call: Call): void {
    this.ended++;
    if (call.reason && call.reason !== 'aborted') this.gaveUp++;
    if (!call.ticket) return;
    this.pacer?.release(call);
    this.concurrency?.leave(call);
  }
}
