import type { FieldPacket, Pool, PoolConnection, PreparedStatementInfo } from 'mysql2/promise';
import { guardClient } from '../guard.ts';
import { createLoan, Lender, type Loan, type OnLost } from '../loan.ts';
import { killStatement, lastSent } from './kill.ts';
import { type Statement, snapshot, textOf } from './statement.ts';

/** Runs a statement in its turn. */
type Run = <T>(sql: string, exchange: () => Promise<T>) => Promise<T>;

/** `connection` is the callback API underneath, whose statements would go unguarded. */
const FORBIDDEN = ['connection', 'connect', 'changeUser', 'reset', 'pause', 'end', 'destroy'];

export function lenderOf(pool: Pool): Lender<PoolConnection> {
  const { config } = (pool.pool ?? {}) as { config?: { connectionLimit?: number } };
  return new Lender({
    size: config?.connectionLimit || Infinity,
    request: (done) => void pool.getConnection().then((client) => done(undefined, client), done),
    lend: (client, onLost) => lend(pool, client, onLost),
  });
}

function lend(pool: Pool, client: PoolConnection, onLost: OnLost): Loan<PoolConnection> {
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
    () => killStatement(pool, client),
  );
}

/**
 * `client.query` or `client.execute`, less the stack trace that those record for every statement.
 * It is their largest cost, and would show only dasi's frames. This records one on failure.
 */
export async function send<Result>(
  client: PoolConnection,
  method: 'query' | 'execute',
  statement: Statement,
  values?: unknown,
): Promise<[Result, FieldPacket[]]> {
  const { connection } = client;
  lastSent.set(client, typeof statement === 'string' ? statement : statement.sql);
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
        execute: (values) =>
          run(textOf(statement), () => {
            lastSent.set(client, textOf(statement));
            return prepared.execute(values);
          }),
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
