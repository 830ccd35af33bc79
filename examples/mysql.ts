// DATABASE_URL=mysql://root@localhost/test npx tsx examples/mysql.ts
// Transfers in opposite directions deadlock. Each victim is rolled back and run again.
import { CommitUnknownError, wrapPool } from 'dasi/mysql';
import mysql, { type RowDataPacket } from 'mysql2/promise';

const url = process.env.DATABASE_URL;
if (!url) throw new Error('Set DATABASE_URL to the address of a MySQL or MariaDB database');

const pool = mysql.createPool(url);
// Patient enough to ride out a managed database's two-minute failover.
const db = wrapPool(pool, { totalTimeout: 180_000, attemptTimeout: 20_000 });

async function transfer(from: number, to: number, amount: number): Promise<void> {
  const credit = 'UPDATE example_accounts SET balance = balance + ? WHERE id = ?';
  try {
    await db.transaction(async (connection) => {
      await connection.execute(credit, [-amount, from]);
      await connection.execute(credit, [amount, to]);
    });
  } catch (error) {
    // The link failed during COMMIT, and MySQL cannot be asked what became of it.
    if (error instanceof CommitUnknownError) console.error('Look before sending this one again');
    throw error;
  }
}

await db.query('CREATE TABLE example_accounts (id integer PRIMARY KEY, balance integer)');
await db.query('INSERT INTO example_accounts VALUES (1, 100), (2, 100)');
await Promise.all(Array.from({ length: 10 }, () => [transfer(1, 2, 3), transfer(2, 1, 1)]).flat());

const [rows] = await db.query<RowDataPacket[]>('SELECT * FROM example_accounts ORDER BY id', [], {
  idempotent: true,
});
console.log(`The balances are ${rows.map(({ balance }) => balance).join(' and ')}`);
console.log(`${db.stats().retries} transactions were run again`);

await db.query('DROP TABLE example_accounts');
await pool.end();
