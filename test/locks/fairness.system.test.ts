import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockBusyError } from 'dasi/redis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { bundle } from '../support/bundle.ts';
import { startPostgres } from '../support/postgres.ts';
import { waitFor } from '../support/process.ts';
import { startRedis } from '../support/redis.ts';
import { failure, hold, open, tokenOf } from './helpers.ts';

const WORKER = await bundle(new URL('fair-worker.ts', import.meta.url));

/** All that release 0.1.0 knows of a lock named "report". Each gives a release, or nothing if it is taken. */
const AS_0_1_0 = {
  async Redis(client) {
    const key = 'dasi:{84}:lock:report';
    const owner = `${crypto.randomUUID()}:1`;
    return (await client.set(key, owner, 'PX', 60_000, 'NX')) && (() => client.del(key));
  },
  async PostgreSQL(pool) {
    const call = async (name) =>
      (await pool.query(`SELECT ${name}(x'845e91831319e89c'::bigint) AS ok`)).rows[0].ok;
    return (await call('pg_try_advisory_lock')) && (() => call('pg_advisory_unlock'));
  },
};

describe.each([
  ['Redis', startRedis, ['ioredis', 'node-redis']],
  ['PostgreSQL', startPostgres, ['pg']],
])('%s', (store, start, drivers) => {
  const [driver] = drivers;
  let server: Awaited<ReturnType<typeof start>>;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server.stop());

  /** Whether anyone is queueing at the store. */
  async function watchQueue() {
    const { client } = await open(driver, server.port);
    return async () =>
      store === 'Redis'
        ? !!(await client.keys('dasi:*:next:*')).length
        : !!(await client.query('SELECT FROM pg_locks WHERE NOT granted')).rowCount;
  }

  test('8 processes that all want one lock all the time each get their turns', async () => {
    const turns = [];
    const workers = Array.from({ length: 8 }, (_, lane) =>
      fork(WORKER, [drivers[lane % drivers.length], server.port]),
    );
    onTestFinished(async () => {
      await Promise.all(workers.map((worker) => worker.kill('SIGKILL') && once(worker, 'exit')));
    });
    await Promise.all(workers.map((worker) => once(worker, 'message')));
    for (const [lane, worker] of workers.entries()) {
      worker.on('message', (token) => turns.push({ lane, token })).send('go');
    }
    const turnsOf = (lane) => turns.filter((turn) => turn.lane === lane).length;
    await waitFor(
      'turns',
      () => turns.length >= 400 || workers.every((_, lane) => turnsOf(lane) >= 3),
      200_000,
    );
    // Counted in turns and not in seconds, which a busy machine stretches.
    expect(turns.length).toBeLessThan(400);
    expect(new Set(turns.map(({ token }) => token)).size).toBe(turns.length);
  });

  test('a caller that has waited goes before the holder asks again, with a whole lease', async () => {
    const [first, second] = [await open(driver, server.port), await open(driver, server.port)];
    const held = await hold(first.locks, 'a');
    const order = [];
    const waiting = second.locks.withLock('a', () => order.push('waiter'), {
      ttl: 1500,
      wait: 60_000,
    });
    await waitFor('the queue', await watchQueue());
    await sleep(1600);
    const again = first.locks.withLock('a', () => order.push('holder'));
    await Promise.all([held.release(), waiting, again]);
    expect(order).toEqual(['waiter', 'holder']);
  });

  test.each(['aborted', 'out of time'])('a caller that is %s leaves the queue', async (how) => {
    const [first, second] = [await open(driver, server.port), await open(driver, server.port)];
    const isQueueing = await watchQueue();
    const held = await hold(first.locks, 'b');
    const stop = new AbortController();
    const wait = how === 'aborted' ? 60_000 : 1000;
    const call = failure(tokenOf(second.locks, 'b', { wait, signal: stop.signal }));
    if (how === 'aborted') await waitFor('the queue', isQueueing).then(() => stop.abort());
    expect(await call).toBeInstanceOf(how === 'aborted' ? DOMException : LockBusyError);
    await waitFor('its leaving', async () => !(await isQueueing()), 5000);
    await held.release();
    await tokenOf(first.locks, 'b', { wait: 0 });
  });

  test('a lock is shared with release 0.1.0, whichever holds it and whoever queues', async () => {
    const { locks } = await open(driver, server.port);
    const { client } = await open(driver, server.port, {}, { max: 1 });
    const release = await AS_0_1_0[store](client);
    let hasLock = false;
    const holding = hold(locks, 'report').finally(() => {
      hasLock = true;
    });
    await waitFor('the queue', await watchQueue());
    expect(hasLock).toBe(false);
    await release();
    const held = await holding;
    expect(await AS_0_1_0[store](client)).toBeFalsy();
    await held.release();
    await (await AS_0_1_0[store](client))();
  });
});
