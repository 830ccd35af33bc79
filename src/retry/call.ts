import type { Verdict } from '../classify/classify.ts';
import type { Health } from '../classify/diagnosis.ts';
import type { Adapter } from './adapter.ts';
import { Attempt } from './attempt.ts';
import { Cancellation } from './cancellation.ts';
import { type Clock, systemClock } from './clock.ts';
import { NotReadyError, permanent, TimeoutError } from './errors.ts';
import { checkVerdict } from './failure.ts';
import {
  type Dependency,
  type Limiter,
  type Permit,
  type PermitRequest,
  type Refusal,
  type Sample,
  type Wait,
  type Waiter,
  WELL,
} from './limiter.ts';
import type { Operation } from './options.ts';
import { endOfTurn } from './order.ts';
import type { Policy } from './policy.ts';
import { enclosingScope, openScopes, owners, runIn, type Scope } from './scope.ts';
import { Write } from './write.ts';

/** What a call tries: a user's operation, or an adapter's work. */
export type Task<T> = Operation<T> | Adapter<T>;

/** Why a call may not go on, whatever its last failure was. */
export type Interruption = 'aborted' | 'timeout' | Refusal;

/** What a wait gives if the call was interrupted first. */
export const INTERRUPTED: unique symbol = Symbol();

const NO_ADAPTER = {};

/**
 * One call's resources: its permits, its running attempt and whatever it is waiting for. How it ends
 * is the loop's business. Fields are only declared, because initialisers slow every call down.
 */
export class Call<T = unknown> implements PermitRequest, Waiter {
  declare readonly task: Task<T>;
  declare readonly adapter: Partial<Adapter<T>>;
  declare readonly policy: Partial<Policy>;
  declare readonly dependency: Dependency | undefined;
  declare parent: Scope | undefined;
  /** Present only if something can end the call early. */
  declare cancellation: Cancellation | undefined;
  declare write?: Write;
  declare attempts: number;
  declare running: Attempt | undefined;
  declare health?: Health;
  declare waited?: number;
  declare held?: number;
  /** Milliseconds spent held before the first attempt. */
  declare queued?: number;
  /** The last error. */
  declare error?: unknown;
  declare private timeout?: TimeoutError;
  declare private refusal?: Refusal;
  /** Its permit from `dependency.calls`, and one from `dependency.attempts` that is yet to be used. */
  declare private place?: Permit | undefined;
  declare private permit: Permit | undefined;
  /** Has the wait in progress check whether it is to end. */
  declare private wake?: (() => void) | undefined;

  /** `first` is its first attempt, if that was made without it. */
  constructor(task: Task<T>, policy: Partial<Policy>, dependency?: Dependency, first?: Attempt) {
    const adapter: Partial<Adapter<T>> = typeof task === 'function' ? NO_ADAPTER : task;
    const parent = adapter.isBackground || first ? undefined : enclosingScope(policy.signal);
    this.task = task;
    this.adapter = adapter;
    this.policy = policy;
    this.dependency = dependency;
    this.parent = parent;
    this.attempts = first ? 1 : 0;
    this.running = first;
    this.permit = this.cancellation = undefined;
    if (dependency && !first) dependency.counts.calls++;
    if (parent || policy.signal || policy.totalTimeout || adapter.isWrite) this.enterScopes();
  }

  private enterScopes(): void {
    const { policy, parent } = this;
    if (this.adapter.isWrite) this.write = new Write('pending', parent);
    const limits = openScopes(parent).filter((scope) => scope.isLimited);
    if (!limits.length && !policy.signal && !policy.totalTimeout) return;
    this.cancellation = new Cancellation(policy, limits, this.clock, this);
    // An outer attempt that times out must hear at once what `shouldRetry` makes of that.
    if (policy.shouldRetry) this.cancellation.listen();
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
    // A permit in hand may be the very probe for which the breaker is refusing others.
    return (
      (this.cancellation && this.byCancellation()) ??
      this.refusal ??
      (this.permit ? undefined : this.dependency?.refusal(this.attempts))
    );
  }

  private byCancellation(): Interruption | undefined {
    const isWrite = !!this.adapter.isWrite;
    return this.cancelled ?? (this.attempts ? this.cancellation?.stopReason(isWrite) : undefined);
  }

  /** The error of a call whose deadline has passed. */
  get timeoutError(): TimeoutError {
    const limit = this.cancellation?.expiry === 'own' ? 'totalTimeout' : "its scope's timeout";
    this.timeout ??= new TimeoutError(`The call ran out of ${limit}`, { cause: this.error });
    return this.timeout;
  }

  /** Gets the permits for the next attempt, or says why not. After a promise, ask again. */
  acquire(): Interruption | Promise<unknown> | undefined {
    const { dependency, interruption } = this;
    if (interruption || this.permit || !dependency) return interruption;
    if (dependency.calls && !this.place) return this.takePlace(dependency.calls);
    const answer = dependency.attempts.acquire(this);
    if (typeof answer !== 'object') return this.hold(answer, 'permit');
    this.permit = answer;
    return undefined;
  }

  private takePlace(calls: Limiter): Interruption | Promise<unknown> | undefined {
    const answer = calls.acquire(this);
    if (typeof answer !== 'object') return this.hold(answer, 'place');
    this.place = answer;
    return this.acquire();
  }

  private hold(
    wait: Refusal | Wait<Permit | Refusal>,
    slot: 'place' | 'permit',
  ): Refusal | Promise<unknown> {
    if (typeof wait === 'string') return wait;
    const since = this.clock.now();
    return this.wait<void>((done) =>
      wait((answer) => {
        if (typeof answer === 'string') this.refusal = answer;
        else this[slot] = answer;
        done();
      }),
    ).then(() => {
      const time = this.clock.now() - since;
      if (!this.attempts) this.queued = (this.queued ?? 0) + time;
      else [this.held, this.waited] = [(this.held ?? 0) + time, (this.waited ?? 0) + time];
    });
  }

  refuse(refusal: Refusal): void {
    this.refusal = refusal;
    this.wake?.();
  }

  /** Makes the next attempt. */
  attempt(): Promise<T> {
    const { policy, dependency } = this;
    const attempt = new Attempt(++this.attempts, this.parent, this.permit);
    this.running = attempt;
    this.permit = undefined;
    if (dependency) {
      dependency.counts.inFlight++;
      if (this.attempts > 1) dependency.counts.retries++;
    }
    if (this.write) attempt.write = this.write;
    return this.cancellation || policy.attemptTimeout
      ? this.startLimited(attempt)
      : start(this.task, policy, attempt);
  }

  private startLimited(attempt: Attempt): Promise<T> {
    const { task, policy, cancellation } = this;
    attempt.isLimited = true;
    attempt.cancellation = cancellation;
    if (policy.attemptTimeout) attempt.limitTo(policy.attemptTimeout, this.clock);
    const canTimeOut = policy.attemptTimeout || policy.totalTimeout || cancellation?.scopes.length;
    if (!canTimeOut || this.adapter.mustSettle) return start(task, policy, attempt);
    return new Promise((resolve, reject) => {
      attempt.abandon = reject;
      attempt.operation = start(task, policy, attempt);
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

  release(attempt: Attempt, sample: Sample): void {
    const { permit } = attempt;
    if (!permit) return;
    attempt.permit = undefined;
    (this.dependency as Dependency).counts.inFlight--;
    permit.release(sample);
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

  /** Waits until `begin` calls back, or until `isOver`. */
  wait<V>(begin: Wait<V>, isOver?: () => unknown): Promise<V | typeof INTERRUPTED> {
    // Only the wait for an attempt is the dependency's to end.
    const waiting = isOver ? undefined : this.dependency?.waiting;
    return new Promise((resolve) => {
      let hasEnded = false;
      const end = (result: V | typeof INTERRUPTED): void => {
        if (hasEnded) return;
        hasEnded = true;
        this.wake = undefined;
        waiting?.delete(this);
        resolve(result);
      };
      const cancel = begin(end);
      if (hasEnded) return;
      waiting?.add(this);
      this.wake = () => {
        if (!(isOver ? isOver() : this.interruption)) return;
        end(INTERRUPTED);
        cancel();
      };
      this.cancellation?.listen();
      this.wake?.();
    });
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

  /** Gives back the permits that it holds: there will be no more attempts. */
  releaseAll(): void {
    const { permit, place } = this;
    this.permit = this.place = undefined;
    permit?.release();
    place?.release();
    if (this.write?.state === 'pending') this.write.set('none');
  }

  close(): void {
    if (this.permit || this.place || this.write) this.releaseAll();
    this.cancellation?.close();
    this.dependency?.callEnded();
  }
}

/** Runs the task inside its attempt's scope. */
export function start<T>(
  task: Task<T>,
  { until, idempotent }: Partial<Policy>,
  attempt: Attempt,
): Promise<T> {
  if (idempotent) attempt.hidesWrites = true;
  try {
    const outcome = Promise.resolve(
      typeof task === 'function' ? runIn(attempt, task, attempt.context) : adapt(task, attempt),
    );
    return until ? poll(outcome, until) : outcome;
  } catch (error) {
    return Promise.reject(error);
  }
}

function adapt<T>(adapter: Adapter<T>, attempt: Attempt): T | PromiseLike<T> {
  return runIn(attempt, () => adapter.attempt(attempt), undefined);
}

async function poll<T>(outcome: Promise<T>, until: NonNullable<Policy['until']>): Promise<T> {
  const value = await outcome;
  try {
    if (await until(value)) return value;
  } catch (error) {
    throw permanent(error);
  }
  throw new NotReadyError(value);
}
