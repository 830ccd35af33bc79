// What wrapTransaction adds to an ORM's own transaction, and what a key adds to wrapPool's.
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import * as dasiMysql from 'dasi/mysql';
import * as dasiPostgres from 'dasi/postgres';
import mysql from 'mysql2/promise';
import pg from 'pg';
import { ORMS } from '../../test/sql/orms.ts';
import { startMariaDb } from '../../test/support/mariadb.ts';
import { startPostgres } from '../../test/support/postgres.ts';
import { printTable, type Suite } from '../harness.ts';

const CALLS = 2000;
const BATCH = 25;
const KEYS = 1_000_000;
const CREDIT = 'UPDATE accounts SET balance = balance + 1 WHERE id = 1';

interface Client {
  query(sql: string): Promise<unknown>;
}

/** Runs `count` calls, and gives the milliseconds that each took. */
type Batch = (count: number) => Promise<number[]>;

/**
 * Microseconds for each contender, after a warm-up. They take turns in small batches, and the figure
 * is the tenth percentile, since the gaps between them are smaller than a machine's own swings.
 */
async function measure(...contenders: Batch[]): Promise<number[]> {
  const times = contenders.map((): number[] => []);
  for (let done = -CALLS; done < CALLS; done += BATCH) {
    for (const [at, batch] of contenders.entries()) {
      const taken = await batch(BATCH);
      if (done >= 0) times[at]?.push(...taken);
    }
  }
  return times.map((all) => 1000 * (all.sort((a, b) => a - b)[CALLS / 10] ?? NaN));
}

function timed(call: () => Promise<unknown>): Batch {
  return async (count) => {
    const times = [];
    while (times.length < count) {
      const began = performance.now();
      await call();
      times.push(performance.now() - began);
    }
    return times;
  };
}

/** In a process each, so that the ORM on its own does not pay for dasi's scopes. */
async function orms(url: string): Promise<void> {
  const runner = new URL('../support/orm-runner.ts', import.meta.url);
  const children = ['own', 'scoped', 'wrapped'].map((mode) =>
    fork(runner, [url, CREDIT, mode], { execArgv: ['--import', 'tsx'] }),
  );
  await Promise.all(children.map((child) => once(child, 'message')));
  const rows: (string | number)[][] = [
    ['', 'its own', 'with scopes on', 'wrapped', 'ratio to own', 'to scopes on'],
  ];
  for (const name of Object.keys(ORMS)) {
    const batches = children.map(
      (child): Batch =>
        async (count) => {
          child.send([name, count]);
          return (await once(child, 'message'))[0];
        },
    );
    const [own = NaN, scoped = NaN, wrapped = NaN] = await measure(...batches);
    rows.push([name, own, scoped, wrapped, wrapped / own, wrapped / scoped]);
  }
  await Promise.all(children.map((child) => child.kill() && once(child, 'exit')));
  printTable('A transaction of one UPDATE on PostgreSQL, µs', rows);
}

const ENGINES = {
  PostgreSQL: {
    connect(url: string) {
      const pool = new pg.Pool({ connectionString: url });
      return { pool, db: dasiPostgres.wrapPool(pool) };
    },
    fill: `INSERT INTO dasi_keys SELECT encode(sha256(n::text::bytea), 'hex'), '', '1', now() + interval '1 day'
      FROM generate_series(1, ${KEYS}) n ORDER BY 1`,
  },
  MariaDB: {
    connect(url: string) {
      const pool = mysql.createPool(url);
      return { pool, db: dasiMysql.wrapPool(pool) };
    },
    fill: `INSERT INTO dasi_keys SELECT sha2(seq, 256), '', '1', UTC_TIMESTAMP() + INTERVAL 1 DAY
      FROM seq_1_to_${KEYS} ORDER BY 1`,
  },
};

async function keys(name: keyof typeof ENGINES, url: string): Promise<(string | number)[]> {
  const { connect, fill } = ENGINES[name];
  const open = async (database: string) => {
    const admin = connect(url).pool;
    await (admin as Client).query(`CREATE DATABASE ${database}`);
    await admin.end();
    const { pool, db } = connect(url.replace(/\w+$/, database));
    await createAccounts(pool);
    const work = async (client: Client): Promise<void> => void (await client.query(CREDIT));
    const run = (key?: string) => (db as dasiPostgres.PostgresDatabase).transaction(work, { key });
    await run('first');
    return { pool, run };
  };
  const [small, large] = [await open('small'), await open('large')];
  await (large.pool as Client).query(fill);
  const figures = await measure(
    timed(() => small.run()),
    timed(() => small.run(randomUUID())),
    timed(() => large.run(randomUUID())),
    timed(() => large.run('first')),
  );
  await Promise.all([small.pool.end(), large.pool.end()]);
  return [name, ...figures];
}

async function createAccounts(pool: Client): Promise<void> {
  await pool.query('CREATE TABLE accounts (id int PRIMARY KEY, balance int)');
  await pool.query('INSERT INTO accounts VALUES (1, 0)');
}

export default {
  async report() {
    const [postgres, mariadb] = [await startPostgres(), await startMariaDb()];
    try {
      const pool = new pg.Pool(postgres.config);
      await createAccounts(pool).finally(() => pool.end());
      await orms(postgres.url);
      printTable('A transaction of one UPDATE through wrapPool, µs', [
        ['', 'no key', 'new key', 'new key among 1,000,000', 'repeat among 1,000,000'],
        await keys('PostgreSQL', postgres.url),
        await keys('MariaDB', mariadb.url),
      ]);
    } finally {
      await Promise.all([postgres.stop(), mariadb.stop()]);
    }
  },
} satisfies Suite;
