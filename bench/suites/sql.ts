// What a transaction costs when nothing fails, beside the BEGIN and COMMIT that one would write by
// hand. The servers do not wait for the disk, which makes any overhead look its largest.
import * as dasiMysql from 'dasi/mysql';
import * as dasiPostgres from 'dasi/postgres';
import mysql from 'mysql2/promise';
import pg from 'pg';
import { startMariaDb } from '../../test/support/mariadb.ts';
import { startPostgres } from '../../test/support/postgres.ts';
import { type Comparison, cpuTime, type Figures, type Suite } from '../harness.ts';

const STATEMENTS_PER_RUN = 11_000;

type Urls = Record<'PostgreSQL' | 'MariaDB', string>;

interface Client {
  query(sql: string, values?: number[]): Promise<unknown>;
}

type Work = (client: Client) => Promise<void>;

interface Database {
  pool: Client;
  borrow(): Promise<Client & { release(): void }>;
  wrapped: Client & { transaction(work: Work): Promise<void> };
  credit: string;
}

function connect(name: keyof Urls, urls: Urls): Database {
  const credit = 'UPDATE accounts SET balance = balance + 1 WHERE id = ';
  if (name === 'PostgreSQL') {
    const pool = new pg.Pool({ connectionString: urls[name] });
    const wrapped = dasiPostgres.wrapPool(pool);
    return { pool, borrow: () => pool.connect(), wrapped, credit: `${credit}$1` };
  }
  const pool = mysql.createPool(urls[name]);
  const wrapped = dasiMysql.wrapPool(pool);
  return { pool, borrow: () => pool.getConnection(), wrapped, credit: `${credit}?` };
}

async function byHand({ borrow }: Database, work: Work): Promise<void> {
  const client = await borrow();
  try {
    await client.query('BEGIN');
    await work(client);
    await client.query('COMMIT');
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

/** Elapsed time is that of the median call, which a passing stall of the machine does not move. */
async function measure(count: number, call: () => Promise<unknown>): Promise<Figures> {
  const times = new Float64Array(count);
  const repeat = async (): Promise<void> => {
    for (let done = 0; done < times.length; done++) {
      const began = performance.now();
      await call();
      times[done] = performance.now() - began;
    }
  };
  await repeat();
  const cpu = await cpuTime(repeat);
  const median = times.sort()[times.length >> 1] ?? NaN;
  return { 'µs per call': median * 1000, 'CPU µs per call': (cpu * 1000) / times.length };
}

function transactions(name: keyof Urls, statements: number): Comparison<Urls> {
  const contender = (transact: typeof byHand) => (urls: Urls) => {
    const database = connect(name, urls);
    const work: Work = async (client) => {
      for (let id = 0; id < statements; id++) await client.query(database.credit, [id]);
    };
    return measure(STATEMENTS_PER_RUN / (statements + 2), () => transact(database, work));
  };
  return {
    title: `${name}: a transaction of ${statements} UPDATE${statements > 1 ? 's' : ''}`,
    contenders: {
      'by hand': contender(byHand),
      dasi: contender(({ wrapped }, work) => wrapped.transaction(work)),
    },
  };
}

function queries(name: keyof Urls): Comparison<Urls> {
  const contender = (through: 'pool' | 'wrapped') => (urls: Urls) => {
    const database = connect(name, urls);
    return measure(STATEMENTS_PER_RUN / 2, () => database[through].query(database.credit, [0]));
  };
  return {
    title: `${name}: one UPDATE through query`,
    contenders: { 'pool.query': contender('pool'), dasi: contender('wrapped') },
  };
}

const NAMES = ['PostgreSQL', 'MariaDB'] as const;

export default {
  async setUp() {
    const [postgres, mariadb] = [await startPostgres(), await startMariaDb()];
    const urls = { PostgreSQL: postgres.url, MariaDB: mariadb.url };
    const accounts = Array.from({ length: 20 }, (_, id) => `(${id}, 0)`);
    const pools = [new pg.Pool(postgres.config), mysql.createPool(mariadb.config)];
    for (const pool of pools as (Client & { end(): Promise<void> })[]) {
      await pool.query('CREATE TABLE accounts (id int PRIMARY KEY, balance int)');
      await pool.query(`INSERT INTO accounts VALUES ${accounts}`);
      await pool.end();
    }
    return { context: urls, tearDown: () => Promise.all([postgres.stop(), mariadb.stop()]) };
  },
  comparisons: NAMES.flatMap((name) => [
    transactions(name, 1),
    transactions(name, 20),
    queries(name),
  ]),
} satisfies Suite<Urls>;
