// One face on both databases, so that each shared behaviour is written down once.
import * as dasiMysql from 'dasi/mysql';
import * as dasiPostgres from 'dasi/postgres';
import mysql from 'mysql2/promise';
import pg from 'pg';
import { afterAll, afterEach, beforeAll, beforeEach, expect } from 'vitest';
import { startMariaDb } from '../support/mariadb.ts';
import { startPostgres } from '../support/postgres.ts';
import { waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';

export const POSTGRES = {
  name: 'PostgreSQL',
  start: startPostgres,
  wrapPool: dasiPostgres.wrapPool,
  createPool: (config, size, more?) => new pg.Pool({ ...config, max: size, ...more }),
  rows: (result) => result.rows,
  borrowed: (pool) => pool.totalCount - pool.idleCount,
  size: (pool) => pool.totalCount,
  sessionId: 'SELECT pg_backend_pid() AS id',
  kill: (id) => `SELECT pg_terminate_backend(${id})`,
  makeReadOnly: 'SET default_transaction_read_only = on',
  duplicateKey: '23505',
};

export const MARIADB = {
  name: 'MariaDB',
  start: startMariaDb,
  wrapPool: dasiMysql.wrapPool,
  createPool: (config, size, more?) =>
    mysql.createPool({ ...config, connectionLimit: size, ...more }),
  rows: (result) => result[0],
  borrowed: ({ pool }) => pool._allConnections.length - pool._freeConnections.length,
  size: ({ pool }) => pool._allConnections.length,
  sessionId: 'SELECT CONNECTION_ID() AS id',
  kill: (id) => `KILL ${id}`,
  makeReadOnly: 'SET SESSION TRANSACTION READ ONLY',
  duplicateKey: 'ER_DUP_ENTRY',
};

export const ENGINES = [POSTGRES, MARIADB];

export const note = (id) => `INSERT INTO notes VALUES (${id})`;
export const never = () => new Promise(() => {});
export const failureOf = (promise) =>
  promise.then(
    () => expect.unreachable('it succeeded'),
    (error) => error,
  );

export function deferred() {
  let resolve = (_?) => {};
  const promise = new Promise((done) => {
    resolve = done;
  });
  return { promise, resolve };
}

/** Real time, except that a test fires the timer of `limit` milliseconds when it chooses. */
export function manualTimeout(limit) {
  let fire = () => expect.unreachable('no such timer');
  const clock = {
    now: () => performance.now(),
    schedule(callback, delay) {
      if (delay === limit) fire = callback;
      const timer = setTimeout(callback, delay);
      return () => clearTimeout(timer);
    },
  };
  return { clock, limit, fire: () => fire() };
}

/**
 * Starts a server for the enclosing suite, and gives each test fresh tables and a proxy. `notes`
 * has no key, so that a write applied twice shows. No test may leave a client borrowed.
 */
export function useDatabase(engine) {
  let pools = [];
  const lab = {
    server: undefined,
    proxy: undefined,
    admin: undefined,
    /** A pool through the proxy. */
    pool(size = 4, more?) {
      pools.push(engine.createPool({ ...lab.server.config, port: lab.proxy.port }, size, more));
      return pools.at(-1);
    },
    db: (options?, pool = lab.pool()) => engine.wrapPool(pool, { baseDelay: 5, ...options }),
    sql: async (text) => engine.rows(await lab.admin.query(text, undefined, { idempotent: true })),
    notes: async () => (await lab.sql('SELECT id FROM notes ORDER BY id')).map(({ id }) => id),
    /**
     * Does `fault` to the next request that contains `text`, and resolves when it has struck.
     * `'cut before'` and `'swallow'` keep it from the server; `'cut after'` and `'mute'` lose the
     * reply. A function is given the means to pass the held reply on.
     */
    strike(text, fault) {
      const struck = deferred();
      let isAwaitingReply = false;
      lab.proxy.tamper = (chunk, direction, link) => {
        const isTarget = direction === 'request' && chunk.includes(text);
        const isEarly = fault === 'cut before' || fault === 'swallow';
        if (isEarly ? !isTarget : !isAwaitingReply || direction !== 'reply') {
          isAwaitingReply ||= isTarget;
          return link.forward(chunk);
        }
        lab.proxy.tamper = undefined;
        if (typeof fault === 'function') fault(() => link.forward(chunk));
        else if (fault.startsWith('cut')) link.cut();
        struck.resolve();
      };
      return struck.promise;
    },
  };
  let adminPool = { async end() {} };
  beforeAll(async () => {
    lab.server = await engine.start();
    adminPool = engine.createPool(lab.server.config, 2);
    lab.admin = engine.wrapPool(adminPool);
  });
  afterAll(async () => {
    await adminPool.end();
    await lab.server?.stop();
  });
  beforeEach(async () => {
    lab.proxy = await startProxy(lab.server.port);
    await lab.sql('DROP TABLE IF EXISTS notes, accounts');
    await lab.sql('CREATE TABLE notes (id int)');
    await lab.sql('CREATE TABLE accounts (id int PRIMARY KEY, balance int)');
    await lab.sql('INSERT INTO accounts VALUES (1, 0), (2, 0)');
  });
  afterEach(async () => {
    const used = pools;
    pools = [];
    try {
      for (const pool of used) await waitFor('clients', () => !engine.borrowed(pool), 10_000);
      for (const pool of used) await pool.end();
    } finally {
      await lab.proxy.close();
    }
  });
  return lab;
}

/**
 * Runs two transactions that lock the accounts in opposite orders, so that one is a deadlock's
 * victim. `second(client, statement, id)` sends the statement that closes the cycle.
 */
export async function deadlock(db, second, options?) {
  const holding = [deferred(), deferred()];
  const credit = (id) => `UPDATE accounts SET balance = balance + 1 WHERE id = ${id}`;
  let runs = 0;
  const outcomes = await Promise.allSettled(
    [1, 2].map((id) =>
      db.transaction(async (client) => {
        runs++;
        await client.query(note(id));
        await client.query(credit(id));
        holding[id - 1].resolve();
        await holding[2 - id].promise;
        await second(client, credit(3 - id), id);
      }, options),
    ),
  );
  return { runs, errors: outcomes.flatMap(({ reason }) => reason ?? []) };
}
