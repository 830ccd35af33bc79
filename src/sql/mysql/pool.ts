import type { FieldPacket, Pool, PoolConnection, QueryResult } from 'mysql2/promise';
import { mysqlTrouble, readMysql } from '../../providers/mysql.ts';
import { check, type Rule, refuse } from '../../retry/rules.ts';
import { createDatabase, type Database } from '../database.ts';
import type { QueryOptions, WrapPoolOptions } from '../options.ts';
import { lenderOf, send } from './connection.ts';
import { effectOf } from './effect.ts';
import { KEY_TABLE } from './keys.ts';
import { type Statement, textOf } from './statement.ts';
import { begin, isInTransaction } from './transaction.ts';

type Send<F> = <Result extends QueryResult = QueryResult, G = F>(
  sql: Statement,
  values?: unknown,
  options?: QueryOptions<G>,
) => Promise<[Result, FieldPacket[]] | NoInfer<G>>;

/** A mysql2/promise pool with retries. `F` is the result of its `fallback`. */
export interface MysqlDatabase<F = never> extends Database<PoolConnection, F> {
  /** Like `pool.query`. It is retried only if it provably did not run, unless it is `idempotent`. */
  query: Send<F>;
  /** Like `pool.execute`, and retried as `query` is. */
  execute: Send<F>;
}

/** The callback API's pool has a `promise` method, which gives the pool that is wanted here. */
const POOL: Rule = [
  (pool) => 'getConnection' in Object(pool) && !('promise' in Object(pool)),
  'a pool from mysql2/promise, or pool.promise()',
];

/**
 * Adds retries to a mysql2/promise pool: transactions that are applied at most once, and single
 * statements. The pool stays yours to use and to end.
 *
 * @example
 * const db = wrapPool(mysql.createPool(url));
 * await db.transaction((connection) => connection.execute(sql, values));
 */
export function wrapPool<F = never>(pool: Pool, options?: WrapPoolOptions<F>): MysqlDatabase<F> {
  check('the pool', pool, POOL);
  const lender = lenderOf(pool);
  const { statement, ...database } = createDatabase<PoolConnection, F>(
    {
      borrow: (signal, onLost) => lender.borrow(signal, onLost),
      troubleOf: mysqlTrouble,
      read: readMysql,
      keys: KEY_TABLE,
      effectOf,
      query: (client, sql) => send(client, 'query', sql),
      begin,
      isInTransaction,
    },
    options,
  );
  const sender =
    (method: 'query' | 'execute'): Send<F> =>
    async (sql, values, overrides) => {
      const text = textOf(sql, values, overrides);
      // An object can be values here, but mysql2 ignores one that the statement has no place for.
      if (Object(values).idempotent && !/\?|idempotent/.test(text)) refuse('options come third');
      return await statement(text, (client) => send(client, method, sql, values), overrides);
    };
  return { ...database, query: sender('query'), execute: sender('execute') };
}
