import type { Verdict } from '../classify/classify.ts';
import type { Health } from '../classify/diagnosis.ts';
import type { Adapter } from './adapter.ts';
import { Attempt } from './attempt.ts';
import { Cancellation } from './cancellation.ts';
import { type Clock, systemClock } from './clock.ts';
import { TimeoutError } from './errors.ts';
import { checkVerdict } from './failure.ts';
import {
  type Admission,
  type CallState,
  type Dependency,
  NO_EVIDENCE,
  type Permit,
  type Refusal,
  type Sample,
  type Wait,
  WELL,
} from './limiter.ts';
import { endOfTurn } from './order.ts';
import type { Policy } from './policy.ts';
import { enclosingScope, openScopes, owners, runIn, type Scope } from './scope.ts';
import { runnerOf, type Task } from './task.ts';
import { FOR_WRITES, Write } from './write.ts';

/** Why a call may not go on, whatever its last failure was. */
export type Interruption = 'aborted' | 'timeout' | Refusal;

/** What a wait gives if the call was interrupted first. */
export const INTERRUPTED: unique symbol = Symbol();

const NO_ADAPTER = {};
const NO_SCOPES: Scope[] = [];

/** One call's running attempt, and whatever it is waiting for. How it ends is the loop's business. */
export class Call<T = unknown> implements CallState {
  readonly task: Task<T>;
  readonly adapter: Partial<Adapter<T>>;
  readonly policy: Partial<Policy>;
  readonly admission: Admission | undefined;
  /** Present only if something can end the call early. */
  readonly cancellation: Cancellation | undefined;
  readonly write: Write | undefined;
  parent: Scope | undefined;
  running: Attempt | undefined;
  /** The permit of the latest attempt, until it is known how that went. */
  permit: Permit | undefined;
  attempts = 0;
  /** Those of them that only met the limit that the pacer was searching for, and so do not count. */
  excused = 0;
  waited: number;
  health: Health | undefined;
  /** The last error. */
  error: unknown;
  #timeout: TimeoutError | undefined;
  #waitingSince: number;
  /** The latest wait: how to end it, how to cancel what it waits for, and when to do so. */
  #endWait: ((result: typeof INTERRUPTED) => void) | undefined;
  #cancelWait: (() => void) | undefined;
  #isOver: (() => unknown) | undefined;

  /** `first` is its first attempt, if that was made without it. */
  constructor(task: Task<T>, policy: Partial<Policy>, dependency?: Dependency, first?: Attempt) {
    const adapter: Partial<Adapter<T>> = typeof task === 'function' ? NO_ADAPTER : task;
    const parent = adapter.isBackground || first ? undefined : enclosingScope(policy.signal);
    this.task = task;
    this.adapter = adapter;
    this.policy = policy;
    this.parent = parent;
    this.running = first;
    // As initialisers these would be laid out as integers, and the first fraction would move them all.
    this.waited = this.#waitingSince = 0;
    if (first) this.attempts = 1;
    if (adapter.isWrite) this.write = new Write('pending', parent);
    const limits = parent ? openScopes(parent).filter((scope) => scope.isLimited) : NO_SCOPES;
    if (limits.length || policy.signal || policy.totalTimeout) {
      this.cancellation = new Cancellation(policy, limits, this.clock, this);
      // A scope forgets its abort when it closes, so the call must hear of it at once. And an outer
      // attempt that times out must hear at once what `shouldRetry` makes of that.
      if (limits.length || policy.shouldRetry) this.cancellation.listen();
    }
    this.admission = dependency?.admit(this);
  }

  get clock(): Clock {
    return this.policy.clock ?? systemClock;
  }

  get around(): Scope[] {
    return openScopes(this.parent);
  }

  /** Whether an abort or a deadline has ended the call, so that even its callbacks are cut short. */
  get cancelled(): 'aborted' | 'timeout' | undefined {
    const { cancellation } = this;
    return cancellation?.abort ? 'aborted' : cancellation?.expiry && 'timeout';
  }

  /** Why the call is to make no further attempt. */
  get interruption(): Interruption | undefined {
    const byScope = this.attempts ? this.cancellation?.stopReason(!!this.write) : undefined;
    return this.cancelled ?? byScope ?? this.admission?.refusal;
  }

  /** The error of a call whose deadline has passed. */
  get timeoutError(): TimeoutError {
    const limit = this.cancellation?.expiry === 'own' ? 'totalTimeout' : "its scope's timeout";
    this.#timeout ??= new TimeoutError(`The call ran out of ${limit}`, { cause: this.error });
    return this.#timeout;
  }

  /** The permit for the next attempt, if it needs one; or why it cannot be made; or a wait for either. */
  acquire(): Permit | Interruption | Promise<unknown> | undefined {
    const answer = this.interruption ?? this.admission?.acquire();
    return typeof answer === 'function' ? this.wait(answer) : (answer ?? this.admission?.refusal);
  }

  /** Makes the next attempt. */
  attempt(permit: Permit | undefined): Promise<T> {
    const { policy, cancellation } = this;
    const { attemptTimeout, hedge } = policy;
    if (policy.job && !this.attempts) cancellation?.startDeadline(policy.totalTimeout);
    const attempt = new Attempt(++this.attempts, this.parent, permit);
    this.running = attempt;
    this.#cancelWait = this.#endWait = undefined;
    if (this.write) attempt.write = this.write;
    if (this.admission?.place) attempt.place = this.admission.place;
    if (policy.idempotent) attempt.hidesWrites = true;
    if (cancellation || attemptTimeout || hedge) attempt.limit(cancellation);
    if (attemptTimeout) attempt.startTimer(attemptTimeout, this.clock);
    const run = runnerOf(this.task, policy.until);
    const argument = typeof this.task === 'function' && !policy.job ? attempt.context : attempt;
    const canTimeOut = attemptTimeout || policy.totalTimeout || cancellation?.scopes.length;
    const race = canTimeOut && !this.adapter.mustSettle ? attempt.race() : undefined;
    const operation = runIn(attempt, run, argument as never);
    permit?.started?.();
    const outcome = race ? race(operation) : operation;
    return hedge && this.attempts === 1 && this.admission ? this.admission.hedge(outcome) : outcome;
  }

  /** Ends the running attempt. Its permit is still to be released. */
  endAttempt(): Attempt {
    const attempt = this.running as Attempt;
    this.running = undefined;
    this.permit = attempt.permit;
    attempt.end();
    return attempt;
  }

  /** Tells the limiters how the latest attempt went, once. */
  release(sample: Sample): void {
    const { permit } = this;
    this.permit = undefined;
    this.health = sample.health;
    const wasSearch = permit && this.admission?.release(permit, sample);
    if (wasSearch && !this.policy.maxAttempts) this.excused++;
  }

  succeed(value: T): T {
    const { shouldRetry, idempotent } = this.policy;
    if (shouldRetry && FOR_WRITES in shouldRetry && !idempotent) new Write('applied', this.parent);
    this.endAttempt();
    this.release(this.adapter.sample?.() ?? WELL);
    this.close();
    return value;
  }

  startWaiting(): void {
    this.#waitingSince = this.clock.now();
  }

  /** Adds the time since the last count to `waited`, and no less than `least`. */
  countWait(least: number): void {
    if (!this.attempts) return;
    const since = this.#waitingSince;
    this.startWaiting();
    this.waited += Math.max(least, this.#waitingSince - since);
  }

  /** Asks `shouldRetry`. Until it answers, the attempts around the call must assume the worst. */
  ask(error: unknown): Promise<Verdict> {
    const verdict = (async () =>
      checkVerdict(await this.policy.shouldRetry?.(error, { attempt: this.attempts })))();
    const write = new Write('undecided', this.parent);
    const answered = verdict.then(
      (answer) => write.set(answer === 'unsafe' ? 'unknown' : 'none'),
      () => write.set('none'),
    );
    for (const scope of write.scopes)
      scope.verdicts = scope.verdicts?.then(() => answered) ?? answered;
    return verdict;
  }

  /** Waits until `begin` calls back, or until `isOver`: by default, until the call is interrupted. */
  wait<V>(begin: Wait<V>, isOver?: () => unknown): Promise<V | typeof INTERRUPTED> {
    return new Promise((resolve) => {
      this.#cancelWait = undefined;
      this.#cancelWait = begin(resolve);
      this.#endWait = resolve;
      this.#isOver = isOver;
      this.admission?.watch();
      this.cancellation?.listen();
      this.wake();
    });
  }

  /** Ends the latest wait, if it is to end. One that has already ended is none the worse. */
  wake(): void {
    const cancel = this.#cancelWait;
    if (!cancel || !(this.#isOver ? this.#isOver() : this.interruption)) return;
    this.#cancelWait = undefined;
    this.#endWait?.(INTERRUPTED);
    cancel();
  }

  /** Awaits a user's callback, unless `isOver` first: by default, unless the call is cancelled. */
  callBack<V>(
    callback: () => V | PromiseLike<V>,
    isOver: () => unknown = () => this.cancelled,
  ): Promise<V | typeof INTERRUPTED> {
    return this.wait<V | Promise<V>>((done) => {
      const outcome = (async () => await callback())();
      outcome.then(done, () => done(outcome));
      return () => {};
    }, isOver) as Promise<V | typeof INTERRUPTED>;
  }

  /** Passes news from `cancellation` on to whatever is in progress. */
  interrupt(): void {
    const { abort, expiry } = this.cancellation as Cancellation;
    const { running } = this;
    // A timeout leads back to its attempt even through a signal that was only derived from it.
    const timedOutAttempt = owners.get(abort?.reason as object);
    this.parent ??= timedOutAttempt;
    this.write?.reportTo(timedOutAttempt);
    this.wake();
    if (!running) return;

    if (abort && !running.abort) {
      if (timedOutAttempt && this.policy.shouldRetry) void this.ask(abort.reason);
      running.cancel(abort.reason);
    }
    if (!expiry) return;
    const expire = (): unknown => this.running === running && running.timeOut(this.timeoutError);
    // The calls inside share the deadline, and their fallbacks get their chance first.
    if (expiry === 'inherited' && running.listeners?.size) void endOfTurn().then(expire);
    else expire();
  }

  /** There will be no more attempts. */
  leave(): void {
    if (this.permit) this.release(NO_EVIDENCE);
    this.admission?.leave();
    if (this.write?.state === 'pending') this.write.set('none');
  }

  close(): void {
    this.leave();
    this.cancellation?.close();
    this.admission?.close();
  }
}
