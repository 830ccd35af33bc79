// DATABASE_URL=postgres://localhost/test npx tsx examples/kysely.ts
// Kysely runs the transaction, and dasi reruns it after a conflict.
import { wrapTransaction } from 'dasi/postgres';
import { Kysely, PostgresDialect } from 'kysely';
import pg from 'pg';

interface Schema {
  example_counter: { value: number };
}

const connectionString = process.env.DATABASE_URL;
if (!connectionString) throw new Error('Set DATABASE_URL to the address of a PostgreSQL database');

const pool = new pg.Pool({ connectionString });
// Without these listeners, a lost connection would end the process.
pool.on('error', console.error).on('connect', (client) => client.on('error', () => {}));
const db = new Kysely<Schema>({ dialect: new PostgresDialect({ pool }) });
const transaction = wrapTransaction((work) =>
  db.transaction().setIsolationLevel('serializable').execute(work),
);

function takeNumber(): Promise<number> {
  return transaction(async (tx) => {
    const { value } = await tx.selectFrom('example_counter').selectAll().executeTakeFirstOrThrow();
    await tx
      .updateTable('example_counter')
      .set({ value: value + 1 })
      .execute();
    return value;
  });
}

await pool.query('CREATE TABLE example_counter AS SELECT 1 AS value');
const numbers = await Promise.all(Array.from({ length: 5 }, takeNumber));
console.log(`Handed out ${numbers.sort().join(', ')}`);

await pool.query('DROP TABLE example_counter');
await db.destroy();
