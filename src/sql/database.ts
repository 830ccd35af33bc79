import { execute } from '../retry/loop.ts';
import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import { check, FUNCTION, refuse } from '../retry/rules.ts';
import { Traffic, type TrafficControls } from '../traffic/traffic.ts';
import { SqlCall } from './call.ts';
import type { Dialect } from './dialect.ts';
import {
  POOL_RULES,
  QUERY_RULES,
  type QueryOptions,
  type SqlPolicy,
  TRANSACTION_RULES,
  type TransactionOptions,
  type WrapPoolOptions,
} from './options.ts';
import { autocommit } from './query.ts';
import { type TransactionCallback, transact } from './transaction.ts';

/** What every wrapped pool has. `F` is the result of its `fallback`. */
export interface Database<Client, F = never> extends TrafficControls {
  /**
   * Runs `callback` in a transaction, and commits when it returns. A conflict, a lost or read-only
   * connection or `attemptTimeout` runs the whole callback again; any other error is thrown at
   * once. The transaction is applied at most once: if that is in doubt, the call rejects with
   * `CommitUnknownError`.
   */
  transaction<T, G = F>(
    callback: TransactionCallback<Client, T>,
    options?: TransactionOptions<G>,
  ): Promise<T | NoInfer<G>>;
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
  return {
    async transaction(callback, overrides) {
      check('the callback', callback, FUNCTION);
      const policy = resolvePolicy(base, overrides, TRANSACTION_RULES);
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
