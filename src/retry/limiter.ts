import type { Schedule } from '../backoff/schedule.ts';
import type { Health } from '../classify/diagnosis.ts';

/** What a limiter is told about the call that wants a permit. */
export interface PermitRequest {
  /** Attempts that the call has made so far. */
  readonly attempts: number;
  /** What the latest of them showed; `undefined` before the first. */
  readonly health?: Health;
  /** Milliseconds that it has spent between attempts so far, and the part of that spent held. */
  readonly waited?: number;
  readonly held?: number;
  /** Its schedule, and whether it has a `fallback`, which bound how long it may be held. */
  readonly policy: Schedule & { readonly fallback?: unknown };
}

/** How an attempt went. */
export interface Sample {
  readonly health: Health;
  /** The wait that the server asked for, in milliseconds. */
  readonly after?: number | undefined;
}

export const WELL: Sample = { health: 'well' };

/** The right to go ahead. It is released exactly once: with no sample if it was not used. */
export interface Permit {
  /** The limiter will hold this call no more, so a failure ends it as `'paced'`. */
  readonly isLast?: boolean;
  release(sample?: Sample): void;
}

export type Refusal = 'paced' | 'queue-full' | 'circuit-open' | 'stopped';

/** Begins a wait that ends by calling `done`, and gives the function that cancels it. */
export type Wait<T> = (done: (result: T) => void) => () => void;

/** Says when work may start. It sees numbers only: never a call, a promise or an error. */
export interface Limiter {
  /** Gives a permit, a refusal, or the wait for one of them, which the caller begins at once. */
  acquire(request: PermitRequest): Permit | Refusal | Wait<Permit | Refusal>;
  /** A permit for a first attempt, if one can be given at once without knowing the call. */
  tryAcquire?(): Permit | undefined;
}

/** A call, as far as `Dependency.waiting` needs it. */
export interface Waiter {
  refuse(refusal: Refusal): void;
}

/** What the calls to one dependency share, as the loop sees it. */
export interface Dependency {
  /** A call holds one of these permits from before its first attempt until after its last. */
  readonly calls: Limiter | undefined;
  /** Each attempt needs one of these. */
  readonly attempts: Limiter;
  /** The calls that are backing off or held, so that they can be refused at once. */
  readonly waiting: Set<Waiter>;
  /** Kept up to date by the calls. */
  readonly counts: Record<'calls' | 'retries' | 'gaveUp' | 'inFlight', number>;
  /** Why a call that has made so many attempts should not even wait for another. */
  refusal(attempts: number): Refusal | undefined;
  /** The error of a call that ends for `reason`, unless that is simply its `last` one. */
  errorFor(reason: string, last: ErrorOptions | undefined): Error | undefined;
  /** Begins a call and its first attempt in one step, if that needs no waiting. */
  tryStart(): Permit | undefined;
  /** Ends such a call, whose first attempt has succeeded. */
  succeeded(permit: Permit): void;
  /** Once for any other call, when it settles. */
  callEnded(): void;
}
