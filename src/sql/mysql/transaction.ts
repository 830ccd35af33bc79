import type { PoolConnection, QueryOptions, ResultSetHeader } from 'mysql2/promise';
import type { Effect, OpenTransaction, Submit } from '../dialect.ts';
import { RolledBackError } from '../errors.ts';
import type { TransactionMode } from '../options.ts';
import type { Session } from '../session.ts';
import { guardConnection, send } from './connection.ts';

const SERVER_STATUS_IN_TRANS = 1;

/** The pool's own settings for rows must not touch dasi's. */
const AS_TEXT: Omit<QueryOptions, 'sql'> = {
  rowsAsArray: true,
  nestTables: false,
  typeCast: (field) => field.string('latin1'),
};

export async function begin(
  session: Session<PoolConnection>,
  { isolation, readOnly }: TransactionMode,
): Promise<OpenTransaction<PoolConnection>> {
  try {
    if (isolation) await say(session, `SET TRANSACTION ISOLATION LEVEL ${isolation}`);
    await say(session, readOnly ? 'START TRANSACTION READ ONLY' : 'START TRANSACTION');
  } catch (error) {
    // The isolation level would pass to the connection's next user.
    session.destroy(error);
    throw error;
  }
  return new MysqlTransaction(session);
}

export async function isInTransaction(session: Session<PoolConnection>): Promise<boolean> {
  return !!((await say(session, 'DO 0')).serverStatus & SERVER_STATUS_IN_TRANS);
}

async function say(session: Session<PoolConnection>, sql: string): Promise<ResultSetHeader> {
  return (await session.exchange((client) => send<ResultSetHeader>(client, 'query', sql)))[0];
}

/**
 * Once MySQL has ended a transaction, later statements commit by themselves and COMMIT succeeds,
 * all without a word. So after anything that can end one, this checks before going on.
 */
class MysqlTransaction implements OpenTransaction<PoolConnection> {
  private readonly session: Session<PoolConnection>;
  /** A failure that may have rolled back the transaction, or only its own statement. */
  private unchecked: { error: unknown } | undefined;

  constructor(session: Session<PoolConnection>) {
    this.session = session;
  }

  guard(submit: Submit): PoolConnection {
    return guardConnection(this.session.client, (sql, statement) =>
      submit(sql, (effect) => this.run(effect, statement)),
    );
  }

  send(sql: string): Promise<unknown> {
    return this.run('atomic', () => send(this.session.client, 'query', { sql, ...AS_TEXT }));
  }

  prepareToCommit(): Promise<void> | undefined {
    return this.unchecked && this.checkSurvived(this.unchecked.error);
  }

  async commit(): Promise<void> {
    await say(this.session, 'COMMIT');
  }

  rollBack(): Promise<unknown> {
    return say(this.session, 'ROLLBACK');
  }

  private async run<T>(effect: Effect, statement: () => Promise<T>): Promise<T> {
    if (this.unchecked) await this.checkSurvived(this.unchecked.error);
    try {
      return await (effect === 'opaque' ? this.watch(statement) : this.session.exchange(statement));
    } catch (error) {
      this.unchecked = { error };
      throw error;
    }
  }

  private async checkSurvived(error: unknown): Promise<void> {
    if (!(await isInTransaction(this.session))) throw new RolledBackError(error);
    this.unchecked = undefined;
  }

  /** A procedure can commit and begin anew. A savepoint survives only if it did not. */
  private async watch<T>(statement: () => Promise<T>): Promise<T> {
    const { session } = this;
    await say(session, 'SAVEPOINT dasi');
    session.call.mayHaveApplied = true;
    const sent = session.exchange(statement);
    const failure = await sent.then(
      () => undefined,
      (error: unknown) => error,
    );
    try {
      await say(session, 'RELEASE SAVEPOINT dasi');
      session.call.mayHaveApplied = false;
    } catch (cause) {
      session.destroy(failure ?? new Error('A statement ended the transaction', { cause }));
      session.throwIfEnded();
    }
    return sent;
  }
}
