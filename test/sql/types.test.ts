// The compiler is what checks these: `tsc` includes this file.
import { type PostgresDatabase, wrapTransaction } from 'dasi/postgres';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import type { Knex } from 'knex';
import type { Kysely, Transaction } from 'kysely';
import type postgres from 'postgres';
import type { Sequelize, Transaction as SequelizeTransaction } from 'sequelize';
import type { DataSource, EntityManager } from 'typeorm';
import { expectTypeOf, test } from 'vitest';
import type { PrismaClient } from './prisma/generated/client.ts';

type Schema = { orders: { sku: string } };
type DrizzleTransaction = Parameters<Parameters<NodePgDatabase['transaction']>[0]>[0];

test("tx has the ORM's own type", () => {
  (prisma: PrismaClient) =>
    wrapTransaction((work) => prisma.$transaction(work, { isolationLevel: 'Serializable' }))((tx) =>
      expectTypeOf(tx.accounts).toEqualTypeOf<PrismaClient['accounts']>(),
    );
  (db: NodePgDatabase) =>
    wrapTransaction((work) => db.transaction(work))((tx) =>
      expectTypeOf(tx).toEqualTypeOf<DrizzleTransaction>(),
    );
  (db: Kysely<Schema>) =>
    wrapTransaction((work) => db.transaction().execute(work))((tx) =>
      expectTypeOf(tx).toEqualTypeOf<Transaction<Schema>>(),
    );
  (db: Knex) =>
    wrapTransaction((work) => db.transaction(work, { isolationLevel: 'serializable' }))((tx) =>
      expectTypeOf(tx.isCompleted).toEqualTypeOf<() => boolean>(),
    );
  (db: Sequelize) =>
    wrapTransaction((work) => db.transaction({}, work))((tx) =>
      expectTypeOf(tx).toEqualTypeOf<SequelizeTransaction>(),
    );
  (db: DataSource) =>
    wrapTransaction((work) => db.transaction('SERIALIZABLE', work))((tx) =>
      expectTypeOf(tx).toEqualTypeOf<EntityManager>(),
    );
  (sql: postgres.Sql) =>
    wrapTransaction((work) => sql.begin('isolation level serializable', work))((tx) =>
      expectTypeOf(tx).toEqualTypeOf<postgres.TransactionSql>(),
    );
});

test("the result is the callback's, or the fallback's", () => {
  (db: Sequelize) => {
    const transaction = wrapTransaction((work) => db.transaction(work), { fallback: () => null });
    expectTypeOf(transaction(async () => 1)).toEqualTypeOf<Promise<number | null>>();
  };
});

test('a keyed result is typed as JSON returns it', () => {
  async (db: PostgresDatabase, key: string | undefined) => {
    const work = async () => ({ at: new Date(), ids: [1, undefined], method() {} });
    type Json = { at: string; ids: (number | null)[] };
    expectTypeOf(await db.transaction(work, { key: ['a', 1] })).toEqualTypeOf<Json>();
    expectTypeOf((await db.transaction(work)).at).toEqualTypeOf<Date>();
    expectTypeOf((await db.transaction(work, { key })).at).toEqualTypeOf<Date | string>();
    expectTypeOf(await db.transaction(async () => {}, { key: 'a' })).toEqualTypeOf<undefined>();
    const orNull = await db.transaction(() => 1, { key: 'a', fallback: () => null });
    expectTypeOf(orNull).toEqualTypeOf<number | null>();
  };
});
