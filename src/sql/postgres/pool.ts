import type {
  Pool,
  PoolClient,
  QueryArrayConfig,
  QueryArrayResult,
  QueryConfig,
  QueryResult,
  QueryResultRow,
} from 'pg';
import { postgresTrouble, readPostgres } from '../../providers/postgres.ts';
import { check, type Rule } from '../../retry/rules.ts';
import { createDatabase, type Database } from '../database.ts';
import type { QueryOptions, WrapPoolOptions } from '../options.ts';
import { adoptPool } from '../pg-client.ts';
import { textOf } from './client.ts';
import { effectOf } from './effect.ts';
import { KEY_TABLE } from './keys.ts';
import { isSubmittable } from './submittable.ts';
import { begin } from './transaction.ts';

/** A pg Pool with retries. `F` is the result of its `fallback`. */
export interface PostgresDatabase<F = never> extends Database<PoolClient, F> {
  /** As below, with rows as arrays. */
  query<Row extends unknown[] = unknown[], G = F>(
    config: QueryArrayConfig<unknown[]>,
    values?: readonly unknown[],
    options?: QueryOptions<G>,
  ): Promise<QueryArrayResult<Row> | NoInfer<G>>;
  /** Like `pool.query`. It is retried only if it provably did not run, unless it is `idempotent`. */
  query<Row extends QueryResultRow = QueryResultRow, G = F>(
    sql: string | QueryConfig<unknown[]>,
    values?: readonly unknown[],
    options?: QueryOptions<G>,
  ): Promise<QueryResult<Row> | NoInfer<G>>;
}

const SQL: Rule = [
  (sql) =>
    typeof sql === 'string' ||
    (typeof Object(sql).text === 'string' && !isSubmittable(sql) && !Object(sql).callback),
  'a string, or a config with text and no callback; run a cursor in a transaction',
];

const VALUES: Rule = [
  (values) => values == null || Array.isArray(values),
  'an array; options come third',
];

/**
 * Adds retries to a pg Pool: transactions that are applied at most once, and single statements.
 * The pool stays yours to use and to end.
 *
 * @example
 * const db = wrapPool(new pg.Pool());
 * await db.transaction((client) => client.query(sql, values), { isolation: 'serializable' });
 */
export function wrapPool<F = never>(pool: Pool, options?: WrapPoolOptions<F>): PostgresDatabase<F> {
  const lender = adoptPool(pool);
  const { statement, ...database } = createDatabase<PoolClient, F>(
    {
      borrow: (signal, onLost) => lender.borrow(signal, onLost),
      troubleOf: postgresTrouble,
      read: readPostgres,
      keys: KEY_TABLE,
      effectOf,
      query: (client, sql) => client.query(sql),
      begin,
    },
    options,
  );
  async function query(
    sql: string | QueryConfig,
    values?: readonly unknown[],
    overrides?: QueryOptions<unknown>,
  ): Promise<QueryResult> {
    check('the statement', sql, SQL);
    check('values', values, VALUES);
    const send = (client: PoolClient): Promise<QueryResult> =>
      client.query(sql, values as unknown[]);
    return await statement(textOf(sql), send, overrides);
  }
  return { ...database, query };
}
