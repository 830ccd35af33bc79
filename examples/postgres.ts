// DATABASE_URL=postgres://localhost/test npx tsx examples/postgres.ts
// Twenty people try to book the last five seats at once. Serializable transactions keep the show
// from being oversold, and each one that loses a conflict is run again.
import { wrapPool } from 'dasi/postgres';
import pg from 'pg';

const connectionString = process.env.DATABASE_URL;
if (!connectionString) throw new Error('Set DATABASE_URL to the address of a PostgreSQL database');

const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: 10_000 });
// Patient enough to ride out a managed database's two-minute failover.
const db = wrapPool(pool, { totalTimeout: 180_000, attemptTimeout: 20_000 });

function book(person: number): Promise<boolean> {
  return db.transaction(
    async (client) => {
      const { rows } = await client.query('SELECT count(*)::int AS taken FROM example_seats');
      if (rows[0].taken >= 5) return false;
      await client.query('INSERT INTO example_seats VALUES ($1)', [person]);
      return true;
    },
    { isolation: 'serializable' },
  );
}

await db.query('CREATE TABLE example_seats (person integer)');
const booked = await Promise.all(Array.from({ length: 20 }, (_, person) => book(person)));
const { rowCount } = await db.query('SELECT * FROM example_seats', [], { idempotent: true });
console.log(`${booked.filter(Boolean).length} people were told yes, and ${rowCount} have seats`);
console.log(`${db.stats().retries} transactions were run again`);

await db.query('DROP TABLE example_seats');
await pool.end();
