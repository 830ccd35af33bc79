import { onAbort } from '../retry/abort.ts';
import { findInCauses, PermanentError } from '../retry/errors.ts';
import { markUnsafe } from '../retry/ledger.ts';
import { execute } from '../retry/loop.ts';
import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import { check, FUNCTION, type Rule } from '../retry/rules.ts';
import { CLEANUP_LIMIT } from '../sql/cleanup.ts';
import type { Stats } from '../traffic/traffic.ts';
import { Acquisition, LockTraffic } from './acquisition.ts';
import { LockLostError } from './errors.ts';
import { Lease, type LockContext } from './lease.ts';
import {
  DEFAULT_LOCK_POLICY,
  LOCK_RULES,
  LOCKS_RULES,
  type LockOptions,
  type LocksOptions,
} from './options.ts';
import type { LockStore } from './store.ts';
import type { Turnstile } from './turnstile.ts';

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
  ): Promise<T | G>;
  /** Counts of the calls and tries to get a lock. A call waiting its turn is `inFlight`. */
  stats(): Stats;
}

const NAME: Rule = [(value) => typeof value === 'string' && !!value, 'a string that is not empty'];

/** How long to wait for a release. The lease runs out by itself, so an error need hardly wait. */
const RELEASE_LIMIT = { afterResult: CLEANUP_LIMIT, afterError: 1000 };

/** `createLocks`, for any store. */
export function locksIn<Extra extends object, F>(
  store: LockStore<Extra>,
  options: LocksOptions<F> | undefined,
): Locks<LockContext & Extra, F> {
  const base = resolvePolicy(DEFAULT_LOCK_POLICY, options, LOCKS_RULES);
  const traffic = new LockTraffic(base);
  /** For each name in use, the calls that want it. Only the first of them asks the store. */
  const lines = new Map<string, Turnstile>();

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
        const outcome = await acquisition.run(traffic);
        if (!(outcome instanceof Lease)) return outcome as G;
        // Work that outlives its lease must not keep the others waiting.
        outcome.onLost = () => acquisition.passTurn();
        return await runHolding(outcome, work, policy.signal);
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
  signal: AbortSignal | undefined,
): Promise<T> {
  const stopListening = signal && onAbort(signal, () => lease.abortWork(signal.reason));
  let value: T;
  try {
    signal?.throwIfAborted();
    value = await work(lease.context);
  } catch (error) {
    await lease.release(RELEASE_LIMIT.afterError);
    const { lost } = lease;
    if (lost) {
      const followsFromLoss = findInCauses(error, (link) => link === lost);
      throw followsFromLoss ? lost : markUnsafe(new LockLostError(lost.message, { cause: error }));
    }
    // The loop unwraps `permanent(error)`, and tells the calls around this one.
    if (error instanceof PermanentError) await execute(() => Promise.reject(error), DEFAULT_POLICY);
    throw error;
  } finally {
    stopListening?.();
  }
  await lease.release(RELEASE_LIMIT.afterResult);
  if (lease.lost) throw lease.lost;
  if (lease.undoesWork) {
    throw markUnsafe(
      new Error('dasi: the work left a transaction open, which has been rolled back'),
    );
  }
  return value;
}
