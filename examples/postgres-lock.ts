// DATABASE_URL=postgres://localhost/test npx tsx examples/postgres-lock.ts
// Three instances of a service start together, and exactly one of them runs the migration.
import { createLocks } from 'dasi/postgres';
import pg from 'pg';

const connectionString = process.env.DATABASE_URL;
if (!connectionString) throw new Error('Set DATABASE_URL to the address of a PostgreSQL database');

async function startInstance(): Promise<void> {
  const pool = new pg.Pool({ connectionString });
  // `client` is the session that holds the lock, so nothing sent on it can run without the lock.
  await createLocks(pool).withLock('example:migration', async ({ client }) => {
    const { rows } = await client.query("SELECT to_regclass('example_reports') AS found");
    if (rows[0].found) return console.log('Already migrated');
    await client.query('CREATE TABLE example_reports (id integer PRIMARY KEY, body text)');
    console.log('Migrated');
  });
  await pool.end();
}
await Promise.all([startInstance(), startInstance(), startInstance()]);

const tidy = new pg.Pool({ connectionString });
await tidy.query('DROP TABLE example_reports');
await tidy.end();
