import { TimeoutError } from 'dasi';
import { CommitUnknownError } from 'dasi/postgres';
import { mysql, postgres } from 'dasi/providers';
import { describe, expect, test } from 'vitest';

const RETRIED = [true, true];
const AMBIGUOUS = ['unsafe', true];
const PERMANENT = [false, false];
const INCONCLUSIVE = ['unsafe', false];
const CONFLICT = { code: '40001', errno: 1213 };

const SHARED = [
  [{ code: 'ECONNREFUSED' }, RETRIED],
  [{ code: 'ENOENT', syscall: 'connect' }, RETRIED],
  [{ code: 'ETIMEDOUT', syscall: 'connect' }, RETRIED],
  [{ code: 'ETIMEDOUT', syscall: 'read' }, AMBIGUOUS],
  [{ code: 'ECONNRESET' }, AMBIGUOUS],
  [{ parent: CONFLICT }, RETRIED],
  [{ driverError: CONFLICT }, RETRIED],
  [{ parent: { code: 'ECONNREFUSED' } }, RETRIED],
  [{ code: 'P2034' }, RETRIED],
  [new TimeoutError('out of time', { cause: CONFLICT }), AMBIGUOUS],
  [new CommitUnknownError(CONFLICT), AMBIGUOUS],
  // What is not the driver's may have struck after the commit.
  [{ code: 'P2002' }, AMBIGUOUS],
  [new Error('wrapped without its cause'), AMBIGUOUS],
  [null, AMBIGUOUS],
];

const POSTGRES = [
  ...['40001', '40P01', '55P03', '25006', '53300', '57P03'].map((code) => [{ code }, RETRIED]),
  ...['57P01', '57P02', '08006', '08007', '40003'].map((code) => [{ code }, AMBIGUOUS]),
  ...['23505', '28P01', '42601', '57014', '25P02'].map((code) => [{ code }, PERMANENT]),
  [{ code: 'XX000' }, INCONCLUSIVE],
  ...[
    ['08P01', 'no more connections allowed (max_client_conn)'],
    ['08P01', 'server login has been failing, try again later (server_login_retry)'],
    ['08P01', 'query_wait_timeout'],
    ['XX000', 'Max client connections reached'],
    ['XX000', 'MaxClientsInSessionMode: max clients reached'],
    ['08000', 'Timed-out waiting to acquire database connection.'],
  ].map(([code, message]) => [{ code, message }, RETRIED]),
  [{ code: '08P01', message: 'server conn crashed?' }, AMBIGUOUS],
  [{ code: '08P01', message: 'bind message supplies 1 parameters' }, INCONCLUSIVE],
  [{ code: 'P0001', message: 'too many connections' }, PERMANENT],
  [{ cause: { kind: 'postgres', originalCode: '40P01' } }, RETRIED],
  [{ code: 'P2010', meta: { driverAdapterError: { cause: { originalCode: '40001' } } } }, RETRIED],
  [
    { code: 'P2002', meta: { driverAdapterError: { cause: { originalCode: '23505' } } } },
    PERMANENT,
  ],
  [{ message: 'COMMIT; - Connection terminated unexpectedly' }, AMBIGUOUS],
  [{ message: 'timeout exceeded when trying to connect' }, RETRIED],
  [
    new Error('Connection terminated due to connection timeout', {
      cause: new Error('Connection terminated unexpectedly'),
    }),
    RETRIED,
  ],
  [{ message: 'Connection terminated unexpectedly' }, AMBIGUOUS],
  [{ message: 'Query read timeout' }, AMBIGUOUS],
  [{ message: 'Client has encountered a connection error and is not queryable' }, AMBIGUOUS],
];

const MYSQL = [
  ...[1213, 1205, 1020, 1040, 1203, 1226, 9501, 1792, 1836].map((errno) => [{ errno }, RETRIED]),
  ...[1053, 1927, 2013, 4031].map((errno) => [{ errno }, AMBIGUOUS]),
  [{ meta: { driverAdapterError: { cause: { originalCode: '1213' } } } }, RETRIED],
  [{ errno: 1062, sqlState: '23000' }, PERMANENT],
  [{ errno: 1180, sqlState: 'HY000' }, INCONCLUSIVE],
  [{ errno: 1290, message: 'running with the --super-read-only option' }, RETRIED],
  [{ errno: 1290, sqlState: 'HY000', message: 'the --secure-file-priv option' }, INCONCLUSIVE],
  [{ code: 'PROTOCOL_CONNECTION_LOST' }, AMBIGUOUS],
  [{ code: 'PROTOCOL_SEQUENCE_TIMEOUT' }, AMBIGUOUS],
  [{ message: "Can't add new command when connection is in closed state" }, AMBIGUOUS],
];

describe.each([
  ['postgres', postgres, POSTGRES],
  ['mysql', mysql, MYSQL],
])('%s', (_, classifier, own) => {
  test.each([...SHARED, ...own])('reads %j as %j, bare or wrapped', (error, verdicts) => {
    const wrapped = new Error('repository', { cause: new Error('ORM', { cause: error }) });
    for (const thrown of [error, wrapped]) {
      expect([classifier(thrown), classifier.idempotent(thrown)]).toEqual(verdicts);
    }
  });
});
