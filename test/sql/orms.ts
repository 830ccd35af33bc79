// Each ORM as the manual sets it up. `send` runs raw SQL in its transaction.
import { PrismaPg } from '@prisma/adapter-pg';
import { sql as drizzleSql } from 'drizzle-orm';
import { drizzle as drizzleMysql } from 'drizzle-orm/mysql2';
import { drizzle } from 'drizzle-orm/node-postgres';
import knex from 'knex';
import { Kysely, sql as kyselySql, MysqlDialect, PostgresDialect } from 'kysely';
import mysql from 'mysql2/promise';
import pg from 'pg';
import postgres from 'postgres';
import postgres3 from 'postgres3';
import { Sequelize } from 'sequelize';
import { DataSource } from 'typeorm';
import { PrismaClient } from './prisma/generated/client.ts';

export interface Orm {
  // biome-ignore lint/suspicious/noExplicitAny: each ORM has a `tx` of its own.
  run(work: (tx: any) => Promise<any>): Promise<any>;
  // biome-ignore lint/suspicious/noExplicitAny: likewise.
  send(tx: any, text: string): PromiseLike<unknown>;
  /** Has `hook` run once after the commit of `tx`, in an ORM that has such hooks. */
  // biome-ignore lint/suspicious/noExplicitAny: likewise.
  afterCommit?(tx: any, hook: () => Promise<void>): void;
  close(): Promise<unknown>;
}

const ignore = (): void => {};
const isPostgres = (url: string): boolean => url.startsWith('postgres');

function pgPool(connectionString: string): pg.Pool {
  return new pg.Pool({ connectionString })
    .on('error', ignore)
    .on('connect', (client) => client.on('error', ignore));
}

const postgresJs =
  (connect: typeof postgres) =>
  async (url: string): Promise<Orm> => {
    const sql = connect(url, { prepare: false });
    return {
      run: (work) => sql.begin(work),
      send: (tx, text) => tx.unsafe(text),
      close: () => sql.end({ timeout: 0 }),
    };
  };

export const ORMS = {
  async Prisma(url) {
    const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
    return {
      run: (work) => prisma.$transaction(work, { maxWait: 60_000, timeout: 60_000 }),
      send: (tx, text) => tx.$executeRawUnsafe(text),
      close: () => prisma.$disconnect(),
    };
  },
  async Drizzle(url) {
    const db = isPostgres(url) ? drizzle(pgPool(url)) : drizzleMysql(mysql.createPool(url));
    return {
      run: (work) => db.transaction(work),
      send: (tx, text) => tx.execute(drizzleSql.raw(text)),
      close: () => db.$client.end(),
    };
  },
  async Kysely(url) {
    const dialect = isPostgres(url)
      ? new PostgresDialect({ pool: pgPool(url) })
      : new MysqlDialect({ pool: mysql.createPool(url).pool as never });
    const db = new Kysely({ dialect });
    return {
      run: (work) => db.transaction().execute(work),
      send: (tx, text) => kyselySql.raw(text).execute(tx),
      close: () => db.destroy(),
    };
  },
  async Knex(url) {
    const client = isPostgres(url) ? 'pg' : 'mysql2';
    const db = knex({ client, connection: url, log: { warn: ignore, error: ignore } });
    return {
      run: (work) => db.transaction(work),
      send: (tx, text) => tx.raw(text),
      close: () => db.destroy(),
    };
  },
  async Sequelize(url) {
    const db = new Sequelize(url, { logging: false });
    return {
      run: (work) => db.transaction(work),
      send: (transaction, text) => db.query(text, { transaction }),
      afterCommit: (transaction, hook) => transaction.afterCommit(hook),
      close: () => db.close(),
    };
  },
  async TypeORM(url) {
    const db = new DataSource({ type: isPostgres(url) ? 'postgres' : 'mariadb', url });
    await db.initialize();
    return {
      run: (work) => db.transaction(work),
      send: (tx, text) => tx.query(text),
      afterCommit(_, hook) {
        const afterTransactionCommit = () => db.subscribers.pop() && hook();
        db.subscribers.push({ afterTransactionCommit });
      },
      close: () => db.destroy(),
    };
  },
  'postgres.js': postgresJs(postgres),
  'postgres.js 3': postgresJs(postgres3 as never),
} satisfies Record<string, (url: string) => Promise<Orm>>;
