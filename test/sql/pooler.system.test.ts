import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { wrapPool } from 'dasi/postgres';
import pg from 'pg';
import { DataSource, EntitySchema } from 'typeorm';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startPgBouncer } from '../support/pgbouncer.ts';
import { waitFor } from '../support/process.ts';
import { failureOf, note, POSTGRES, useDatabase } from './engines.ts';

const lab = useDatabase(POSTGRES);

async function bounced(settings?, size = 4) {
  const bouncer = await startPgBouncer(lab.server, settings);
  const pool = new pg.Pool({ ...bouncer.config, max: size });
  onTestFinished(async () => {
    await pool.end();
    await bouncer.stop();
  });
  return pool;
}

describe('behind PgBouncer', () => {
  test('writes that a stopped server never saw are retried', async () => {
    const db = wrapPool(await bounced({ query_wait_timeout: 1 }), { totalTimeout: 120_000 });
    await db.query('SELECT');
    await lab.server.kill();
    await sleep(200);
    const ids = [1, 2, 3, 4, 5, 6, 7, 8];
    const calls = Promise.all(
      ids.map((id) => (id % 2 ? db.query(note(id)) : db.transaction((tx) => tx.query(note(id))))),
    );
    await Promise.race([calls, waitFor('refusals', () => db.stats().retries >= 4)]).finally(() =>
      lab.server.start(),
    );
    await calls;
    expect(await lab.notes()).toEqual(ids);
  });

  test('a full max_client_conn is waited out', async () => {
    const pool = await bounced({ max_client_conn: 1 });
    const db = wrapPool(pool, { totalTimeout: 120_000 });
    const taken = await waitFor('the one place', () => pool.connect());
    const call = db.query(note(1));
    await Promise.race([call, waitFor('a refusal', () => db.stats().retries)]);
    taken.release();
    await call;
    expect(await lab.notes()).toEqual([1]);
  });

  test('a write whose server connection dies is not repeated', async () => {
    const db = wrapPool(await bounced());
    const failure = failureOf(db.query('INSERT INTO notes SELECT 1 FROM pg_sleep(60)'));
    const kill =
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    await waitFor('the statement', async () => (await lab.sql(kill)).length);
    await failure;
    expect(db.stats().retries).toBe(0);
  });

  test('an abort cancels the statement', async () => {
    const stop = new AbortController();
    const db = wrapPool(await bounced(), { signal: stop.signal });
    const failure = failureOf(db.query('SELECT pg_sleep(600)'));
    const sleeping = async () =>
      (await lab.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length;
    await waitFor('the statement', sleeping);
    stop.abort();
    await failure;
    await waitFor('its end', async () => !(await sleeping()), 20_000);
  });
});

test("TypeORM's save works on the lent client, and is rerun when its session is ended", async () => {
  const Account = new EntitySchema({
    name: 'accounts',
    columns: { id: { type: 'int', primary: true }, balance: { type: 'int' } },
  });
  const source = new DataSource({ type: 'postgres', url: lab.server.url, entities: [Account] });
  await source.initialize();
  onTestFinished(() => source.destroy());
  const db = lab.db();
  await db.transaction(async (client, { attempt }) => {
    const runner = Object.assign(source.createQueryRunner(), { databaseConnection: client });
    await runner.manager.save(Account, { id: 3, balance: attempt });
    if (attempt === 1) await runner.query('SELECT pg_terminate_backend(pg_backend_pid())');
  });
  expect(await lab.sql('SELECT balance FROM accounts WHERE id = 3')).toEqual([{ balance: 2 }]);
});

test('a server like Aurora is not asked for the name of a WAL file', async () => {
  await lab.sql("CREATE FUNCTION aurora_version() RETURNS text AS 'SELECT 1' LANGUAGE sql");
  await lab.sql(`CREATE FUNCTION public.pg_walfile_name(pg_lsn) RETURNS text IMMUTABLE LANGUAGE plpgsql
    AS $$BEGIN RAISE 'not supported'; END$$`);
  onTestFinished(
    async () => void (await lab.sql('DROP FUNCTION aurora_version, public.pg_walfile_name')),
  );
  let traffic = '';
  lab.proxy.tamper = (chunk, _, link) => {
    traffic += chunk;
    link.forward(chunk);
  };
  const pool = lab.pool(1, { options: '-c search_path=public,pg_catalog' });
  await lab.db({}, pool).transaction((client) => client.query(note(1)));
  expect(traffic).not.toMatch(/ERROR|pg_current_wal_lsn/);
});

test('pg-native is refused by name', () => {
  const Query = createRequire(import.meta.url)('pg/lib/native/query.js');
  const pool = new pg.Pool({ Client: Object.assign(class {}, { Query }) });
  expect(() => wrapPool(pool)).toThrow('pg-native');
});
