// DATABASE_URL=postgres://localhost/test npx tsx examples/kysely.ts
// Kysely builds the statements, and dasi owns the transaction around them.
import { wrapPool } from 'dasi/postgres';
import pg from 'pg';
import { kyselyOnPostgres } from './support/kysely.ts';

interface Schema {
  example_counter: { value: number };
}

const connectionString = process.env.DATABASE_URL;
if (!connectionString) throw new Error('Set DATABASE_URL to the address of a PostgreSQL database');

const pool = new pg.Pool({ connectionString });
const db = wrapPool(pool, { isolation: 'serializable' });

function takeNumber(): Promise<number> {
  return db.transaction(async (client) => {
    const trx = kyselyOnPostgres<Schema>(client);
    const { value } = await trx.selectFrom('example_counter').selectAll().executeTakeFirstOrThrow();
    await trx
      .updateTable('example_counter')
      .set({ value: value + 1 })
      .execute();
    return value;
  });
}

await db.query('CREATE TABLE example_counter AS SELECT 1 AS value');
const numbers = await Promise.all(Array.from({ length: 5 }, takeNumber));
console.log(`Handed out ${numbers.sort().join(', ')}`);

await db.query('DROP TABLE example_counter');
await pool.end();
