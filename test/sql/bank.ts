// Transfers between ten accounts, and the audit that shows each was applied as it was reported.
import { CommitUnknownError } from 'dasi/postgres';
import { seededRandom } from 'dasi/testing';
import { expect } from 'vitest';

const ACCOUNTS = 10;
const OPENING_BALANCE = 1_000_000;
export const WORKERS = 32;

/** At its default of a second, PostgreSQL would spend most of the run looking for deadlocks. */
export const QUICK_DEADLOCKS = { options: '-c deadlock_timeout=5' };

export async function openBank(pool) {
  const accounts = Array.from({ length: ACCOUNTS }, (_, id) => `(${id}, ${OPENING_BALANCE})`);
  await pool.query('CREATE TABLE bank (id int PRIMARY KEY, balance int)');
  await pool.query(`INSERT INTO bank VALUES ${accounts}`);
  // No key, so that a transfer applied twice shows.
  await pool.query('CREATE TABLE ledger (id int, payer int, payee int, amount int)');
}

/** Starts the workers. `reports[id]` becomes `'done'`, `'unknown'` or the error. */
export function startTransfers(db, count) {
  const random = seededRandom(5);
  const pick = (choices) => Math.floor(random() * choices);
  const run = { reports: [], started: 0, finished: undefined };
  async function work() {
    while (run.started < count) {
      const id = run.started++;
      const payer = pick(ACCOUNTS);
      const payee = (payer + 1 + pick(ACCOUNTS - 1)) % ACCOUNTS;
      const amount = 1 + pick(100);
      const transfer = db.transaction(async (client) => {
        await client.query(`UPDATE bank SET balance = balance - ${amount} WHERE id = ${payer}`);
        await client.query(`UPDATE bank SET balance = balance + ${amount} WHERE id = ${payee}`);
        await client.query(`INSERT INTO ledger VALUES (${[id, payer, payee, amount]})`);
      });
      run.reports[id] = await transfer.then(
        () => 'done',
        (error) => (error instanceof CommitUnknownError ? 'unknown' : error),
      );
    }
  }
  run.finished = Promise.all(Array.from({ length: WORKERS }, work));
  return run;
}

/** Checks the books against the reports, and counts those. `mayBeLost` need not be in the ledger. */
export async function audit(rowsOf, reports, mayBeLost = new Set()) {
  const ledger = await rowsOf('SELECT * FROM ledger');
  const balances = Array(ACCOUNTS).fill(OPENING_BALANCE);
  const entries = reports.map(() => 0);
  for (const { id, payer, payee, amount } of ledger) {
    balances[payer] -= amount;
    balances[payee] += amount;
    entries[id]++;
  }
  const bank = await rowsOf('SELECT balance FROM bank ORDER BY id');
  expect(bank.map(({ balance }) => balance)).toEqual(balances);

  const isRight = (report, id) =>
    report === 'unknown' || mayBeLost.has(id)
      ? entries[id] <= 1
      : entries[id] === Number(report === 'done');
  expect(reports.flatMap((report, id) => (isRight(report, id) ? [] : { id, report }))).toEqual([]);

  const count = (wanted) => reports.filter((report) => report === wanted).length;
  const [done, unknown] = [count('done'), count('unknown')];
  return { done, unknown, gaveUp: reports.length - done - unknown };
}
