import type { PoolClient, QueryConfig } from 'pg';
import { guardClient } from '../guard.ts';

/** The arguments of one `client.query`, less its callback. */
export interface Statement {
  readonly sql: string | QueryConfig;
  readonly values: unknown[] | undefined;
}

/** Runs a statement in its turn. `send` is how pg would have sent it. */
type Run = (statement: Statement, send: () => unknown) => Promise<unknown>;

/** A cursor or a stream. It reports to its own listeners, and pg makes later statements wait. */
interface Submittable extends QueryConfig {
  submit: unknown;
  handleError(error: unknown, connection: unknown): void;
}

const FORBIDDEN = ['connect', 'end'];

/** `client`, with each form of its `query` going through `run`. */
export function guardPgClient(client: PoolClient, run: Run): PoolClient {
  function query(sql: string | QueryConfig, second?: unknown, third?: unknown): unknown {
    if (isSubmittable(sql)) {
      const submit = (): void => void Reflect.apply(client.query, client, [sql, second, third]);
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

export function isSubmittable(sql: unknown): sql is Submittable {
  return typeof (sql as Submittable | undefined)?.submit === 'function';
}

/** Empty for a prepared statement that is called by its name alone. */
export function textOf(sql: string | QueryConfig): string {
  return typeof sql === 'string' ? sql : (sql.text ?? '');
}
