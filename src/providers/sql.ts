import { type ForeignError, isObject, matches } from '../classify/foreign.ts';
import { isSocketFailure, wasNeverSent } from '../classify/socket.ts';
import type { Reading } from './classifier.ts';

/**
 * The ways in which a database fails and may do better next time.
 *
 * - `'conflict'`: the server undid the work because of another transaction.
 * - `'read-only'`: it refused a write, as a demoted primary does.
 * - `'unavailable'`: no connection was had, so nothing was sent.
 * - `'lost'`: no answer came, and whatever was sent may have run.
 */
export type Trouble = 'conflict' | 'read-only' | 'unavailable' | 'lost';

/** Classes of SQLSTATE that a server or a proxy can also send after the work was committed. */
const INCONCLUSIVE = /^(08|57P|58|70|HY|XA|XX)/;

/** The fields in which drivers and ORMs describe a failure, or keep the error behind it. */
export interface SqlError extends ForeignError {
  errno?: unknown;
  sqlState?: unknown;
  /** Sequelize's. */
  parent?: unknown;
  /** TypeORM's. */
  driverError?: unknown;
  /** These four are Prisma's. */
  meta?: { driverAdapterError?: unknown } | null;
  kind?: unknown;
  originalCode?: unknown;
  originalMessage?: unknown;
}

/** Wrappers can form a cycle. */
const DEEPEST_WRAPPER = 16;

/** The first truthy result of `look` on `error` and then on each error that it wraps. */
export function findInWrapped<R>(
  error: unknown,
  look: (link: SqlError) => R | undefined,
): R | undefined {
  let link = error;
  for (let depth = 0; isObject(link) && depth < DEEPEST_WRAPPER; depth++) {
    const found = look(link);
    if (found) return found;
    const { cause, parent, driverError, meta }: SqlError = link;
    link = cause ?? driverError ?? parent ?? meta?.driverAdapterError;
  }
  return undefined;
}

/** ORMs' own words for a failure, by the error's `name`, `code` or `kind`. */
const BY_ORM_LABEL = new Map<unknown, Trouble>([
  ['SequelizeConnectionAcquireTimeoutError', 'unavailable'],
  // TypeORM lets go of a connection that fails between two statements.
  ['QueryRunnerAlreadyReleasedError', 'lost'],
  ['QueryRunnerProviderAlreadyReleasedError', 'lost'],
  ['P2034', 'conflict'], // Prisma, as are the next five
  ['TransactionWriteConflict', 'conflict'],
  ['P2024', 'unavailable'],
  ['DatabaseNotReachable', 'unavailable'],
  ['ConnectionClosed', 'lost'],
  ['SocketTimeout', 'lost'],
  ['CONNECT_TIMEOUT', 'unavailable'], // postgres.js, as is the next
  ['CONNECTION_CLOSED', 'lost'],
]);

/** Knex's pool or Prisma's had no connection to give. */
const POOL_TIMEOUT =
  /Timeout acquiring a connection|Unable to start a transaction in the given time/;

/** The trouble behind `error` or what it wraps. `recognise` knows one database's errors. */
export function findTrouble(
  error: unknown,
  recognise: (link: SqlError) => Trouble | undefined,
): Trouble | undefined {
  const trouble = findInWrapped(error, (link): Trouble | undefined => {
    const { name, code, kind, message } = link;
    // The cause of either is an earlier failure, which says nothing about this one.
    if (name === 'CommitUnknownError' || name === 'TimeoutError') return 'lost';
    const known = recognise(link) ?? BY_ORM_LABEL.get(kind ?? code) ?? BY_ORM_LABEL.get(name);
    const isPoolBusy =
      (code === 'P2028' || name === 'KnexTimeoutError') && matches(POOL_TIMEOUT, message);
    return isPoolBusy || isMissingSocketFile(link) ? 'unavailable' : known;
  });
  if (trouble || !findInWrapped(error, isSocketFailure)) return trouble;
  return findInWrapped(error, wasNeverSent) ? 'unavailable' : 'lost';
}

/** A server on a Unix socket removes the file while it restarts. */
function isMissingSocketFile(link: ForeignError): boolean {
  return link.code === 'ENOENT' && link.syscall === 'connect';
}

/** `sqlState` is that of the error which the server sent, if it sent one. */
export function readSql(
  trouble: Trouble | undefined,
  sqlState: string | undefined,
): Reading | undefined {
  if (trouble) return { outcome: trouble === 'lost' ? 'ambiguous' : 'not-applied' };
  if (!sqlState) return undefined;
  return INCONCLUSIVE.test(sqlState)
    ? { outcome: 'ambiguous', futile: true }
    : { outcome: 'permanent' };
}
