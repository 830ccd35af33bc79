// What can be read from the errors and transactions of particular ORMs.
import { types } from 'node:util';
import { matches } from '../../classify/foreign.ts';
import { isSocketFailure } from '../../classify/socket.ts';
import { findInWrapped, type SqlError } from '../../providers/sql.ts';
import type { Channel } from './observer.ts';

interface OrmError extends SqlError {
  sql?: unknown;
  query?: unknown;
  fatal?: unknown;
  clientVersion?: unknown;
}

/** The statement that failed, which Sequelize, TypeORM, Drizzle, postgres.js and mysql2 all note. */
function statementOf(error: unknown): string | undefined {
  return findInWrapped(error, ({ sql, query }: OrmError) =>
    [sql, query].find((text) => typeof text === 'string'),
  );
}

/** Whether `error` shows that a COMMIT raised it, though not whose. */
export function cameFromCommit(error: unknown): boolean {
  const statement = statementOf(error);
  // Prisma wraps its adapter's error for every statement but this one.
  if (!statement) return Object(error).name === 'DriverAdapterError';
  return /^\s*commit\s*;?\s*$/i.test(statement);
}

/** Whether Prisma's own time limit had rolled the transaction back, so that it sent no COMMIT. */
export function hadExpired(error: unknown): boolean {
  const { code, message }: OrmError = Object(error);
  return code === 'P2028' && matches(/commit cannot be executed on an expired/, message);
}

/** Whether `error` is a reset or a timeout that could as well be some other service's. */
export function couldBeForeign(error: unknown): boolean {
  const isVague = (link: OrmError): boolean =>
    link.name === 'TimeoutError' || isSocketFailure(link);
  const isDrivers = (link: OrmError): unknown => link.fatal || link.clientVersion;
  return !!findInWrapped(error, isVague) && !statementOf(error) && !findInWrapped(error, isDrivers);
}

/** Where the ORMs keep a transaction's connection. */
interface OrmTransaction {
  /** TypeORM. */
  queryRunner?: { databaseConnection?: unknown };
  /** Drizzle. */
  session?: { client?: unknown };
  /** Sequelize. */
  connection?: unknown;
  /** Knex and Kysely. */
  isTransaction?: boolean;
  client?: { acquireConnection?(): Promise<unknown> };
  getExecutor?(): { provideConnection(use: (connection: unknown) => unknown): Promise<unknown> };
}

/** What the statements of `tx` go through, if that can be reached. Prisma and postgres.js hide it. */
export async function channelOf(tx: unknown): Promise<Channel | undefined> {
  const orm: OrmTransaction = Object(tx);
  if (orm.isTransaction && orm.getExecutor) {
    const connection = await orm.getExecutor().provideConnection((own) => own);
    return { connection: Object(connection), method: 'executeQuery' };
  }
  const connection = [
    tx,
    orm.queryRunner?.databaseConnection,
    orm.session?.client,
    orm.connection,
    orm.isTransaction && (await orm.client?.acquireConnection?.()),
  ].find(isDriverConnection);
  return connection && { connection, method: 'query' };
}

/** Whether it is pg's or mysql2's. One that `wrapPool` has lent is a proxy, which cannot be tapped. */
function isDriverConnection(value: unknown): value is Channel['connection'] {
  const { query, processID, threadId } = Object(value);
  return typeof query === 'function' && (processID ?? threadId) != null && !types.isProxy(value);
}

/** Whether `tx` is Prisma's, postgres.js's or Drizzle's, none of which runs hooks after a commit. */
export function hasNoHooks(tx: unknown): boolean {
  const { $executeRaw, nestedIndex } = Object(tx);
  return !!$executeRaw || isPostgresJs(tx) || nestedIndex !== undefined;
}

export function isPostgresJs(tx: unknown): tx is object {
  return typeof tx === 'function' && 'unsafe' in tx && 'savepoint' in tx;
}

/**
 * postgres.js 3 goes on sending a lost transaction's statements, over a connection that may by then
 * be the rerun's. This `tx` calls `check` before any.
 */
export function checkedOnUse<Tx extends object>(tx: Tx, check: () => void): Tx {
  return new Proxy(tx, {
    apply(target, self, args) {
      check();
      return Reflect.apply(target as () => unknown, self, args);
    },
    get(target, name) {
      check();
      return Reflect.get(target, name);
    },
  });
}
