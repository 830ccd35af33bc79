import type { PoolClient, QueryResult } from 'pg';
import { IN_FAILED_TRANSACTION } from '../../providers/postgres.ts';
import { cleansUp } from '../cleanup.ts';
import type { Inquire, OpenTransaction, Submit } from '../dialect.ts';
import { RolledBackError } from '../errors.ts';
import type { TransactionMode } from '../options.ts';
import type { Session } from '../session.ts';
import { guardPgClient, type Statement, textOf } from './client.ts';
import { comesBeforeSnapshot } from './effect.ts';
import { AS_TEXT, fateOf, identify, readRow, type Server } from './fate.ts';
import { sendWithPreface, takesPreface } from './preface.ts';
import { isSubmittable } from './submittable.ts';

/** Learnt once for each connection. */
const servers = new WeakMap<PoolClient, Server | 'mute'>();

export async function begin(
  session: Session<PoolClient>,
  { isolation, readOnly }: TransactionMode,
): Promise<OpenTransaction<PoolClient>> {
  const sql = `BEGIN${isolation ? ` ISOLATION LEVEL ${isolation}` : ''}`;
  if (readOnly) return new PostgresTransaction(session, `${sql} READ ONLY`, undefined);
  const server = servers.get(session.client) ?? (await identify(session));
  // A standby can be promoted without dropping its connections.
  if (server !== 'standby') servers.set(session.client, server);
  return new PostgresTransaction(session, sql, typeof server === 'string' ? undefined : server);
}

/**
 * BEGIN, and the probe for the transaction's id, wait for the first statement and travel with it.
 * The probe takes a snapshot, so it waits longer still for statements that must precede one.
 */
class PostgresTransaction implements OpenTransaction<PoolClient> {
  inquire: Inquire<PoolClient> | undefined;
  private readonly session: Session<PoolClient>;
  private readonly server: Server | undefined;
  /** What has yet to be sent of BEGIN and the probe. */
  private readonly preface: string[];
  private hasBegun = false;
  /** Set if BEGIN may have failed. Without it, a later statement would commit by itself. */
  private stillborn: RolledBackError | undefined;
  /** The error that has aborted the transaction, until a savepoint revives it. */
  private failure: unknown;
  /** The end of the latest cursor or stream. Never rejects. */
  private stream: Promise<void> | undefined;

  constructor(session: Session<PoolClient>, begin: string, server: Server | undefined) {
    this.session = session;
    this.server = server;
    this.preface = server ? [begin, server.probe] : [begin];
  }

  guard(submit: Submit): PoolClient {
    return guardPgClient(
      this.session.client,
      (statement, send) => submit(textOf(statement.sql), () => this.run(statement, send)),
      (end) => {
        end.catch((error) => this.noteFailure(error));
        this.stream = this.session.follow(end);
      },
    );
  }

  send(text: string, values?: unknown[]): Promise<QueryResult> {
    const sql = { text, rowMode: 'array', types: AS_TEXT };
    return this.run({ sql, values }, () => this.session.client.query(sql, values));
  }

  async prepareToCommit(): Promise<void> {
    if (this.stillborn) throw this.stillborn;
    if (this.stream) await this.waitOut(this.stream);
    if (this.preface.length) await this.run(undefined, () => undefined);
  }

  async commit(): Promise<void> {
    const { command } = await this.session.exchange((client) => client.query('COMMIT'));
    if (command !== 'COMMIT') throw new RolledBackError(this.failure);
  }

  async rollBack(): Promise<void> {
    if (this.hasBegun) await this.session.exchange((client) => client.query('ROLLBACK'));
  }

  private async run<T>(
    statement: Statement | undefined,
    send: () => T | Promise<T>,
  ): Promise<T | QueryResult> {
    if (this.stillborn) throw this.stillborn;
    try {
      const carried = this.preface.length ? await this.sendPreface(statement) : undefined;
      const result = carried ?? (await this.session.exchange(send));
      // A stream has only been handed to pg, and may yet meet the failure.
      if (!isSubmittable(statement?.sql)) this.failure = undefined;
      return result;
    } catch (error) {
      this.noteFailure(error);
      throw error;
    }
  }

  /** COMMIT would wait for ever behind a cursor that nobody reads. */
  private async waitOut(stream: Promise<void>): Promise<void> {
    const { session } = this;
    if (!(await cleansUp(stream, session.call.policy.clock))) {
      session.destroy(new Error('dasi: the callback left a cursor or stream open; close it first'));
    }
    // Whatever was to follow the stream now gets its chance to be refused.
    await new Promise(setImmediate);
  }

  private noteFailure(error: unknown): void {
    const failure = error as Error & { code?: string };
    // With its cause, the consequence of a swallowed conflict is retried as the conflict would be.
    if (failure?.code === IN_FAILED_TRANSACTION) failure.cause ??= this.failure;
    else this.failure = error;
  }

  /** Sends what is due of the preface. Gives the result of `statement` if that went along. */
  private async sendPreface(statement: Statement | undefined): Promise<QueryResult | undefined> {
    const { session, preface } = this;
    const holdsProbe = !!this.server && !!statement && comesBeforeSnapshot(textOf(statement.sql));
    const due = preface.splice(0, preface.length - Number(holdsProbe));
    if (!due.length) return undefined;
    const { hasBegun } = this;
    this.hasBegun = true;
    try {
      if (statement && takesPreface(session.client, statement)) {
        return await session.exchange((client) =>
          sendWithPreface(client, due, (row) => this.noteProbe(row), statement),
        );
      }
      const row = await readRow(session, due.join('; '));
      if (row) this.noteProbe(row);
      return undefined;
    } catch (error) {
      if (!hasBegun) this.stillborn = new RolledBackError(error);
      // A savepoint may yet revive the transaction.
      else if (!this.inquire) preface.push(...due);
      throw error;
    }
  }

  private noteProbe([id = '', startedAt]: string[]): void {
    const server = this.server as Server;
    const isSameServer = !startedAt || startedAt === server.startedAt;
    if (isSameServer) this.inquire = (session) => fateOf(id, server, session);
    else servers.delete(this.session.client);
  }
}
