import { Attempt } from './attempt.ts';
import { type Clock, systemClock } from './clock.ts';
import { Cutoff, type Interrupt } from './cutoff.ts';
import type { Gate, Health } from './gate.ts';
import { nextMoment } from './ledger.ts';
import type { GiveUpReason } from './options.ts';
import type { Policy } from './policy.ts';

/** An operation as adapters write it, with the whole `Attempt` in view. */
export type Work<T> = (attempt: Attempt) => T | PromiseLike<T>;

/**
 * The state of one call. What follows a failure is the loop's business.
 * Fields are only declared, because initialisers slow every call down.
 */
export class Call<T = unknown> {
  declare readonly work: Work<T>;
  declare readonly policy: Partial<Policy>;
  declare gate: Gate | undefined;
  /** The gate's own notes on this call. */
  declare ticket: unknown;
  declare attempts: number;
  /** The ledger's moment at which the latest attempt began. */
  declare moment: number;
  /** The attempt in progress. */
  declare running: Attempt | undefined;
  /** Set once there are to be no more attempts. */
  declare reason: GiveUpReason | 'aborted' | undefined;
  /** The last error. */
  declare error: unknown;
  declare private unreported: boolean;
  /** Present only if something can cut the call short. */
  declare cutoff: Cutoff | undefined;

  constructor(work: Work<T>, policy: Partial<Policy>, gate: Gate | undefined) {
    this.work = work;
    this.policy = policy;
    this.gate = gate;
    this.attempts = this.moment = 0;
    this.unreported = false;
    this.ticket = this.running = this.reason = this.error = this.cutoff = undefined;
    if (policy.signal || policy.attemptTimeout || policy.totalTimeout)
      this.cutoff = new Cutoff(this);
  }

  get clock(): Clock {
    return this.policy.clock ?? systemClock;
  }

  /**
   * Makes the next attempt. If the call has stopped, it rejects and leaves `running` unset. The
   * work is called from here, since every frame above it is paid for in each error's stack trace.
   */
  attempt(): Promise<T> {
    if (!this.reason) this.gate?.attemptStarting(this);
    if (this.reason) return Promise.reject();
    const { work } = this;
    const attempt = new Attempt(++this.attempts, this.cutoff);
    this.running = attempt;
    this.unreported = true;
    this.moment = nextMoment();
    const race = this.cutoff?.limit<T>(attempt);
    let outcome: Promise<T>;
    try {
      outcome = Promise.resolve(work(attempt));
    } catch (error) {
      outcome = Promise.reject(error);
    }
    return race ? race(outcome) : outcome;
  }

  succeed(value: T): T {
    this.reason = undefined;
    this.settle();
    this.report('good');
    this.close();
    return value;
  }

  /** The attempt is over: from here on nothing times it out or aborts its signal. */
  settle(): void {
    this.running = undefined;
    this.cutoff?.settle();
  }

  /** Tells the gate how the last attempt went, once. */
  report(health: Health): void {
    if (!this.unreported) return;
    this.unreported = false;
    this.gate?.attemptEnded(this, health);
  }

  /** Allows no more attempts. The first reason stands. */
  stop(reason: GiveUpReason, error: unknown = this.error): void {
    if (this.reason) return;
    this.reason = reason;
    this.error = error;
  }

  /**
   * Waits until `begin` calls back, the caller aborts or `totalTimeout` runs out. In the last two
   * cases the function that `begin` returned is called, even if it has already called back.
   */
  wait<V>(
    begin: (resolve: (value: V) => void, reject: (error: unknown) => void) => Interrupt,
  ): Promise<V | undefined> {
    return new Promise((resolve, reject) => {
      const cancel = begin(resolve, reject);
      this.cutoff?.watch((cause) => {
        cancel(cause);
        resolve(undefined);
      });
    });
  }

  /** Gives back whatever the call holds at the gate. */
  leaveGate(): void {
    this.report('unknown');
    this.gate?.release(this);
    this.gate = undefined;
  }

  close(): void {
    this.cutoff?.close();
    this.leaveGate();
  }
}
