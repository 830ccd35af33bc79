import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { retryInfo } from 'dasi';
import { LockBusyError, LockLostError } from 'dasi/redis';
import pg from 'pg';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createLocks } from '../../src/locks/postgres.ts';
import { startPgBouncer } from '../support/pgbouncer.ts';
import { type Postgres, startPostgres } from '../support/postgres.ts';
import { waitFor } from '../support/process.ts';
import { aborted, failure, hold, holdBack, open, openProxied, tokenOf } from './helpers.ts';

let server: Postgres;
let admin: pg.Client;
beforeAll(async () => {
  server = await startPostgres();
  admin = await new pg.Client(server.config).connect();
  await admin.query('CREATE TABLE notes (text text)');
});
afterAll(async () => {
  await admin.end();
  await server.stop();
});

const first = async (client, text) => (await client.query({ text, rowMode: 'array' })).rows[0]?.[0];
const isAllReturned = (pool) => pool.totalCount === pool.idleCount && !pool.waitingCount;
const ADVISORY = "FROM pg_locks WHERE locktype = 'advisory'";

test('anything but a pool is refused', () => {
  for (const pool of [undefined, {}, admin]) expect(() => createLocks(pool)).toThrow('a pg Pool');
});

test("the key is the first eight bytes of the name's SHA-256, held by the work's client", async () => {
  const { locks } = await open('pg', server.port);
  await locks.withLock('report', async ({ client }) => {
    const mine = `SELECT to_hex(classid::bigint << 32 | objid::bigint) ${ADVISORY} AND pid = pg_backend_pid()`;
    expect(await first(client, mine)).toBe('845e91831319e89c');
    const documented = "('x' || left(encode(sha256('report'), 'hex'), 16))::bit(64)::bigint";
    expect(await first(admin, `SELECT pg_try_advisory_lock(${documented})`)).toBe(false);
  });
});

test('the client goes back with its settings as they were, and refuses later statements', async () => {
  const { locks, client: pool } = await open('pg', server.port, {}, { max: 1 });
  const pid = await first(pool, 'SELECT pg_backend_pid()');
  await pool.query("SET idle_in_transaction_session_timeout = '7min'");
  const kept = await locks.withLock('a', async ({ client }) => {
    client.release();
    expect(pool.idleCount).toBe(0);
    return { client };
  });
  await expect(kept.client.query('SELECT')).rejects.toThrow('no longer held');
  const heard = await new Promise((callback) => void kept.client.query('SELECT', callback));
  expect(heard.message).toContain('no longer held');
  expect(await first(pool, 'SELECT pg_backend_pid()')).toBe(pid);
  expect(await first(pool, 'SHOW idle_in_transaction_session_timeout')).toBe('7min');
  expect(await first(pool, 'SHOW idle_session_timeout')).toBe('0');
});

test.each([
  ['open', 'SELECT 1'],
  ['failed', 'SELECT 1/0'],
])(
  'a transaction left %s keeps the lease, and is rolled back with an error',
  async (_, statement) => {
    const { locks, client: pool } = await open('pg', server.port, { ttl: 1500 }, { max: 1 });
    const call = locks.withLock('a', async ({ client }) => {
      await client.query("BEGIN; INSERT INTO notes VALUES ('left')");
      await client.query(statement).catch(() => {});
      await sleep(2000);
    });
    await expect(call).rejects.toThrow('left a transaction open');
    expect(await first(pool, 'SELECT count(*) FROM notes')).toBe('0');
    await tokenOf(locks, 'a', { ttl: 10_000 });
  },
);

test('a heartbeat does not disturb a transaction that has just begun', async () => {
  const { locks } = await open('pg', server.port, { ttl: 1500 });
  const level = await locks.withLock('a', async ({ client }) => {
    await client.query('BEGIN');
    await sleep(800);
    await client.query('SET TRANSACTION ISOLATION LEVEL SERIALIZABLE');
    return first(client, 'SHOW transaction_isolation').finally(() => client.query('COMMIT'));
  });
  expect(level).toBe('serializable');
});

test.each([
  ['one statement', 1, 4],
  ['a run of statements', 8, 0.5],
])('the lease lasts through %s longer than ttl', async (_, count, seconds) => {
  const { locks, client: pool } = await open('pg', server.port, { ttl: 2000 }, { max: 2 });
  const wasAborted = await locks.withLock('report', async ({ client, signal }) => {
    for (let done = 0; done < count; done++) await client.query('SELECT pg_sleep($1)', [seconds]);
    return signal.aborted;
  });
  expect(wasAborted).toBe(false);
  await waitFor('every client to be returned', () => isAllReturned(pool));
});

test.each([
  ['idle', ({ signal }) => aborted(signal)],
  ['running a statement', ({ client }) => client.query('SELECT pg_sleep(600)')],
])('a session that is ended while %s is a lost lock at once', async (_, carryOn) => {
  const { locks, client: pool } = await open('pg', server.port, { ttl: 3_600_000 });
  const call = locks.withLock('a', (lock) =>
    Promise.all([carryOn(lock), admin.query(`SELECT pg_terminate_backend(pid) ${ADVISORY}`)]),
  );
  const error = await failure(call);
  expect(error).toBeInstanceOf(LockLostError);
  expect(error.cause.code).toBe('57P01');
  await tokenOf(locks, 'a');
  expect(isAllReturned(pool)).toBe(true);
});

test('so is one that is ended under a cursor or a stream', async () => {
  const { locks } = await open('pg', server.port);
  const stream = new pg.Query('SELECT pg_terminate_backend(pg_backend_pid())');
  const call = locks.withLock('a', ({ client }) => once(client.query(stream), 'end'));
  expect(await failure(call)).toBeInstanceOf(LockLostError);
});

test('a holder that goes silent in a transaction loses the lock and can never commit', async () => {
  const { locks, proxy } = await openProxied('pg', server.port, { ttl: 1500 });
  const { lock, release } = await hold(locks, 'a');
  await lock.client.query("BEGIN; INSERT INTO notes VALUES ('stale')");
  const deliver = holdBack(proxy, 'request');
  // The proxy would pass a hang-up on, which a broken network does not.
  lock.client.connection.stream.destroy = () => {};
  lock.client.end = () => {};
  await tokenOf((await open('pg', server.port)).locks, 'a');
  deliver();
  await expect(lock.client.query('COMMIT')).rejects.toThrow('no longer held');
  expect(await failure(release())).toBeInstanceOf(LockLostError);
  expect(await first(admin, 'SELECT count(*) FROM notes')).toBe('0');
});

test('work that unlocks its own session is told so', async () => {
  const { locks } = await open('pg', server.port);
  const call = locks.withLock('a', ({ client }) => client.query('SELECT pg_advisory_unlock_all()'));
  expect(await failure(call)).toBeInstanceOf(LockLostError);
});

test("locks leave one of the pool's clients free, even between two createLocks", async () => {
  const { locks, client: pool } = await open('pg', server.port, {}, { max: 3 });
  const more = createLocks(pool);
  const held = [await hold(locks, 'a'), await hold(more, 'b')];
  expect(await failure(tokenOf(more, 'c', { wait: 100 }))).toBeInstanceOf(LockBusyError);
  expect(await first(pool, 'SELECT 1')).toBe(1);
  await Promise.all(held.map(({ release }) => release()));

  const usePool = (_, n) => locks.withLock(`${n % 20}`, () => first(pool, 'SELECT 1'));
  expect(await Promise.all(Array.from({ length: 100 }, usePool))).toEqual(Array(100).fill(1));
  expect(isAllReturned(pool)).toBe(true);
});

test('waiting for a busy lock keeps no client from other locks', async () => {
  const { release } = await hold((await open('pg', server.port)).locks, 'a');
  const { locks } = await open('pg', server.port, {}, { max: 2 });
  const waiting = tokenOf(locks, 'a');
  await waitFor('a retry', () => locks.stats().retries);
  await tokenOf(locks, 'b', { wait: 5000 });
  await release();
  await waiting;
});

test('a client that the pool yields too late is given back unused', async () => {
  const { locks, client: pool } = await open('pg', server.port, {}, { max: 1 });
  const borrowed = await pool.connect();
  expect((await failure(tokenOf(locks, 'a', { wait: 50 }))).name).toBe('TimeoutError');
  borrowed.release();
  await waitFor('the client to be returned', () => isAllReturned(pool));
  expect(await first(pool, `SELECT count(*) ${ADVISORY} AND pid = pg_backend_pid()`)).toBe('0');
});

test.each([
  ['the session used last', {}],
  ['sessions in turn', { server_round_robin: 1, min_pool_size: 3 }],
  ['its only session', { default_pool_size: 1 }],
])('PgBouncer in transaction mode is refused, untouched, when it lends %s', async (_, settings) => {
  const bouncer = await startPgBouncer(server, settings);
  onTestFinished(() => bouncer.stop());
  const opened = await Promise.all([1, 2, 3].map(() => open('pg', bouncer.port)));
  const errors = await Promise.all(opened.map(({ locks }) => failure(tokenOf(locks, 'a'))));
  for (const { message } of errors) expect(message).toContain('transaction mode');
  expect(await first(admin, `SELECT count(*)::int ${ADVISORY}`)).toBe(0);
  expect(await first(opened[0].client, 'SHOW idle_session_timeout')).toBe('0');
});

test.each([20, 2])('PgBouncer in session mode works, with %d sessions', async (size) => {
  const bouncer = await startPgBouncer(server, { pool_mode: 'session', default_pool_size: size });
  onTestFinished(() => bouncer.stop());
  const [one, other] = [await open('pg', bouncer.port), await open('pg', bouncer.port)];
  const held = await hold(one.locks, 'a');
  expect(await failure(tokenOf(other.locks, 'a', { wait: 0 }))).toBeInstanceOf(LockBusyError);
  await held.release();
  expect(await tokenOf(other.locks, 'a')).toBeGreaterThan(held.lock.fencingToken);
});

test('a session that already holds a lock for someone else grants none', async () => {
  const { locks, client: pool } = await open('pg', server.port, {}, { max: 1 });
  await pool.query('SET dasi.is_holding = on');
  expect((await failure(tokenOf(locks, 'a'))).message).toContain('a session of their own');
});

test('a standby grants no lock until it is promoted, and then tokens go on rising', async () => {
  const replica = await startPostgres({ replicaOf: server });
  onTestFinished(() => replica.stop());
  const before = await tokenOf((await open('pg', server.port)).locks, 'a');
  const { locks, client: pool } = await open('pg', replica.port);
  const error = await failure(tokenOf(locks, 'a', { maxAttempts: 2 }));
  expect([error.code, retryInfo(error).attempts]).toEqual(['25006', 2]);
  await pool.query('SELECT pg_promote()');
  expect(await tokenOf(locks, 'a')).toBeGreaterThan(before);
});
