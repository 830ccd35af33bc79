import type { PoolClient, QueryConfig } from 'pg';
import { check, type Rule } from '../../retry/rules.ts';
import { guardClient } from '../guard.ts';
import { endOf, isSubmittable } from './submittable.ts';

/** The arguments of one `client.query`, less its callback. */
export interface Statement {
  readonly sql: string | QueryConfig;
  readonly values: unknown[] | undefined;
}

/** Runs a statement in its turn. `send` is how pg would have sent it. */
type Run = (statement: Statement, send: () => unknown) => Promise<unknown>;

const FORBIDDEN = ['connect', 'end'];

const STATEMENT: Rule = [
  (sql) => typeof sql === 'string' || (typeof sql === 'object' && !!sql),
  'a string or a config',
];

/**
 * `client`, with each form of its `query` going through `run`. A cursor or a stream outlasts its
 * turn, so `onStream` is given the promise of its end.
 */
export function guardPgClient(
  client: PoolClient,
  run: Run,
  onStream: (end: Promise<void>) => void,
): PoolClient {
  function query(sql: string | QueryConfig, second?: unknown, third?: unknown): unknown {
    check('the statement', sql, STATEMENT);
    if (isSubmittable(sql)) {
      const submit = (): void => {
        onStream(endOf(sql));
        Reflect.apply(client.query, client, [sql, second, third]);
      };
      run({ sql, values: undefined }, submit).catch((error) =>
        sql.handleError(error, client.connection),
      );
      return sql;
    }
    const values = typeof second === 'function' ? undefined : (second as unknown[]);
    const { callback: own } = sql as { callback?: unknown };
    const callback = third ?? (typeof second === 'function' ? second : own);
    const bare = own ? ({ ...(sql as QueryConfig), callback: undefined } as QueryConfig) : sql;
    const result = run({ sql: bare, values }, () => client.query(bare, values));
    if (typeof callback !== 'function') return result;
    result.then((value) => callback(null, value), callback as () => void);
    return undefined;
  }
  return guardClient(client, { query }, FORBIDDEN);
}

/** Empty for a prepared statement that is called by its name alone. */
export function textOf(sql: string | QueryConfig): string {
  return typeof sql === 'string' ? sql : (sql.text ?? '');
}
