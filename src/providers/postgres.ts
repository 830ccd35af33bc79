import { matches } from '../classify/foreign.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { findInWrapped, findTrouble, readSql, type SqlError, type Trouble } from './sql.ts';

const BY_SQLSTATE: Record<string, Trouble> = {
  '40001': 'conflict', // serialization_failure
  '40P01': 'conflict', // deadlock_detected
  '55P03': 'conflict', // lock_not_available
  '25006': 'read-only', // read_only_sql_transaction
  '08001': 'unavailable', // sqlclient_unable_to_establish_sqlconnection
  '08004': 'unavailable', // sqlserver_rejected_establishment_of_sqlconnection
  '53300': 'unavailable', // too_many_connections
  '57P03': 'unavailable', // cannot_connect_now
  '08000': 'lost', // connection_exception
  '08003': 'lost', // connection_does_not_exist
  '08006': 'lost', // connection_failure
  '08007': 'lost', // transaction_resolution_unknown
  '25P03': 'lost', // idle_in_transaction_session_timeout
  '40003': 'lost', // statement_completion_unknown
  '57P01': 'lost', // admin_shutdown
  '57P02': 'lost', // crash_shutdown
  '57P05': 'lost', // idle_session_timeout
};

export const IN_FAILED_TRANSACTION = '25P02';

/** pg's own errors have no code. Knex puts the statement and a dash before their words. */
const NOT_CONNECTED =
  /(^| - )(Connection terminated due to connection timeout|timeout expired|timeout exceeded when trying to connect)$/;

/**
 * A statement refused as "not queryable" was never sent, but it is often the ROLLBACK that an ORM
 * tried after an unanswered COMMIT, and then its error hides the first.
 */
const NO_ANSWER =
  /(^| - )(Connection terminated unexpectedly|Query read timeout|Client has encountered a connection error and is not queryable)$/;

/** Poolers give all their errors a few general codes, so only the words tell them apart. */
const POOLER_STATE = /^(08|XX000|53)/;

/** PgBouncer, Supavisor or RDS Proxy had no server connection to give. */
const POOLER_REFUSED =
  /^(no more connections allowed|server login has been failing|pgbouncer cannot connect|query_wait_timeout|client_login_timeout|no working server connection)|max ?client(s| connections) reached|unable to check out|connections to (the )?proxy exceeded|waiting to acquire database connection|too many (client|connection)/i;

/** PgBouncer dropped a server connection that was in use. */
const POOLER_LOST =
  /^(server conn crashed|(server|pooler is) shutting down|query[_ ]timeout|(idle )?transaction timeout|client_idle_timeout|database (removed|configuration changed))/;

function recognise(link: SqlError): Trouble | undefined {
  const message = link.originalMessage ?? link.message;
  const state = sqlStateOf(link);
  if (!state) {
    if (matches(NOT_CONNECTED, message)) return 'unavailable';
    return matches(NO_ANSWER, message) ? 'lost' : undefined;
  }
  if (POOLER_STATE.test(state)) {
    const words = `${message}`.split(' - ').at(-1);
    if (matches(POOLER_REFUSED, words)) return 'unavailable';
    if (matches(POOLER_LOST, words)) return 'lost';
  }
  return BY_SQLSTATE[state];
}

/** By its form, since a socket's EPIPE and Prisma's P2002 are also five characters in `code`. */
export function sqlStateOf({ originalCode, code = originalCode }: SqlError): string | undefined {
  return matches(/^(\d[\dA-Z]|P0|XX)[\dA-Z]{3}$/, code) ? (code as string) : undefined;
}

export function postgresTrouble(error: unknown): Trouble | undefined {
  return findTrouble(error, recognise);
}

export function readPostgres(error: unknown): Reading | undefined {
  return readSql(postgresTrouble(error), findInWrapped(error, sqlStateOf));
}

/**
 * A `shouldRetry` for one PostgreSQL statement or one whole transaction, sent by pg or by an ORM.
 * It retries conflicts, a read-only server and failures to
 * connect. A lost connection is `'unsafe'`, unless you use `postgres.idempotent`.
 */
export const postgres: Classifier = /* @__PURE__ */ createClassifier(readPostgres);
