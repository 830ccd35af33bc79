// Locked tables, silent links, and ORMs on the lent client.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import {
  deferred,
  ENGINES,
  failureOf,
  manualTimeout,
  note,
  POSTGRES,
  useDatabase,
} from './engines.ts';

const CREDIT = 'UPDATE accounts SET balance = balance + 1 WHERE id = 1';

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);
  const isPostgres = engine === POSTGRES;

  /** Locks an account until the test ends. */
  async function lockAccount() {
    const [locked, done] = [deferred(), deferred()];
    const holding = lab.admin.transaction(async (client) => {
      await client.query(CREDIT);
      locked.resolve();
      await done.promise;
    });
    onTestFinished(async () => done.resolve() ?? (await holding));
    await locked.promise;
  }

  async function blocked() {
    const rows = await lab.sql(
      isPostgres
        ? "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        : "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE accounts%'",
    );
    return rows.length;
  }

  describe('a statement that waits for a lock', () => {
    test('is cancelled at each timeout, so that sessions do not pile up', async () => {
      await lockAccount();
      const options = { attemptTimeout: 300, maxAttempts: 6, pacing: false };
      const db = lab.db(options, lab.pool(10));
      let isOver = false;
      const calls = Promise.allSettled(
        Array.from({ length: 20 }, () => db.transaction((client) => client.query(CREDIT))),
      ).finally(() => {
        isOver = true;
      });
      let most = 0;
      for (; !isOver; await sleep(20)) most = Math.max(most, await blocked());
      await calls;
      expect(most).toBeGreaterThan(0);
      expect(most).toBeLessThanOrEqual(20);
    });

    test.each([
      ['a transaction', (db, signal) => db.transaction((tx) => tx.query(CREDIT), { signal })],
      ['a query', (db, signal) => db.query(CREDIT, [], { signal })],
    ])('is cancelled when %s is aborted', async (_, send) => {
      await lockAccount();
      const before = await blocked();
      const stop = new AbortController();
      const failure = failureOf(send(lab.db(), stop.signal));
      await waitFor('the statement', async () => (await blocked()) > before);
      stop.abort();
      expect((await failure).name).toBe('AbortError');
      await waitFor('its end', async () => (await blocked()) <= before, 20_000);
    });

    test("is cancelled at the driver's own timeout", async () => {
      await lockAccount();
      const statement = isPostgres
        ? { text: CREDIT, query_timeout: 500 }
        : { sql: CREDIT, timeout: 500 };
      await failureOf(lab.db().query(statement));
      await waitFor('its end', async () => !(await blocked()), 20_000);
    });
  });

  test('a silent link leaves few requests with the pool, which then recovers', async () => {
    const pool = lab.pool(3);
    const db = lab.db({ attemptTimeout: 20, maxAttempts: 10, maxDelay: 5, pacing: false }, pool);
    lab.proxy.tamper = () => {};
    await Promise.allSettled(Array.from({ length: 20 }, () => db.query('SELECT 1')));
    expect(db.stats().retries).toBe(180);
    expect(isPostgres ? pool.waitingCount : pool.pool._connectionQueue.length).toBeLessThan(25);
    lab.proxy.tamper = undefined;
    // mysql2 gives up on a connection by itself, but only after ten seconds.
    if (!isPostgres) lab.proxy.cutAll();
    await db.query(note(1), [], { attemptTimeout: 60_000 });
    expect(await lab.notes()).toEqual([1]);
  });

  test('a call inside the callback that holds the only connection fails, rather than hang', async () => {
    const { clock, fire } = manualTimeout(30_000);
    const db = lab.db({ clock }, lab.pool(1));
    const call = db.transaction(async (client) => {
      await client.query(note(1));
      setImmediate(fire);
      await db.query(note(2));
    });
    expect((await failureOf(call)).message).toContain("use the transaction's client");
    await db.query(note(3));
    expect([db.stats().retries, await lab.notes()]).toEqual([0, [3]]);
  });

  describe('a transaction begun on the lent client', () => {
    const run = (statements, options?) =>
      lab.db().transaction(async (client) => {
        for (const sql of statements) await client.query(typeof sql === 'number' ? note(sql) : sql);
      }, options);

    test('is a savepoint', async () => {
      await run(['BEGIN;', 1, 'COMMIT;', 'START TRANSACTION', 2, 'rollback', 3]);
      expect(await lab.notes()).toEqual([1, 3]);
    });

    test('may name the isolation level that it already has', async () => {
      await run(['start transaction isolation level serializable', 1, 'commit'], {
        isolation: 'serializable',
      });
      expect(await lab.notes()).toEqual([1]);
    });

    test.each([
      ['a later statement fails', ['BEGIN', 1, 'COMMIT', 'nonsense']],
      ['it is left open', [1, 'BEGIN', 2]],
      ['it is ended twice', ['BEGIN', 1, 'COMMIT', 'COMMIT']],
      ['it wants another level', [1, 'START TRANSACTION ISOLATION LEVEL SERIALIZABLE', 'COMMIT']],
      ['one of two that overlap rolls back', ['BEGIN', 1, 'BEGIN', 2, 'ROLLBACK', 'COMMIT']],
      ['the later of two that overlap rolls back', ['BEGIN', 'BEGIN', 1, 'COMMIT', 'ROLLBACK']],
    ])('commits nothing if %s', async (_, statements) => {
      await failureOf(run(statements));
      expect(await lab.notes()).toEqual([]);
    });
  });
});
