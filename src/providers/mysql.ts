import { matches } from '../classify/foreign.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { findInWrapped, findTrouble, readSql, type SqlError, type Trouble } from './sql.ts';

/** By number, because mysql2 gives MySQL's names to MariaDB's errors. */
const BY_ERRNO: Record<number, Trouble> = {
  1020: 'conflict', // ER_CHECKREAD
  1205: 'conflict', // ER_LOCK_WAIT_TIMEOUT
  1213: 'conflict', // ER_LOCK_DEADLOCK
  3101: 'conflict', // ER_TRANSACTION_ROLLBACK_DURING_COMMIT
  3572: 'conflict', // ER_LOCK_NOWAIT
  1792: 'read-only', // ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION
  1836: 'read-only', // ER_READ_ONLY_MODE
  1040: 'unavailable', // ER_CON_COUNT_ERROR
  1203: 'unavailable', // ER_TOO_MANY_USER_CONNECTIONS
  1226: 'unavailable', // ER_USER_LIMIT_REACHED
  9501: 'unavailable', // RDS Proxy had no connection to give
  1053: 'lost', // ER_SERVER_SHUTDOWN
  1927: 'lost', // MariaDB's ER_CONNECTION_KILLED
  2006: 'lost', // CR_SERVER_GONE_ERROR, passed on by a proxy
  2013: 'lost', // CR_SERVER_LOST, likewise
  4031: 'lost', // ER_CLIENT_INTERACTION_TIMEOUT
};

/** Names whichever server option stood in the way, of which read-only is only one. */
const OPTION_PREVENTS_STATEMENT = 1290;

const NO_ANSWER = /^PROTOCOL_(CONNECTION_LOST|SEQUENCE_TIMEOUT)$/;

/** Often met by the ROLLBACK that an ORM tries after an unanswered COMMIT, so it proves nothing. */
const CLOSED = /(^| - )Can't (add new command when connection is|write) in closed state/;

function recognise(link: SqlError): Trouble | undefined {
  const { code, originalCode, originalMessage } = link;
  const errno = originalCode ? Number(originalCode) : link.errno;
  const message = originalMessage ?? link.message;
  if (matches(NO_ANSWER, code) || matches(CLOSED, message)) return 'lost';
  if (errno === OPTION_PREVENTS_STATEMENT && matches(/read.only/, message)) return 'read-only';
  return typeof errno === 'number' ? BY_ERRNO[errno] : undefined;
}

function sqlStateOf({ sqlState }: SqlError): string | undefined {
  return typeof sqlState === 'string' ? sqlState : undefined;
}

export function mysqlTrouble(error: unknown): Trouble | undefined {
  return findTrouble(error, recognise);
}

export function readMysql(error: unknown): Reading | undefined {
  return readSql(mysqlTrouble(error), findInWrapped(error, sqlStateOf));
}

/**
 * A `shouldRetry` for one MySQL or MariaDB statement or one whole transaction, sent by mysql2 or by
 * an ORM. It retries conflicts, a read-only server and
 * failures to connect. A lost connection is `'unsafe'`, unless you use `mysql.idempotent`.
 */
export const mysql: Classifier = /* @__PURE__ */ createClassifier(readMysql);
