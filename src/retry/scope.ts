import type { Diagnosis } from '../classify/diagnosis.ts';
import type { Admission } from './limiter.ts';
import { shared } from './shared.ts';

/**
 * How a write stands: `'pending'` while its call goes on with nothing applied, `'unknown'` from the
 * moment that it may have been applied, and `'none'` if it ended unapplied or was only a read.
 * `'undecided'` is a failure that `shouldRetry` may yet call unsafe.
 */
export type WriteState = 'pending' | 'unknown' | 'applied' | 'none' | 'undecided';

/** What a scope is told of a call inside it that has given up. */
export interface EndedCall {
  readonly attempts: number;
  readonly waited: number;
  readonly admission: Admission | undefined;
}

/** How it came to that. */
export interface CallEnding {
  readonly last: { readonly diagnosis: Diagnosis } | undefined;
  readonly usedFallback?: boolean;
}

/**
 * What the calls made inside one attempt, or inside `withScope`, have in common. Limits flow down
 * from it and writes flow up to it. Once closed it binds nothing.
 *
 * Fields are only declared, because initialisers slow every call down.
 */
export class Scope {
  declare parent: Scope | undefined;
  declare isClosed: boolean;
  /** Whether its operation is idempotent, so that the writes inside it concern nobody. */
  declare hidesWrites?: boolean;
  /** Whether it can end the calls inside it. */
  declare isLimited?: boolean;
  /** Set when the calls inside it are to be aborted. */
  declare abort?: { reason: unknown };
  /** Set when it has run out of time, or has left a call inside it too little. */
  declare timedOut?: boolean;
  /** Set when a request inside it failed only because a scope around it would not wait. */
  declare wasRushed?: boolean;
  /** The reason of a signal that had aborted before a call inside it even began. */
  declare staleAbort?: { reason: unknown } | undefined;
  /** How many of the writes inside it are in each state. */
  declare writes?: Record<WriteState, number>;
  /** Settles when each `shouldRetry` that an inner call is waiting for has answered. */
  declare verdicts?: Promise<unknown>;
  declare listeners?: Set<() => void> | undefined;

  constructor(parent: Scope | undefined) {
    this.parent = parent;
    this.isClosed = false;
  }

  get isOpen(): boolean {
    return !this.isClosed;
  }

  /** Milliseconds in which a call inside it must begin its next attempt. */
  timeLeft(_isWrite: boolean): number {
    return Infinity;
  }

  /** Whether the calls inside it are to end now, as they would at their own `totalTimeout`. */
  hasExpired?(): boolean;
  /** Why a call inside it may make no more retries. */
  stopReason?(isWrite: boolean): 'timeout' | 'stopped' | undefined;
  /** Whether it serves a read whose caller has hung up, with no write sent. */
  isAbandoned?(): boolean;
  writesChanged?(): void;
  callGaveUp?(call: EndedCall, reason: string, ending: CallEnding): void;

  /** Calls `listener` whenever its limits may have changed, until the result is called. */
  listen(listener: () => void): () => void {
    this.listeners ??= new Set();
    this.listeners.add(listener);
    return () => this.listeners?.delete(listener);
  }

  notify(): void {
    for (const listener of this.listeners ?? []) listener();
  }

  close(): void {
    this.isClosed = true;
    if (this.listeners) this.listeners = undefined;
    // Timers and sockets keep the scope that they were made in, so it must not keep a chain of others.
    if (this.parent) this.parent = openScopes(this.parent)[0];
  }
}

/** `scope` and those around it that are still open, innermost first. */
export function openScopes(scope: Scope | undefined | null): Scope[] {
  const open = [];
  for (; scope; scope = scope.parent) if (scope.isOpen) open.push(scope);
  return open;
}

/** The scope of the running code: `null` inside `withoutScope`, `undefined` outside all. */
type Store = Scope | null | undefined;

interface Storage {
  run<A, R>(store: Store, fn: (argument: A) => R, argument: A): R;
  getStore(): Store;
}

const state = shared('scopes', () => ({
  storage: undefined as Storage | undefined,
  /** Stands in for the storage until the first `await`. */
  current: undefined as Store,
  /** The attempt behind each `TimeoutError` that dasi has made. */
  owners: new WeakMap<object, Scope>(),
}));

export const owners: WeakMap<object, Scope> = state.owners;

/** Where an attempt's signal names it. A `WeakMap` would double the cost of making one. */
export const OWNER: unique symbol = Symbol.for('dasi.1.attempt');

export type OwnedSignal = AbortSignal & { [OWNER]?: Scope };

/**
 * Makes scopes follow `await`, where the runtime can. It is off until something needs it, because on
 * Node 20 and 22 it slows down every promise in the process.
 */
export function enableScopes(): void {
  type Hooks = { AsyncLocalStorage: new () => Storage };
  const { process } = globalThis as { process?: { getBuiltinModule?(name: string): unknown } };
  const hooks = process?.getBuiltinModule?.('node:async_hooks') as Hooks | undefined;
  state.storage ??= hooks && new hooks.AsyncLocalStorage();
}

export function scopesAreOn(): boolean {
  return !!state.storage;
}

export function currentScope(): Store {
  return state.storage ? state.storage.getStore() : state.current;
}

/** The scope that a call with this signal, made now, is inside. */
export function enclosingScope(signal?: OwnedSignal): Scope | undefined {
  const current = currentScope();
  const owner = signal?.[OWNER];
  return current || owner ? innermost(current, owner) : undefined;
}

function innermost(current: Store, owner: Scope | undefined): Scope | undefined {
  // A queue may run the call in another caller's context, and then its signal knows better.
  const open = openScopes(current);
  return owner?.isOpen && !open.includes(owner) ? owner : open[0];
}

/** Runs `fn` inside `scope`. Each frame between here and a caller is paid for in every stack trace. */
export function runIn<A, R>(
  scope: Scope,
  fn: (argument: A) => R | PromiseLike<R>,
  argument: A,
): Promise<R> {
  const { storage, current } = state;
  try {
    if (storage) return Promise.resolve(storage.run(scope, fn, argument));
    state.current = scope;
    return Promise.resolve(fn(argument));
  } catch (error) {
    return Promise.reject(error);
  } finally {
    state.current = current;
  }
}

/**
 * Runs `fn` outside any scope: the dasi calls that it makes are not cancelled with the attempt around
 * them, and their writes are not held against it. For clean-up, and for work that callers share.
 *
 * @example
 * const loader = new DataLoader((ids) => withoutScope(() => loadUsers(ids)));
 */
export function withoutScope<T>(fn: () => T): T {
  return enter(null, () => fn());
}

/** Runs `fn` inside `scope`, and gives or throws just what it does. */
export function enter<T>(scope: Scope | null, fn: (nothing?: undefined) => T): T {
  const { storage, current } = state;
  state.current = scope;
  try {
    return storage ? storage.run(scope, fn, undefined) : fn();
  } finally {
    state.current = current;
  }
}
