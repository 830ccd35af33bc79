import { CommitUnknownError, wrapPool } from 'dasi/postgres';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { startPostgres } from '../support/postgres.ts';
import { freePort, waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { audit, openBank, QUICK_DEADLOCKS, startTransfers, WORKERS } from './bank.ts';
import { deferred, note, POSTGRES } from './engines.ts';
import { commitIdsPast, transactionId } from './transaction-ids.ts';

const FAILOVER = { totalTimeout: 180_000 };
const cluster = {};

beforeEach(async () => {
  const connect = (server) => {
    const pool = POSTGRES.createPool(server.config, 1);
    const db = wrapPool(pool);
    const rows = async (sql) => (await db.query(sql, [], { idempotent: true })).rows;
    return { server, pool, rows };
  };
  cluster.primary = connect(await startPostgres());
  await openBank(cluster.primary.pool);
  await cluster.primary.rows('CREATE TABLE notes (id int)');
  cluster.replica = connect(await startPostgres({ replicaOf: cluster.primary.server }));
  await waitFor('streaming', isStreaming);
  cluster.proxy = await startProxy(cluster.primary.server.port);
  const config = { ...cluster.primary.server.config, port: cluster.proxy.port };
  cluster.pool = POSTGRES.createPool(config, WORKERS, QUICK_DEADLOCKS);
  cluster.db = wrapPool(cluster.pool, FAILOVER);
});

afterEach(async () => {
  const borrowed = POSTGRES.borrowed(cluster.pool);
  await cluster.proxy.close();
  for (const { server, pool } of [cluster.replica, cluster.primary]) {
    await pool.end();
    await server.stop();
  }
  expect(borrowed).toBe(0);
});

async function isStreaming() {
  return (await cluster.replica.rows("SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'"))
    .length;
}

async function configure({ rows }, setting) {
  await rows(`ALTER SYSTEM SET ${setting}`);
  await rows('SELECT pg_reload_conf()');
}

async function stopReplication() {
  await configure(cluster.replica, "primary_conninfo = ''");
  await waitFor('the replica to fall behind', async () => !(await isStreaming()));
}

const promote = () => cluster.replica.rows('SELECT pg_promote()');

/** Lets COMMITs through but not their replies. Resolves when `count` have been lost. */
function muteCommits(count) {
  const enough = deferred();
  let lost = 0;
  cluster.proxy.tamper = (chunk, direction, link) => {
    if (direction === 'request' || !chunk.includes('COMMIT')) link.forward(chunk);
    else if (++lost === count) enough.resolve();
  };
  return enough.promise;
}

function switchTo(port) {
  cluster.proxy.tamper = undefined;
  cluster.proxy.target = port;
  cluster.proxy.cutAll();
}

/** Commits a note on the primary, unheard. The inquiry can begin when `switchTo` cuts the link. */
async function commitUnheard() {
  const doubt = { id: 0 };
  doubt.callback = vi.fn(async (client) => {
    await client.query(note(1));
    doubt.id = await transactionId(client);
    return 'done';
  });
  const muted = muteCommits(1);
  doubt.outcome = cluster.db.transaction(doubt.callback).catch((error) => error);
  await muted;
  return doubt;
}

test('a commit that never reached the replica is run again there', async () => {
  await stopReplication();
  const { outcome } = await commitUnheard();
  // The inquiry first meets a standby, which must not be believed.
  switchTo(cluster.replica.server.port);
  await cluster.primary.server.kill();
  await promote();
  expect(await outcome).toBe('done');
  expect(await cluster.replica.rows('TABLE notes')).toEqual([{ id: 1 }]);
});

test("a new primary that has reused the id cannot pass another's commit off as ours", async () => {
  await stopReplication();
  const { id, outcome } = await commitUnheard();
  await promote();
  await commitIdsPast(cluster.replica.pool, id);
  expect(await cluster.replica.rows(`SELECT pg_xact_status('${id}') AS status`)).toEqual([
    { status: 'committed' },
  ]);
  switchTo(cluster.replica.server.port);
  expect(await outcome).toBeInstanceOf(CommitUnknownError);
  expect(await cluster.replica.rows('TABLE notes')).toEqual([]);
});

test('a commit that did reach the replica is not run again', async () => {
  const { callback, outcome } = await commitUnheard();
  await waitFor('replication', async () => (await cluster.replica.rows('TABLE notes')).length);
  await promote();
  switchTo(cluster.replica.server.port);
  expect(await outcome).toBeInstanceOf(CommitUnknownError);
  expect(callback).toHaveBeenCalledOnce();
});

test('the old primary is not believed about a commit on the new one', async () => {
  await promote();
  await commitIdsPast(cluster.replica.pool, (await transactionId(cluster.primary.pool)) + 20);
  switchTo(cluster.replica.server.port);
  const { callback, outcome } = await commitUnheard();
  switchTo(cluster.primary.server.port);
  expect(await outcome).toBeInstanceOf(CommitUnknownError);
  expect(callback).toHaveBeenCalledOnce();
});

test('a standby serves reads, and never lets a statement follow a BEGIN that it refused', async () => {
  switchTo(cluster.replica.server.port);
  const read = (client) => client.query('SELECT 1 AS one');
  expect((await cluster.db.transaction(read)).rows).toEqual([{ one: 1 }]);
  const insist = (client) => read(client).catch(() => read(client));
  await expect(cluster.db.transaction(insist, { isolation: 'serializable' })).rejects.toMatchObject(
    {
      name: 'RolledBackError',
      cause: { code: '0A000' },
    },
  );
});

test.each(['synchronous', 'lagging'])(
  'work carries on when a %s replica is promoted',
  async (kind) => {
    if (kind === 'synchronous') {
      await configure(cluster.primary, "synchronous_standby_names = '*'");
      const isSynchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'";
      await waitFor(
        'a synchronous replica',
        async () => (await cluster.primary.rows(isSynchronous)).length,
      );
    }
    const run = startTransfers(cluster.db, 1000);
    await waitFor('progress', () => run.started >= 300, 200_000);
    if (kind === 'lagging') await stopReplication();
    await muteCommits(WORKERS / 2);
    await cluster.primary.server.kill();
    // What a lagging replica never received is lost, whoever was told that it was done.
    const reported = run.reports.flatMap((report, id) => (report === 'done' ? id : []));
    const mayBeLost = new Set(kind === 'lagging' ? reported : []);
    const beforeFailover = run.started;

    switchTo(await freePort());
    await promote();
    // Other clients get there first, and use up the ids that the old primary had given out.
    await commitIdsPast(cluster.replica.pool, (await transactionId(cluster.replica.pool)) + 1000);
    switchTo(cluster.replica.server.port);
    await run.finished;

    const outcome = await audit(cluster.replica.rows, run.reports, mayBeLost);
    console.log(`${kind} replica`, outcome);
    expect(beforeFailover).toBeLessThan(1000);
    expect(outcome.gaveUp).toBe(0);
    expect(outcome.unknown).toBeLessThanOrEqual(WORKERS);
  },
);
