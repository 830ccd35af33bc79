import { findInCauses } from '../classify/foreign.ts';
import { linkSignals } from '../retry/abort.ts';
import { signalsAround } from '../retry/attempt.ts';
import { isPermanent } from '../retry/errors.ts';
import { execute } from '../retry/loop.ts';
import { nextInSequence } from '../retry/order.ts';
import { markUnsafe, recordOutcome } from '../retry/outcome.ts';
import { resolvePolicy } from '../retry/policy.ts';
import { check, FUNCTION, NAME } from '../retry/rules.ts';
import { enableScopes, enclosingScope } from '../retry/scope.ts';
import { Write } from '../retry/write.ts';
import { CLEANUP_LIMIT } from '../sql/cleanup.ts';
import { type Stats, Traffic } from '../traffic/traffic.ts';
import { Acquisition } from './acquisition.ts';
import { LockLostError } from './errors.ts';
import { Lease, type LockContext } from './lease.ts';
import {
  DEFAULT_LOCK_POLICY,
  LOCK_RULES,
  LOCKS_RULES,
  type LockOptions,
  type LockPolicy,
  type LocksOptions,
} from './options.ts';
import type { Slots } from './slots.ts';
import type { LockStore } from './store.ts';

enableScopes();

/** Named locks in one store. `F` is the result of its `fallback`. */
export interface Locks<Context = LockContext, F = never> {
  /**
   * Gets the lock, runs `work` once and releases the lock. Rejects with `LockBusyError` if the
   * lock stays taken, and with `LockLostError` if the lease ends before the work does. Not
   * re-entrant.
   */
  withLock<T, G = F>(
    name: string,
    work: (lock: Context) => T | PromiseLike<T>,
    options?: LockOptions<G>,
  ): Promise<T | NoInfer<G>>;
  /** Counts of the calls and tries to get a lock. A call waiting its turn is `inFlight`. */
  stats(): Stats;
}

/** How long to wait for a release. The lease runs out by itself, so an error need hardly wait. */
const RELEASE_LIMIT = { afterResult: CLEANUP_LIMIT, afterError: 1000 };

/** `createLocks`, for any store. */
export function locksIn<Extra extends object, F>(
  store: LockStore<Extra>,
  options: LocksOptions<F> | undefined,
): Locks<LockContext & Extra, F> {
  const base = resolvePolicy(DEFAULT_LOCK_POLICY, options, LOCKS_RULES);
  const traffic = new Traffic(base);
  /** For each name in use, the calls that want it. Only the first of them asks the store. */
  const lines = new Map<string, Slots>();

  return {
    async withLock<T, G>(
      name: string,
      work: (lock: LockContext & Extra) => T | PromiseLike<T>,
      overrides?: LockOptions<G>,
    ): Promise<T | G> {
      check("the lock's name", name, NAME);
      check('the work', work, FUNCTION);
      const policy = resolvePolicy(base, overrides, LOCK_RULES);
      const acquisition = new Acquisition(name, policy, store, lines);
      try {
        const outcome = await execute<unknown>(acquisition, acquisition.policy, traffic);
        if (!(outcome instanceof Lease)) return outcome as G;
        // Work that outlives its lease must not keep the others waiting.
        outcome.onLost = () => acquisition.passTurn();
        return await runHolding(outcome, work, policy);
      } finally {
        acquisition.passTurn();
      }
    },
    stats: () => traffic.stats(),
  };
}

async function runHolding<Extra extends object, T>(
  lease: Lease<Extra>,
  work: (lock: LockContext & Extra) => T | PromiseLike<T>,
  policy: LockPolicy,
): Promise<T> {
  const began = nextInSequence();
  const scope = enclosingScope(policy.signal);
  const signals = signalsAround(policy);
  const inDoubt = (error: Error): Error => {
    if (!policy.idempotent) new Write('unknown', scope);
    return policy.idempotent ? error : markUnsafe(error);
  };
  const unlink = linkSignals(signals, (reason) => lease.abortWork(reason));
  let value: T;
  try {
    for (const signal of signals) signal.throwIfAborted();
    value = await work(lease.context);
  } catch (error) {
    await lease.release(RELEASE_LIMIT.afterError);
    const { lost } = lease;
    if (lost) {
      const followsFromLoss = findInCauses(error, (link) => link === lost);
      throw inDoubt(followsFromLoss ? lost : new LockLostError(lost.message, { cause: error }));
    }
    if (!isPermanent(error)) throw error;
    recordOutcome(error.cause, { final: 'permanent' }, began, scope);
    throw error.cause;
  } finally {
    unlink();
  }
  await lease.release(RELEASE_LIMIT.afterResult);
  if (lease.lost) throw inDoubt(lease.lost);
  if (lease.undoesWork) {
    throw inDoubt(new Error('dasi: the work left a transaction open, which has been rolled back'));
  }
  return value;
}
