import { retryInfo } from 'dasi';
import { CommitUnknownError, RolledBackError } from 'dasi/postgres';
import pg from 'pg';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { startPostgres } from '../support/postgres.ts';
import { freePort, waitFor } from '../support/process.ts';
import {
  deferred,
  failureOf,
  manualTimeout,
  never,
  note,
  POSTGRES,
  useDatabase,
} from './engines.ts';
import { commitIdsPast, transactionId } from './transaction-ids.ts';

const lab = useDatabase(POSTGRES);
const DUPLICATE = 'INSERT INTO accounts VALUES (1, 0)';
const write = () => vi.fn((client) => client.query(note(1)).then(() => 'done'));

/** Makes COMMIT run `body` for each new note. */
const atCommit = (body) =>
  lab.sql(`
    CREATE OR REPLACE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql
      AS $$ BEGIN ${body}; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON notes INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION at_commit()`);

describe('a transaction that the server has aborted', () => {
  test.each([
    ['its first statement', [DUPLICATE, note(1)]],
    ['a later one', [note(1), DUPLICATE, note(2)]],
    ['its last one', [note(1), DUPLICATE]],
  ])('is not reported as done when the failure of %s is swallowed', async (_, statements) => {
    const call = lab.db().transaction(async (client) => {
      for (const sql of statements) await client.query(sql).catch(() => {});
    });
    const error = await failureOf(call);
    expect(error).toBeInstanceOf(RolledBackError);
    expect(error.cause.code).toBe('23505');
    expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
    expect(await lab.notes()).toEqual([]);
  });

  test('is not reported as done when the failure was in a submittable', async () => {
    const call = lab.db().transaction(async (client) => {
      await client.query(note(1));
      await new Promise((done) => client.query(new pg.Query(DUPLICATE)).on('error', done));
    });
    await expect(call).rejects.toBeInstanceOf(RolledBackError);
  });

  test('is run again after a serialization failure at COMMIT', async () => {
    const db = lab.db({ isolation: 'serializable' });
    const finished = [];
    const steps = [0, 1].map(() => [deferred(), deferred()]);
    const meet = (step, me) => {
      steps[step][me].resolve();
      return steps[step][1 - me].promise;
    };
    const addOne = (me) =>
      db.transaction(async (client, { attempt }) => {
        const { rowCount } = await client.query('SELECT FROM notes');
        await meet(0, me);
        await client.query(note(rowCount));
        await meet(1, me);
        finished.push(attempt);
      });
    await Promise.all([addOne(0), addOne(1)]);
    expect(finished.slice(0, 3)).toEqual([1, 1, 2]);
    expect(await lab.notes()).toEqual([0, 1]);
  });

  test('throws the error of a deferred constraint, with no doubt about it', async () => {
    await atCommit(`RAISE 'refused'`);
    const error = await failureOf(lab.db().transaction(write()));
    expect(error.message).toBe('refused');
    expect(retryInfo(error).reason).toBe('permanent');
  });

  test('throws that error too when only the inquiry can show it rolled back', async () => {
    await atCommit(`RAISE 'refused' USING ERRCODE = 'XX000'`);
    const error = await failureOf(lab.db().transaction(write()));
    expect(retryInfo(error)).toMatchObject({ reason: 'permanent', errors: [{ code: 'XX000' }] });
  });
});

describe('learning the transaction id', () => {
  async function roundTrips(callback) {
    const db = lab.db({}, lab.pool(1));
    await db.transaction(() => {});
    let [trips, last] = [0, 'reply'];
    lab.proxy.tamper = (chunk, direction, link) => {
      if (direction === 'request' && last === 'reply') trips++;
      last = direction;
      link.forward(chunk);
    };
    await db.transaction(callback);
    return trips;
  }

  test('costs no round trip, and BEGIN usually travels with the first statement', async () => {
    expect(await roundTrips((client) => client.query('SELECT $1::int', [1]))).toBe(2);
    expect(await roundTrips((client) => client.query({ name: 'one', text: 'SELECT 1' }))).toBe(3);
  });

  test('does not take the snapshot ahead of a LOCK', async () => {
    const seen = await lab.db({ isolation: 'repeatable read' }).transaction(async (client) => {
      await client.query("SET LOCAL lock_timeout = '1min'");
      await lab.sql(note(1));
      await client.query('/* first */ LOCK notes');
      return (await client.query('SELECT id FROM notes')).rows;
    });
    expect(seen).toEqual([{ id: 1 }]);
  });

  test.each([
    ['SET TRANSACTION comes first', ['SET TRANSACTION ISOLATION LEVEL SERIALIZABLE', note(1)]],
    ['the only write hides behind a SET', [`SET LOCAL TimeZone = 'Asia/Seoul'; ${note(1)}`]],
    [
      'a savepoint fails first',
      ['SAVEPOINT s', 'SET bad = 1', 'SELECT 1', 'ROLLBACK TO s', note(1)],
    ],
  ])('still works when %s', async (_, statements) => {
    lab.strike('COMMIT', 'cut after');
    await lab.db().transaction(async (client) => {
      for (const sql of statements) await client.query(sql).catch(() => {});
    });
    expect(await lab.notes()).toEqual([1]);
  });

  test.each([
    ['values', ['SELECT $1::int AS n, 9::int8 AS big', [1]]],
    ['a config', [{ text: 'SELECT $1::text', values: ['a'], rowMode: 'array' }]],
    ['a name', [{ name: 'two', text: 'SELECT 2' }]],
    ['several statements', ['SELECT 1; SELECT 2']],
    ['no rows', ['UPDATE accounts SET balance = 0;']],
  ])("leaves the result of a first statement with %s as pg's own", async (_, args) => {
    const types = { getTypeParser: (oid) => (text) => `${oid}:${text}` };
    const pool = lab.pool(1, { types });
    const summary = (results) => [results].flat().map((r) => [r.command, r.rowCount, r.rows]);
    lab.strike('COMMIT', 'cut after');
    const ours = await lab.db({}, pool).transaction((client) => client.query(...args));
    expect(summary(ours)).toEqual(summary(await pool.query(...args)));
  });

  test.each([
    ['is not SQL', ['SELECT FROM FROM']],
    ['has values that are no array', ['SELECT $1', 5]],
    ['has a value that cannot be sent', ['SELECT $1', [{ toPostgres: () => JSON.parse('') }]]],
  ])('leaves nothing behind when the first statement %s', async (_, args) => {
    const db = lab.db({}, lab.pool(1));
    const call = db.transaction(async (client) => {
      await client.query(...args).catch(() => {});
      await client.query(note(1));
    });
    await expect(call).rejects.toBeInstanceOf(RolledBackError);
    await db.query(note(2));
    expect(await lab.notes()).toEqual([2]);
  });
});

test('the client takes callbacks and submittables, and refuses them when it is too late', async () => {
  const client = await lab.db().transaction(async (client) => {
    await new Promise((done) => client.query(new pg.Query(note(1))).on('end', done));
    await new Promise((done) => client.query('INSERT INTO notes VALUES ($1)', [2], done));
    expect(client.escapeLiteral("'")).toBe("''''");
    return client;
  });
  const errors = await Promise.all([
    new Promise((done) => client.query(new pg.Query(note(3))).on('error', done)),
    new Promise((done) => client.query(note(4), done)),
  ]);
  for (const { message } of errors) expect(message).toMatch(/has ended/);
  expect(await lab.notes()).toEqual([1, 2]);
});

describe('a cursor or a stream', () => {
  const stream = (client, sql) =>
    new Promise((resolve, reject) => {
      client.query(new pg.Query(sql)).on('end', resolve).on('error', reject);
    });

  test('has the transaction run again over a conflict that is swallowed', async () => {
    await lab.db().transaction(async (client, { attempt }) => {
      await client.query(note(attempt));
      if (attempt > 1) return;
      await stream(client, 'DO $$ BEGIN RAISE serialization_failure; END $$').catch(() => {});
      await stream(client, 'SELECT').catch(() => {});
    });
    expect(await lab.notes()).toEqual([2]);
  });

  test('costs a read-only connection its place', async () => {
    const pool = lab.pool(1);
    await pool.query(POSTGRES.makeReadOnly);
    await lab.db({}, pool).transaction((client) => stream(client, note(1)));
    expect(await lab.notes()).toEqual([1]);
  });

  test('is not waited for once its connection is gone', async () => {
    await lab.db().transaction(async (client, { attempt }) => {
      await client.query(note(attempt));
      // pg-query-stream then waits for ever to close its cursor.
      if (attempt === 1) await stream(client, POSTGRES.kill('pg_backend_pid()')).catch(never);
    });
    expect(await lab.notes()).toEqual([2]);
  });

  test('is not committed as the first half of work that nobody awaits', async () => {
    const call = lab.db().transaction(async (client) => {
      await client.query(note(1));
      stream(client, note(2))
        .then(() => client.query(note(3)))
        .catch(() => {});
      await new Promise(process.nextTick);
    });
    await expect(call).rejects.toThrow(/await every statement/);
    expect(await lab.notes()).toEqual([]);
  });

  test('that is left open fails the transaction, rather than hang it', async () => {
    const { clock, fire } = manualTimeout(5000);
    const call = lab.db({ clock }).transaction(async (client) => {
      await client.query(note(1));
      const cursor = new pg.Query({ text: 'TABLE accounts', rows: 1 }).on('error', () => {});
      await new Promise((done) => {
        client.query(Object.assign(cursor, { handlePortalSuspended: done }));
      });
      setImmediate(fire);
    });
    await expect(call).rejects.toThrow(/left a cursor or stream open/);
    expect(await lab.notes()).toEqual([]);
  });
});

test('a conflict over which the server hangs up, as a standby may, costs the connection', async () => {
  const pool = lab.pool(1);
  lab.proxy.tamper = (chunk, _, link) =>
    link.forward(Buffer.from(chunk.toString('latin1').replace('SERROR', 'SFATAL'), 'latin1'));
  const conflict = 'DO $$ BEGIN RAISE serialization_failure; END $$';
  await failureOf(lab.db({}, pool).query(conflict));
  expect(POSTGRES.size(pool)).toBe(0);
});

test('query does not repeat a block that committed a part before its conflict', async () => {
  const block = `DO $$ BEGIN ${note(1)}; COMMIT; RAISE serialization_failure; END $$`;
  expect(retryInfo(await failureOf(lab.db().query(block))).reason).toBe('unsafe');
  expect(await lab.notes()).toEqual([1]);
});

test("pg's query_timeout during COMMIT is a doubt, not a failure", async () => {
  const callback = write();
  lab.strike('COMMIT', 'mute');
  await lab.db({}, lab.pool(1, { query_timeout: 2000 })).transaction(callback);
  expect(await lab.notes()).toEqual([1]);
});

describe('the inquiry', () => {
  /** Loses COMMIT or its reply, and keeps the inquiry from any server until `meanwhile` is done. */
  async function doubt(fault, callback, meanwhile) {
    const nowhere = await freePort();
    const struck = lab.strike('COMMIT', fault);
    const call = lab.db({ totalTimeout: 120_000 }).transaction(callback);
    const outcome = call.catch((error) => error);
    await struck;
    lab.proxy.target = nowhere;
    lab.proxy.target = (await meanwhile()) ?? lab.server.port;
    lab.proxy.cutAll();
    return outcome;
  }

  async function restart() {
    await lab.server.kill();
    await lab.server.start();
  }

  async function crashOneBackend(pid) {
    const lastReset = async () => +(await lab.sql('TABLE pg_stat_bgwriter'))[0].stats_reset;
    const before = await lastReset();
    process.kill(pid, 'SIGKILL');
    await waitFor('recovery', async () => (await lastReset()) !== before);
  }

  test('waits for a COMMIT that is still running', async () => {
    await atCommit('PERFORM pg_advisory_xact_lock(1)');
    const callback = write();
    const [call] = await lab.admin.transaction(async (client) => {
      await client.query('SELECT pg_advisory_xact_lock(1)');
      const call = lab.db({ totalTimeout: 120_000 }).transaction(callback);
      const blocked = 'SELECT FROM pg_locks WHERE NOT granted';
      await waitFor('COMMIT to block', async () => (await lab.sql(blocked)).length);
      lab.proxy.cutAll();
      await lab.strike('pg_terminate_backend', (passOn) => passOn());
      return [call];
    });
    expect(await call).toBe('done');
    expect(callback).toHaveBeenCalledOnce();
    expect(await lab.notes()).toEqual([1]);
  });

  test('ends a session that is stranded with its locks, waiting for the COMMIT', async () => {
    const pool = lab.pool();
    const db = lab.db({}, pool);
    // The client's side fails while the server's stays open, as when a router forgets the link.
    pool.once('acquire', (client) => {
      lab.strike('COMMIT', 'swallow').then(() => {
        const { stream } = client.connection;
        const close = stream.destroy.bind(stream);
        onTestFinished(() => void close());
        stream.destroy = stream.end = () => {};
        client.connection.emit('end');
      });
    });
    await db.transaction((client) => client.query('UPDATE accounts SET balance = balance + 1'));
    expect(db.stats().retries).toBe(1);
    expect(await lab.sql('SELECT DISTINCT balance FROM accounts')).toEqual([{ balance: 1 }]);
  });

  test.each(['binary', 'pipeline'])("works on a pool with pg's %s option", async (option) => {
    lab.strike('COMMIT', 'cut after');
    expect(await lab.db({}, lab.pool(1, { [option]: true })).transaction(write())).toBe('done');
    expect(await lab.notes()).toEqual([1]);
  });

  test('is itself retried', async () => {
    lab.strike('COMMIT', 'cut after').then(() => lab.strike('pg_xact_status', 'cut after'));
    expect(await lab.db().transaction(write())).toBe('done');
    expect(await lab.notes()).toEqual([1]);
  });

  test('gives up if the server stays away', async () => {
    const nowhere = await freePort();
    lab.strike('COMMIT', 'cut after').then(() => {
      lab.proxy.target = nowhere;
    });
    const error = await failureOf(lab.db().transaction(write()));
    expect(error).toBeInstanceOf(CommitUnknownError);
    expect(error.cause.message).toMatch(/terminated/);
  });

  test('reruns a transaction that a crash rolled back', async () => {
    // A later commit carries the id into the log, so that it is not given out again.
    const meanwhile = () => lab.sql(note(2)).then(restart);
    expect(await doubt('swallow', write(), meanwhile)).toBe('done');
    expect(await lab.notes()).toEqual([1, 2]);
  });

  test('does not rerun one that was committed before a crash', async () => {
    expect(await doubt('mute', write(), restart)).toBeInstanceOf(CommitUnknownError);
    expect(await lab.notes()).toEqual([1]);
  });

  test.each([
    ['the server', restart],
    ['one backend', crashOneBackend],
  ])('is not fooled by an id given out again after a crash of %s', async (_, crash) => {
    const mine = {};
    // It writes nothing, so nothing can carry its id into the log.
    const callback = async (client) => {
      mine.id = await transactionId(client);
      mine.pid = (await client.query(POSTGRES.sessionId)).rows[0].id;
    };
    const outcome = await doubt('swallow', callback, async () => {
      await crash(mine.pid);
      await commitIdsPast(lab.admin, mine.id);
    });
    expect(await lab.sql(`SELECT pg_xact_status('${mine.id}') AS status`)).toEqual([
      { status: 'committed' },
    ]);
    expect(outcome).toBeInstanceOf(CommitUnknownError);
  });

  test('does not believe an unrelated server', async () => {
    const other = await startPostgres();
    onTestFinished(other.stop);
    const callback = write();
    expect(await doubt('mute', callback, () => other.port)).toBeInstanceOf(CommitUnknownError);
    expect(callback).toHaveBeenCalledOnce();
  });

  test.each([
    ['no special rights', undefined, 'done'],
    ["no right to read the server's lineage", 'pg_control_system', 'done'],
    ['no transaction ids', 'pg_current_xact_id', expect.any(CommitUnknownError)],
  ])('does what it can for a role with %s', async (_, withheld, expected) => {
    await lab.sql('DROP ROLE IF EXISTS app; CREATE ROLE app LOGIN; GRANT ALL ON notes TO app');
    if (withheld) {
      await lab.sql(`REVOKE ALL ON FUNCTION ${withheld} FROM PUBLIC`);
      onTestFinished(() => lab.sql(`GRANT ALL ON FUNCTION ${withheld} TO PUBLIC`));
    }
    const db = lab.db({}, lab.pool(1, { user: 'app' }));
    await db.transaction((client) => client.query(note(0)));
    lab.strike('COMMIT', 'cut after');
    expect(await db.transaction(write()).catch((error) => error)).toEqual(expected);
    expect(await lab.notes()).toEqual([0, 1]);
  });

  test('is made through a pooler, unless it has put another server behind the link', async () => {
    const pool = lab.pool(1);
    // A pooler shows by its made-up process id, and another server by its start time.
    pool.on('connect', (client) => Object.assign(client, { processID: -1 }));
    const db = lab.db({}, pool);
    lab.strike('COMMIT', 'cut after');
    expect(await db.transaction(write())).toBe('done');

    await db.transaction(() => {});
    await pool.query(`
      CREATE SCHEMA other;
      CREATE FUNCTION other.pg_postmaster_start_time() RETURNS timestamptz RETURN now();
      SET search_path = other, pg_catalog, public`);
    lab.strike('COMMIT', 'cut after');
    await expect(db.transaction(write())).rejects.toBeInstanceOf(CommitUnknownError);
  });
});
