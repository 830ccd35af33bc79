import { execute } from '../retry/loop.ts';
import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import { check, FUNCTION, refuse } from '../retry/rules.ts';
import { Traffic, type TrafficControls } from '../traffic/traffic.ts';
import { SqlCall } from './call.ts';
import type { Dialect } from './dialect.ts';
import type { Jsonified } from './keys/json.ts';
import { KeyedCall } from './keys/keyed.ts';
import { Sweeper } from './keys/sweeper.ts';
import {
  type KeyedTransactionOptions,
  POOL_RULES,
  QUERY_RULES,
  type QueryOptions,
  type SqlPolicy,
  TRANSACTION_RULES,
  type TransactionKey,
  type TransactionOptions,
  type WrapPoolOptions,
} from './options.ts';
import { autocommit } from './query.ts';
import { type TransactionCallback, transact } from './transaction.ts';

/** What every wrapped pool has. `F` is the result of its `fallback`. */
export interface Database<Client, F = never> extends TrafficControls {
  /**
   * With a `key`, the transaction is applied exactly once, whichever process calls and however
   * often. Every caller gets the first one's result, as JSON returns it.
   */
  transaction<T, G = F>(
    callback: TransactionCallback<Client, T>,
    options: KeyedTransactionOptions<G> & { key: TransactionKey },
  ): Promise<Jsonified<T> | NoInfer<G>>;
  /**
   * Runs `callback` in a transaction, and commits when it returns. A conflict, a lost or read-only
   * connection or `attemptTimeout` runs the whole callback again; any other error is thrown at
   * once. The transaction is applied at most once: if that is in doubt, the call rejects with
   * `CommitUnknownError`.
   */
  transaction<T, G = F>(
    callback: TransactionCallback<Client, T>,
    options?: TransactionOptions<G> & { key?: undefined },
  ): Promise<T | NoInfer<G>>;
  /** As above, for a `key` that may be `undefined`. */
  transaction<T, G = F>(
    callback: TransactionCallback<Client, T>,
    options?: KeyedTransactionOptions<G>,
  ): Promise<T | Jsonified<T> | NoInfer<G>>;
}

/** A `Database`, and the means for a driver's wrapper to add methods with that driver's types. */
interface DatabaseParts<Client, F> extends Database<Client, F> {
  statement<T>(
    sql: string,
    send: (client: Client) => Promise<T>,
    options: QueryOptions<unknown> | undefined,
  ): Promise<T>;
}

export function createDatabase<Client, F>(
  dialect: Dialect<Client>,
  options: WrapPoolOptions<F> | undefined,
): DatabaseParts<Client, F> {
  const base = resolvePolicy<SqlPolicy>(DEFAULT_POLICY, options, POOL_RULES);
  const traffic = new Traffic(base);
  const sweeper = new Sweeper(dialect);

  async function keyed(
    callback: TransactionCallback<Client, unknown>,
    policy: SqlPolicy,
  ): Promise<unknown> {
    const call = new KeyedCall(dialect, policy, callback);
    const { fallback } = policy;
    // A fallback stands in for work that was not done, and this may have been.
    const unlessUnsettled: typeof fallback =
      fallback &&
      ((error, info) => (call.isUnsettled ? Promise.reject(error) : fallback(error, info)));
    const value = await execute(call, { ...policy, fallback: unlessUnsettled }, traffic);
    await sweeper.sweepIfDue(policy, call.entry.ttl);
    return value;
  }

  return {
    async transaction(
      callback: TransactionCallback<Client, unknown>,
      overrides?: KeyedTransactionOptions<unknown>,
    ) {
      check('the callback', callback, FUNCTION);
      const policy = resolvePolicy(base, overrides, TRANSACTION_RULES);
      if (policy.key) return await keyed(callback, policy);
      const call = new SqlCall(dialect, policy, (session) => transact(dialect, session, callback));
      return await execute(call, policy, traffic);
    },
    async statement(sql, send, overrides) {
      const effect = dialect.effectOf(sql);
      if (effect === 'control') refuse('query cannot begin or end a transaction; use transaction');
      const policy = resolvePolicy(base, overrides, QUERY_RULES);
      const call = new SqlCall(dialect, policy, (session) => {
        session.call.noteStatement(sql);
        return autocommit(dialect, session, effect, send);
      });
      return await execute(call, policy, traffic);
    },
    stats: () => traffic.stats(),
    stopRetrying: () => traffic.stopRetrying(),
  };
}
