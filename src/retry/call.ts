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
  type Permit,
  type Refusal,
  type Sample,
  type Wait,
  WELL,
} from './limiter.ts';
import { endOfTurn } from './order.ts';
import type { Policy } from './policy.ts';
import { enclosingScope, openScopes, owners, type Scope } from './scope.ts';
import { start, type Task } from './task.ts';
import { Write } from './write.ts';

/** Why a call may not go on, whatever its last failure was. */
export type Interruption = 'aborted' | 'timeout' | Refusal;

/** What a wait gives if the call was interrupted first. */
export const INTERRUPTED: unique symbol = Symbol();

const NO_ADAPTER = {};
const NO_SCOPES: Scope[] = [];

/** One call's running attempt, and whatever it is waiting for. How it ends is the loop's business. */
export class Call<T = unknown> implements CallState {
  readonly adapter: Partial<Adapter<T>>;
  readonly policy: Partial<Policy>;
  readonly admission: Admission | undefined;
  /** Present only if something can end the call early. */
  readonly cancellation: Cancellation | undefined;
  readonly write: Write | undefined;
  parent: Scope | undefined;
  running: Attempt | undefined;
  attempts = 0;
  waited = 0;
  health: Health | undefined;
  /** The last error. */
  error: unknown;
  wake: (() => void) | undefined;
  readonly #task: Task<T>;
  #timeout: TimeoutError | undefined;

  /** `first` is its first attempt, if that was made without it. */
  constructor(task: Task<T>, policy: Partial<Policy>, dependency?: Dependency, first?: Attempt) {
    const adapter: Partial<Adapter<T>> = typeof task === 'function' ? NO_ADAPTER : task;
    const parent = adapter.isBackground || first ? undefined : enclosingScope(policy.signal);
    this.#task = task;
    this.adapter = adapter;
    this.policy = policy;
    this.parent = parent;
    this.running = first;
    if (first) this.attempts = 1;
    if (adapter.isWrite) this.write = new Write('pending', parent);
    const limits = parent ? openScopes(parent).filter((scope) => scope.isLimited) : NO_SCOPES;
    if (limits.length || policy.signal || policy.totalTimeout) {
      this.cancellation = new Cancellation(policy, limits, this.clock, this);
      // An outer attempt that times out must hear at once what `shouldRetry` makes of that.
      if (policy.shouldRetry) this.cancellation.listen();
    }
    this.admission = dependency?.admit(this);
  }

  get clock(): Clock {
    return this.policy.clock ?? systemClock;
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
    const { attemptTimeout } = policy;
    const attempt = new Attempt(++this.attempts, this.parent, permit);
    this.running = attempt;
    if (this.write) attempt.write = this.write;
    if (cancellation || attemptTimeout) attempt.limit(cancellation, attemptTimeout, this.clock);
    const canTimeOut = attemptTimeout || policy.totalTimeout || cancellation?.scopes.length;
    if (!canTimeOut || this.adapter.mustSettle) return start(this.#task, policy, attempt);
    return new Promise((resolve, reject) => {
      attempt.abandon = reject;
      attempt.operation = start(this.#task, policy, attempt);
      // Async stack traces follow this chain only if `resolve` is passed as it is.
      attempt.operation.then(resolve as () => void, reject);
    });
  }

  /** Ends the running attempt. Its permit is still to be released. */
  endAttempt(): Attempt {
    const attempt = this.running as Attempt;
    this.running = undefined;
    attempt.end();
    return attempt;
  }

  release({ permit }: Attempt, sample: Sample): void {
    if (permit) this.admission?.release(permit, sample);
  }

  succeed(value: T): T {
    this.release(this.endAttempt(), WELL);
    this.close();
    return value;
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
      let cancel: (() => void) | undefined;
      const wake = (): void => {
        if (!cancel || !(isOver ? isOver() : this.interruption)) return;
        end(INTERRUPTED);
        cancel();
      };
      const end = (result: V | typeof INTERRUPTED): void => {
        if (this.wake === wake) this.wake = undefined;
        resolve(result);
      };
      this.wake = wake;
      cancel = begin(end);
      this.admission?.watch();
      this.cancellation?.listen();
      this.wake?.();
    });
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
    this.wake?.();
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
    this.admission?.leave();
    if (this.write?.state === 'pending') this.write.set('none');
  }

  close(): void {
    this.leave();
    this.cancellation?.close();
    this.admission?.close();
  }
}
