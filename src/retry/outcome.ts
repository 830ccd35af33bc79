import { type ForeignError, findInCauses, isObject } from '../classify/foreign.ts';
import type { Attempt } from './attempt.ts';
import type { RetryInfo } from './options.ts';
import { isThisTurn, nextInSequence } from './order.ts';
import { currentScope, openScopes, type Scope, scopesAreOn } from './scope.ts';
import { shared } from './shared.ts';

/** What a call that gave up leaves for `retryInfo` and for the calls around it. */
export interface Outcome {
  readonly info?: RetryInfo;
  /** Set when no outer call may retry. */
  readonly final?: 'permanent' | 'unsafe' | undefined;
  /** Whether the call's own `shouldRetry` said `'unsafe'`, so that the error is the write's. */
  readonly saidUnsafe?: boolean | undefined;
  /** The length of the longest schedule that was spent on the error, in milliseconds. */
  readonly scheduleLength?: (() => number) | undefined;
}

/** An outcome, and what tells which attempts may have been around its call. */
interface Entry extends Outcome {
  readonly began: number;
  readonly ended: number;
  readonly outlastsTurn: boolean;
  /** Whether an attempt that no scope links to the call may yet be waiting for it. */
  readonly mayBeAwaited: boolean;
}

const { latest, byScope, unsafe } = shared('outcomes', () => ({
  /** The last outcome of each error, from whichever call. */
  latest: new WeakMap<object, Entry>(),
  /** The outcomes of the calls inside each scope. */
  byScope: new WeakMap<Scope, WeakMap<object, Outcome>>(),
  unsafe: new WeakSet<object>(),
}));

const UNSAFE: Outcome = { final: 'unsafe' };

/** Why and how a call gave up on `error`; `undefined` if none did, or for a thrown primitive. */
export function retryInfo(error: unknown): RetryInfo | undefined {
  return latest.get(error as object)?.info;
}

/** Makes an object that belongs to one write in doubt `'unsafe'` for whoever throws it. */
export function markUnsafe<E extends object>(own: E): E {
  unsafe.add(own);
  return own;
}

/** Notes that a call, which began at `began` inside `parent`, has given up on `error`. */
export function recordOutcome(
  error: unknown,
  outcome: Outcome,
  began: number,
  parent: Scope | undefined,
): void {
  if (!isObject(error)) return;
  const scope = currentScope();
  // Where an outer call may be out of sight, a wasted retry is less harm than a repeated write.
  const outlastsTurn = scopesAreOn()
    ? !!outcome.saidUnsafe && scope !== undefined
    : outcome.final !== 'permanent';
  // A promise queue runs work in the scope of a caller that has left. Any other call is where it seems.
  const mayBeAwaited =
    !scopesAreOn() || outcome.final === 'unsafe' || scope === null || scope?.isOpen === false;
  latest.set(error, {
    ...outcome,
    began,
    ended: nextInSequence(),
    outlastsTurn,
    mayBeAwaited,
  });
  for (const scope of openScopes(parent)) {
    byScope.set(scope, (byScope.get(scope) ?? new WeakMap()).set(error, outcome));
  }
}

/** Lets `own`, which an adapter hands over in place of `error`, stand for the same outcome. */
export function shareOutcome(error: unknown, own: object): void {
  const entry = latest.get(error as object);
  if (entry) latest.set(own, { ...entry, outlastsTurn: true, mayBeAwaited: true });
}

/**
 * What an inner call of `attempt` made of `error`, or of anything that it wraps. With no attempt,
 * what any call did.
 */
export function innerOutcome(error: unknown, attempt?: Attempt): Outcome | undefined {
  const inside = attempt && byScope.get(attempt);
  const of = (key: unknown): Outcome | undefined => {
    const entry = latest.get(key as object);
    return (
      inside?.get(key as object) ??
      (unsafe.has(key as object) ? UNSAFE : undefined) ??
      (entry && (!attempt || mayBeInside(entry, attempt)) ? entry : undefined)
    );
  };
  // What an error merely holds, such as a result that `until` turned down, counts only if final.
  const held = (link: ForeignError & { value?: unknown }): Outcome | undefined => {
    const items = link.name === 'NotReadyError' ? [link.value] : link.errors;
    return Array.isArray(items) ? items.map(of).find((outcome) => outcome?.final) : undefined;
  };
  return findInCauses(error, (link) => of(link) ?? of(link.response) ?? held(link));
}

/**
 * For a call that no scope links to `attempt`: in a browser, or behind a promise queue. Unrelated
 * calls can share an error, so the call must have begun and ended within the attempt, and its
 * rejection must have come straight up. An attempt may also have joined a write already under way.
 */
function mayBeInside(entry: Entry, attempt: Attempt): boolean {
  if (!entry.mayBeAwaited) return false;
  if (!isThisTurn(entry.ended)) return entry.outlastsTurn && entry.began > attempt.began;
  return (entry.saidUnsafe ? entry.ended : entry.began) > attempt.began;
}
