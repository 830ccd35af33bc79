import { execute } from '../../retry/loop.ts';
import { DEFAULT_POLICY, RETRY_RULES, resolvePolicy } from '../../retry/policy.ts';
import { check, FUNCTION, type Rule, type Rules, without } from '../../retry/rules.ts';
import { TRAFFIC_RULES, type TrafficOptions } from '../../traffic/options.ts';
import { Traffic, type TrafficControls } from '../../traffic/traffic.ts';
import type { CallOptions, SqlPolicy } from '../options.ts';
import type { ErrorReader } from '../session.ts';
import type { TransactionCallback } from '../transaction.ts';
import { OrmCall } from './call.ts';
import type { Begin } from './run.ts';

/** Exists only as a type. It carries the type of `tx` out through the ORM's own result. */
export interface Carries<Tx> {
  readonly tx?: Tx;
}

/** Runs `work` in one of the ORM's transactions, and returns that transaction's promise. */
export type RunTransaction<Tx> = (
  work: <T>(tx: T) => Promise<Carries<T>>,
) => PromiseLike<Carries<Tx>>;

/** The options of every call of one `wrapTransaction`, and of the traffic that they share. */
export interface WrapTransactionOptions<F = never> extends CallOptions<F>, TrafficOptions {}

/** An ORM's transaction with retries. `F` is the result of its `fallback`. */
export interface WrappedTransaction<Tx, F = never> extends TrafficControls {
  /**
   * Runs `callback` in a transaction, and commits when it returns. A conflict, a lost connection or
   * `attemptTimeout` runs the whole callback again; any other error is thrown at once. The
   * transaction is applied at most once: if that is in doubt, the call rejects with
   * `CommitUnknownError`.
   */
  <T, G = F>(
    callback: TransactionCallback<Tx, T>,
    options?: CallOptions<G>,
  ): Promise<T | NoInfer<G>>;
}

/** Knex and postgres.js are functions themselves. */
const RUN: Rule = [
  (run) => typeof run === 'function' && !('transaction' in run || 'begin' in run),
  'a function such as (work) => orm.transaction(work)',
];

function ormRules(rules: Rules): Rules {
  return {
    ...without(rules, 'until'),
    isolation: [() => false, "given to the ORM, in wrapTransaction's first argument"],
    key: [() => false, "given to wrapPool's transaction, as wrapTransaction stores no keys"],
  };
}

export function wrapOrm<Tx, F>(
  reader: ErrorReader,
  run: RunTransaction<Tx>,
  options: WrapTransactionOptions<F> | undefined,
): WrappedTransaction<Tx, F> {
  check("wrapTransaction's first argument", run, RUN);
  const base = resolvePolicy<SqlPolicy>(DEFAULT_POLICY, options, ormRules(TRAFFIC_RULES));
  const callRules = ormRules(RETRY_RULES);
  const traffic = new Traffic(base);
  const orm = { begin: run as unknown as Begin<Tx>, reader, backlog: { size: 0 } };
  function transaction<T>(
    callback: TransactionCallback<Tx, T>,
    overrides?: CallOptions<unknown>,
  ): Promise<T> {
    try {
      check('the callback', callback, FUNCTION);
      const policy = resolvePolicy(base, overrides, callRules);
      return execute(new OrmCall(orm, policy, callback), policy, traffic);
    } catch (error) {
      return Promise.reject(error);
    }
  }
  return Object.assign(transaction, {
    stats: () => traffic.stats(),
    stopRetrying: () => traffic.stopRetrying(),
  });
}
