// Kysely on the one client that a dasi transaction lends. Copy the half for your database.
import { Kysely, MysqlDialect, type MysqlPool, PostgresDialect } from 'kysely';
import type { PoolConnection } from 'mysql2/promise';
import type { PoolClient } from 'pg';

export function kyselyOnPostgres<Schema>(client: PoolClient): Kysely<Schema> {
  const pool = { connect: async () => client, end: async () => {} };
  return new Kysely({ dialect: new PostgresDialect({ pool }) });
}

export function kyselyOnMysql<Schema>(connection: PoolConnection): Kysely<Schema> {
  // Kysely speaks mysql2's callback API.
  const query = (sql: string, values: never, done: (error: unknown, rows?: unknown) => void) =>
    connection.query(sql, values).then(([rows]) => done(null, rows), done);
  const pool: MysqlPool = {
    getConnection: (done) => done(null, { query, release() {} } as never),
    end: (done) => done(null),
  };
  return new Kysely({ dialect: new MysqlDialect({ pool }) });
}
