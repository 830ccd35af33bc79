import type { FieldPacket, Pool, PoolConnection, PreparedStatementInfo } from 'mysql2/promise';
import { guardClient } from '../guard.ts';
import { borrow, createLoan, type Loan } from '../loan.ts';
import { type Statement, snapshot, textOf } from './statement.ts';

/** Runs a statement in its turn. */
type Run = <T>(sql: string, exchange: () => Promise<T>) => Promise<T>;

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

/**
 * `client.query` or `client.execute`, less the stack trace that those record for every statement.
 * It is their largest cost, and would show only dasi's frames. This records one on failure.
 */
export async function send<Result>(
  { connection }: PoolConnection,
  method: 'query' | 'execute',
  statement: Statement,
  values?: unknown,
): Promise<[Result, FieldPacket[]]> {
  try {
    return await new Promise((resolve, reject) => {
      const done = (error: unknown, result: Result, fields: FieldPacket[]): void =>
        error ? reject(error) : resolve([result, fields]);
      const args = values === undefined ? [statement, done] : [statement, values, done];
      Reflect.apply(connection[method], connection, args);
    });
  } catch (error) {
    if (error instanceof Error) Error.captureStackTrace(error);
    throw error;
  }
}

/** `client`, with everything that talks to the server going through `run`. */
export function guardConnection(client: PoolConnection, run: Run): PoolConnection {
  function query(statement: Statement, values?: unknown, callback?: unknown): Promise<unknown> {
    const text = textOf(statement, values, callback);
    // mysql2 reads these at once, so callers may reuse them while the statement waits its turn.
    const args = snapshot([statement, values] as const);
    return run(text, () => send(client, 'query', ...args));
  }
  const replacements = {
    query,
    execute: (statement: Statement, values?: unknown, callback?: unknown) =>
      run(textOf(statement, values, callback), () => send(client, 'execute', statement, values)),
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
