import type { Schedule } from '../backoff/schedule.ts';
import type { Health, Quota } from '../classify/diagnosis.ts';

/** What one attempt uses of each `rateLimit` that has a `unit`, such as `{ tokens: 1200 }`. */
export type Cost = Readonly<Record<string, number>>;

/** The job that a call is an item of. Its operation takes the `Attempt`, and makes its own context. */
export interface JobControl {
  /** Why an item that has made so many attempts is to make no more. */
  refusal(attempts: number): 'aborted' | 'stopped' | undefined;
}

/** Whoever a dependency's 429s are meant for: all its callers, or those with one credential. */
export interface Account {
  /** The latest error that has shown trouble, until an attempt succeeds. */
  failure: unknown;
}

/** A scope around a call. If it is an attempt, its own call may have a `place` under `concurrency`. */
export interface Holder {
  readonly isOpen: boolean;
  readonly place?: Permit;
}

/** What a limiter is told about the call that wants a permit. */
export interface PermitRequest {
  /** Attempts that the call has made so far. */
  readonly attempts: number;
  /** What the latest of them showed; `undefined` before the first. */
  readonly health: Health | undefined;
  /** Milliseconds between attempts so far, and the part of that spent held. `rateLimit`'s are left out. */
  readonly waited: number;
  readonly held: number;
  /** The pacer's note of the call's latest attempt, kept here so that the pacer holds on to no call. */
  memo?: unknown;
  /** The open scopes around it. */
  readonly around?: readonly Holder[] | undefined;
  /** Its schedule, and whether it has a `fallback`, which bound how long it may be held. */
  readonly policy: Schedule & {
    readonly fallback?: unknown;
    readonly maxRetryAfter?: number | undefined;
    readonly cost?: Cost | undefined;
    readonly job?: JobControl | undefined;
    readonly account?: Account | undefined;
  };
}

/** How an attempt went. */
export interface Sample {
  readonly health: Health;
  /** The wait that the server asked for, in milliseconds. */
  readonly after?: number | undefined;
  /** What the response's headers say is left, on a success too. Only `createFetch` reads them. */
  readonly quota?: Quota | undefined;
}

export const WELL: Sample = { health: 'well' };
export const NO_EVIDENCE: Sample = { health: 'unknown' };

/** The right to go ahead. It is released exactly once: with no sample if it was not used. */
export interface Permit {
  /** The limiter will hold this call no more, so a failure ends it as `'paced'`. */
  readonly isLast?: boolean;
  /** Milliseconds of the wait for it that were due to `rateLimit`. */
  readonly queued?: number;
  /** Its attempt has just begun. */
  started?(): void;
  /** True if the attempt failed only because the limiter was still searching for the limit. */
  release(sample?: Sample): unknown;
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

/** What the calls to one dependency share, as the loop sees it. */
export interface Dependency {
  /** The rate limits, which say what a call's `cost` may be. */
  readonly limits: readonly { readonly limit: number; readonly unit?: string | undefined }[];
  /** Begins a call and its first attempt in one step, if that needs no waiting. */
  tryStart(): Permit | undefined;
  /** Ends such a call, whose first attempt has succeeded. */
  succeeded(permit: Permit): void;
  /** Begins any other call, or takes over one whose first attempt, begun so, has failed. */
  admit(call: CallState): Admission;
}

/** A call, as far as its admission needs to know it. */
export interface CallState extends Omit<PermitRequest, 'held'> {
  /** Its last error. */
  readonly error: unknown;
  /** Has the wait in progress check whether it is to end. */
  wake(): void;
}

/** One call's dealings with the limiters of its dependency. */
export interface Admission {
  /** Milliseconds for which they have held it. */
  readonly timeHeld: number;
  /** Its permit under `concurrency`. */
  readonly place: Permit | undefined;
  /** The dependency's latest failure, unless it has succeeded since. */
  readonly latestFailure: unknown;
  /** Why it is to make no further attempt. */
  readonly refusal: Refusal | 'aborted' | undefined;
  /** The permit for the next attempt, or a wait after which to ask again. Nothing if it is refused. */
  acquire(): Permit | Wait<void> | undefined;
  release(permit: Permit, sample: Sample): unknown;
  /** The outcome of the call's first attempt, or of a second one begun beside it. */
  hedge<T>(first: Promise<T>): Promise<T>;
  /** The call is about to wait, and is to be woken if it is refused meanwhile. */
  watch(): void;
  /** The call will make no more attempts. */
  leave(): void;
  /** Counts it as having given up. Gives its error, unless that is simply its last one. */
  gaveUp(reason: string): Error | undefined;
  /** The call has settled. */
  close(): void;
}

/** The sum of those of `limits` that have been found, which is 0 if none has. */
export function sumOfLimits<K extends string>(limits: Record<K, number>[], kind: K): number {
  return limits.reduce((sum, { [kind]: each }) => sum + (each < Infinity ? each : 0), 0);
}
