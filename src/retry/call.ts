import { onAbort } from './abort.ts';
import { Attempt } from './attempt.ts';
import { TimeoutError } from './errors.ts';
import type { Gate, Health } from './gate.ts';
import { nextMoment } from './ledger.ts';
import type { GiveUpReason } from './options.ts';
import type { Policy } from './policy.ts';

/** An operation as adapters write it, with the whole `Attempt` in view. */
export type Work<T> = (attempt: Attempt) => T | PromiseLike<T>;

type Cancel = () => void;
type Interrupt = (cause: unknown) => void;

/**
 * The state of one call, and the means to cut it short. What follows a failure is the loop's
 * business. Fields are only declared, because initialisers slow every call down.
 */
export class Call<T = unknown> {
  declare readonly work: Work<T>;
  declare readonly policy: Policy;
  declare private gate: Gate | undefined;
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
  /** When `totalTimeout` runs out, by the policy's clock. */
  declare deadline: number | undefined;
  declare cancelDeadline: Cancel | undefined;
  declare private cancelAttemptTimeout: Cancel | undefined;
  declare private stopListening: Cancel | undefined;
  /** Stops waiting for the attempt, wait or callback in progress. */
  declare private interrupt: Interrupt | undefined;
  declare private unreported: boolean;
  declare private closed: boolean;

  constructor(work: Work<T>, policy: Policy, gate: Gate | undefined) {
    this.work = work;
    this.policy = policy;
    this.gate = gate;
    this.attempts = this.moment = 0;
    this.unreported = this.closed = false;
    this.ticket = this.running = this.reason = this.error = this.deadline = undefined;
    this.cancelDeadline = this.cancelAttemptTimeout = this.stopListening = undefined;
    this.interrupt = undefined;
  }

  /** Starts `totalTimeout`, and makes the first attempt when the gate allows. */
  start(): Promise<T> {
    const { signal, totalTimeout, clock } = this.policy;
    if (signal?.aborted) this.reason = 'aborted';
    if (totalTimeout) {
      this.deadline = clock.now() + totalTimeout;
      this.cancelDeadline = clock.schedule(this.expire.bind(this), totalTimeout);
    }
    const admitted = this.gate?.admit(this);
    return admitted ? admitted.then(this.attempt.bind(this)) : this.attempt();
  }

  /** Makes the next attempt. If the call has stopped, it rejects and leaves `running` unset. */
  attempt(): Promise<T> {
    if (!this.reason) this.gate?.attemptStarting(this);
    if (this.reason) return Promise.reject();
    const attempt = new Attempt(++this.attempts, this);
    this.running = attempt;
    this.unreported = true;
    this.moment = nextMoment();
    const { attemptTimeout, totalTimeout } = this.policy;
    return attemptTimeout || totalTimeout ? this.runTimed(attempt) : this.run(attempt);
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
    this.cancelAttemptTimeout?.();
    this.running = this.interrupt = undefined;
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
      if (!this.policy.signal && !this.policy.totalTimeout) return;
      this.interrupt = (cause) => {
        cancel(cause);
        resolve(undefined);
      };
      this.listen();
    });
  }

  /** Watches the caller's signal. Put off until it matters, because listening is slow. */
  listen(): void {
    const { signal } = this.policy;
    if (!signal || this.closed) return;
    if (signal.aborted) this.abort();
    else this.stopListening ??= onAbort(signal, this.abort.bind(this));
  }

  /** Gives back whatever the call holds at the gate. */
  leaveGate(): void {
    this.report('unknown');
    this.gate?.release(this);
    this.gate = undefined;
  }

  close(): void {
    this.closed = true;
    this.cancelDeadline?.();
    this.stopListening?.();
    this.leaveGate();
  }

  private run(attempt: Attempt): Promise<T> {
    const { work } = this;
    try {
      return Promise.resolve(work(attempt));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private runTimed(attempt: Attempt): Promise<T> {
    const { attemptTimeout, clock } = this.policy;
    return new Promise((resolve, reject) => {
      const timeOut: Interrupt = (cause) => {
        if (!attempt.mustSettle) reject(cause);
        attempt.abort(cause);
      };
      this.interrupt = timeOut;
      if (attemptTimeout) {
        this.cancelAttemptTimeout = clock.schedule(
          () => timeOut(new TimeoutError(`The attempt timed out after ${attemptTimeout} ms`)),
          attemptTimeout,
        );
      }
      // Async stack traces follow this chain only if `resolve` is passed as it is.
      this.run(attempt).then(resolve, reject);
    });
  }

  private abort(): void {
    const cause: unknown = this.policy.signal?.reason;
    if (this.running) {
      this.running.abort(cause);
    } else {
      this.reason = 'aborted';
      this.interrupt?.(cause);
    }
  }

  private expire(): void {
    const timeout = new TimeoutError('The call ran out of totalTimeout', { cause: this.error });
    this.stop('timeout', this.attempts ? this.error : timeout);
    this.interrupt?.(timeout);
  }
}
