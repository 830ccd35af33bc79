import { retryInfo } from 'dasi';
import { CommitUnknownError, wrapPool } from 'dasi/mysql';
import { expect, onTestFinished, test, vi } from 'vitest';
import { waitFor } from '../support/process.ts';
import { deadlock, deferred, failureOf, MARIADB, note, useDatabase } from './engines.ts';

const lab = useDatabase(MARIADB);
const procedure = (body, parameters = '') =>
  lab.sql(`CREATE OR REPLACE PROCEDURE work(${parameters}) BEGIN ${body}; END`);

test("the callback API's pool is refused, with the remedy", () => {
  expect(() => wrapPool(lab.pool().pool)).toThrow(/pool\.promise\(\)/);
});

test('execute, prepare and the helpers work, and only while the transaction lasts', async () => {
  const insert = 'INSERT INTO notes VALUES (?)';
  const db = lab.db();
  await db.execute(insert, [1]);
  const prepared = await db.transaction(async (connection) => {
    await connection.execute({ sql: insert }, [2]);
    await connection.query(connection.format(insert, [3]));
    await connection.ping();
    expect(() => connection.connection).toThrow(/cannot be used/);
    const statement = await connection.prepare(insert);
    await statement.execute([4]);
    return statement;
  });
  await expect(prepared.execute([5])).rejects.toThrow(/has ended/);
  expect(await lab.notes()).toEqual([1, 2, 3, 4]);
});

test('a callback, or options in the place of values, is refused before anything is sent', async () => {
  const db = lab.db();
  const done = () => {};
  await db.transaction((connection) => {
    expect(() => connection.query(note(1), done)).toThrow(/takes no callback/);
    expect(() => connection.execute(note(1), [], done)).toThrow(/takes no callback/);
  });
  await expect(db.query(note(1), done)).rejects.toThrow(/takes no callback/);
  await expect(db.query(note(1), { idempotent: true })).rejects.toThrow(/options come third/);
  expect(await lab.notes()).toEqual([]);
});

test("query's values may be reused at once, as mysql2's may", async () => {
  await lab.db().transaction((connection) => {
    const [batch, row] = [[], {}];
    for (const id of [1, 2, 3]) {
      batch[0] = [id];
      row.id = 10 + id;
      connection.query('INSERT INTO notes VALUES ?', [batch]);
      connection.query({ sql: 'INSERT INTO notes SET ?', values: row });
    }
  });
  expect(await lab.notes()).toEqual([1, 2, 3, 11, 12, 13]);
});

test.each([
  ['a procedure', 'CALL work()', /left a transaction open/],
  ['a script', `DROP TABLE IF EXISTS x; BEGIN; ${note(1)}`, /left a transaction open/],
  ['a failed script', `DROP TABLE IF EXISTS x; BEGIN; ${note(1)}; DO nothing; COMMIT`, /nothing/],
])('a transaction that %s leaves open swallows no later write', async (_, sql, message) => {
  await procedure(`START TRANSACTION; ${note(1)}`);
  const db = lab.db({}, lab.pool(1, { multipleStatements: true }));
  const error = await db.query(sql).catch((error) => error);
  await db.query(note(2));
  expect(await lab.notes()).toEqual([2]);
  expect(error.message).toMatch(message);
  expect(retryInfo(error).reason).toBe('unsafe');
});

test('a duplicate key that the callback handles does not stop the commit', async () => {
  await lab.db().transaction(async (connection) => {
    await connection.query(note(1));
    await connection.query('INSERT INTO accounts VALUES (1, 0)').catch(() => {});
  });
  expect(await lab.notes()).toEqual([1]);
});

test('a lock timeout, which undoes one statement only, is rolled back before the rerun', async () => {
  const pool = lab.pool(1);
  await pool.query('SET innodb_lock_wait_timeout = 0');
  const free = deferred();
  const [call] = await lab.admin.transaction(async (holder) => {
    await holder.query('SELECT * FROM accounts FOR UPDATE');
    const db = lab.db({ onRetry: free.resolve, maxAttempts: 50 }, pool);
    const call = db.transaction(async (connection) => {
      await connection.query(note(1));
      await connection.query('UPDATE accounts SET balance = 1');
    });
    await free.promise;
    return [call];
  });
  await call;
  expect(await lab.notes()).toEqual([1]);
});

test('a server that turns read-only is waited for', async () => {
  await lab.sql('CREATE OR REPLACE USER app@localhost');
  await lab.sql('GRANT ALL ON test.* TO app@localhost');
  const onRetry = vi.fn(() => lab.sql('SET GLOBAL read_only = 0'));
  onTestFinished(onRetry);
  const db = lab.db({ onRetry }, lab.pool(1, { user: 'app' }));
  await db.transaction(async (connection, { attempt }) => {
    await connection.query(note(attempt));
    if (attempt === 1) await lab.sql('SET GLOBAL read_only = 1');
  });
  expect(onRetry.mock.calls[0][0].error.errno).toBe(1290);
  expect(await lab.notes()).toEqual([2]);
});

test.each([
  ['CREATE TABLE', (connection) => connection.query('CREATE TABLE other (id int)')],
  ['TRUNCATE', (connection) => connection.execute('TRUNCATE accounts')],
  ['LOCK TABLES', (connection) => connection.query('/*!LOCK TABLES notes WRITE */')],
  ['SET autocommit', (connection) => connection.query('SET @@autocommit = 1')],
  ['commit()', (connection) => connection.commit()],
  ['rollback()', (connection) => connection.rollback()],
  ['beginTransaction() alone', (connection) => connection.beginTransaction()],
])('%s is refused in a transaction, which is rolled back', async (_, misstep) => {
  const call = lab.db().transaction(async (connection) => {
    await connection.query(note(1));
    await misstep(connection);
  });
  await expect(call).rejects.toThrow(/implicitly|must not begin or end/);
  expect(await lab.notes()).toEqual([]);
});

test('a temporary table is allowed, and commits nothing', async () => {
  const call = lab.db().transaction(async (connection) => {
    await connection.query(note(1));
    await connection.query('CREATE TEMPORARY TABLE scratch (id int)');
    await connection.query('DROP TEMPORARY TABLE scratch');
    throw 'undo';
  });
  await expect(call).rejects.toBe('undo');
  expect(await lab.notes()).toEqual([]);
});

test('a procedure that stays inside the transaction is rerun and rolled back with it', async () => {
  await procedure(`${note('n')}; IF n = 9 THEN SIGNAL SQLSTATE '45000'; END IF`, 'n int');
  const db = lab.db();
  lab.strike('UPDATE', 'cut before');
  await db.transaction(async (connection, { attempt }) => {
    await connection.query('CALL work(?)', [attempt]);
    await connection.query('UPDATE accounts SET balance = 1');
  });
  const error = await failureOf(db.transaction((connection) => connection.query('CALL work(9)')));
  expect(error.sqlState).toBe('45000');
  expect(await lab.notes()).toEqual([2]);
});

test.each(['COMMIT', 'START TRANSACTION', 'TRUNCATE accounts'])(
  'a procedure that runs %s stops the transaction for good',
  async (body) => {
    await procedure(body);
    const call = lab.db({ shouldRetry: () => true }).transaction(async (connection) => {
      await connection.query(note(1));
      await connection.query('CALL work()').catch(() => {});
      await connection.query(note(2)).catch(() => {});
    });
    await expect(call).rejects.toBeInstanceOf(CommitUnknownError);
    expect(await lab.notes()).toEqual([1]);
  },
);

test('a link lost inside a procedure is a doubt, as it may have committed', async () => {
  await procedure(`${note(1)}; COMMIT`);
  lab.strike('CALL', 'cut after');
  const call = lab.db().transaction((connection) => connection.query('CALL work()'));
  await expect(call).rejects.toBeInstanceOf(CommitUnknownError);
  expect(await lab.notes()).toEqual([1]);
});

test('so is a deadlock inside one, which destroys the evidence', async () => {
  await procedure('UPDATE accounts SET balance = 1 WHERE id = n', 'n int');
  const { runs, errors } = await deadlock(lab.db(), (connection, _, id) =>
    connection.query('CALL work(?)', [3 - id]),
  );
  expect(runs).toBe(2);
  expect(errors).toMatchObject([{ name: 'CommitUnknownError', cause: { errno: 1213 } }]);
});

test.each([
  ['several statements', `${note(1)}; UPDATE accounts SET balance = 1`],
  ['a procedure', 'CALL work()'],
])('query does not repeat %s whose first part has committed', async (_, sql) => {
  await procedure(`${note(1)}; START TRANSACTION; ${note(2)}; UPDATE accounts SET balance = 1`);
  const pool = lab.pool(1, { multipleStatements: true });
  const db = lab.db({}, pool);
  await pool.query('SET innodb_lock_wait_timeout = 0');
  const error = await lab.admin.transaction(async (holder) => {
    await holder.query('SELECT * FROM accounts FOR UPDATE');
    return failureOf(db.query(sql));
  });
  expect([error.errno, retryInfo(error).reason]).toEqual([1205, 'unsafe']);
  await db.transaction(() => {});
  expect(await lab.notes()).toEqual([1]);
});

test("mysql2's own timeout costs the connection, and is unsafe for query", async () => {
  const pool = lab.pool(1);
  const error = await failureOf(lab.db({}, pool).query({ sql: 'DO SLEEP(3)', timeout: 20 }));
  expect([error.code, retryInfo(error).reason]).toEqual(['PROTOCOL_SEQUENCE_TIMEOUT', 'unsafe']);
  await waitFor('its end', () => !MARIADB.size(pool));
});
