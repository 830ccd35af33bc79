import type { Pool, PoolConnection, PreparedStatementInfo, QueryOptions } from 'mysql2/promise';
import { guardClient } from '../guard.ts';
import { borrow, createLoan, type Loan } from '../loan.ts';

/** Runs a statement in its turn. `send` is how mysql2 would have sent it. */
type Run = <T>(sql: string, send: () => Promise<T>) => Promise<T>;

/** `connection` is the callback API underneath, whose statements would go unguarded. */
const FORBIDDEN = ['connection', 'connect', 'changeUser', 'reset', 'pause', 'end', 'destroy'];

export function borrowConnection(
  pool: Pool,
  signal: AbortSignal | undefined,
  onLost: (error: Error) => void,
): Promise<Loan<PoolConnection>> {
  return borrow(async () => lend(await pool.getConnection(), onLost), signal);
}

function lend(client: PoolConnection, onLost: (error: Error) => void): Loan<PoolConnection> {
  const { connection } = client;
  connection.on('error', onLost);
  return createLoan(
    client,
    () => {
      connection.off('error', onLost);
      client.release();
    },
    () => {
      client.destroy();
      // That only half-closes the socket, which over a dead link would stay open.
      (connection as { stream?: { destroy?(): void } }).stream?.destroy?.();
    },
  );
}

export function textOf(statement: string | QueryOptions): string {
  return typeof statement === 'string' ? statement : statement.sql;
}

/** `client`, with everything that talks to the server going through `run`. */
export function guardConnection(client: PoolConnection, run: Run): PoolConnection {
  type Statement = string | QueryOptions;
  const query = (statement: Statement, values?: never): Promise<unknown> =>
    run(textOf(statement), () => client.query(statement as string, values));
  const replacements = {
    query,
    execute: (statement: Statement, values?: never) =>
      run(textOf(statement), () => client.execute(statement as string, values)),
    async prepare(statement: Statement): Promise<PreparedStatementInfo> {
      const prepared = await run('', () => client.prepare(statement));
      return {
        execute: (values) => run(textOf(statement), () => prepared.execute(values)),
        close: () => run('', () => prepared.close()),
      };
    },
    unprepare: (statement: Statement) =>
      void run('', async () => client.unprepare(statement)).catch(() => {}),
    ping: () => run('', () => client.ping()),
    beginTransaction: () => query('BEGIN'),
    commit: () => query('COMMIT'),
    rollback: () => query('ROLLBACK'),
  };
  return guardClient(client, replacements, FORBIDDEN);
}
