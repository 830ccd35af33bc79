// What every driver and store must do alike, on real servers.
import { setTimeout as sleep } from 'node:timers/promises';
import { retryInfo, TimeoutError } from 'dasi';
import { LockBusyError, LockLostError } from 'dasi/redis';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { type Postgres, startPostgres } from '../support/postgres.ts';
import { waitFor } from '../support/process.ts';
import { type RedisServer, startRedis } from '../support/redis.ts';
import {
  aborted,
  failure,
  hold,
  holdBack,
  loseNextReply,
  open,
  openProxied,
  tokenOf,
} from './helpers.ts';

/** A lease that no test outlasts: a lock that comes free has been released, not left to expire. */
const LONG = 3_600_000;

describe.each([
  ['node-redis', startRedis],
  ['ioredis', startRedis],
  ['pg', startPostgres],
])('%s', (driver, start) => {
  let server: Postgres | RedisServer;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server.stop());

  const direct = async (options) => (await open(driver, server.port, options)).locks;
  async function proxied(options) {
    const opened = await openProxied(driver, server.port, options);
    // Loads Redis's scripts, so that the next command is the try itself.
    await tokenOf(opened.locks, 'warm-up', { ttl: 60_000, wait: 60_000 });
    return opened;
  }

  test('a lock excludes others until it is released, and only for its name', async () => {
    const [one, other] = [await direct({ ttl: LONG }), await direct({ wait: 0 })];
    const { release } = await hold(one, 'a');
    expect(await failure(tokenOf(other, 'a'))).toBeInstanceOf(LockBusyError);
    expect(await failure(tokenOf(other, 'a', { wait: 100 }))).toBeInstanceOf(LockBusyError);
    expect(await other.withLock('b', () => 'free')).toBe('free');
    await release();
    expect(await other.withLock('a', () => 'free')).toBe('free');
  });

  test('an uncontended lock takes two round trips', async () => {
    const { locks, proxy } = await proxied();
    const directions = [];
    proxy.tamper = (chunk, direction, link) => {
      if (direction !== directions.at(-1)) directions.push(direction);
      link.forward(chunk);
    };
    await tokenOf(locks, 'a');
    expect(directions).toEqual(['request', 'reply', 'request', 'reply']);
  });

  test('holders on several clients never overlap, and their tokens rise', async () => {
    const clients = [await direct(), await direct(), await direct()];
    const tokens = [];
    let inside = 0;
    const work = async ({ fencingToken }) => {
      expect(++inside).toBe(1);
      tokens.push(fencingToken);
      await sleep(1);
      inside--;
    };
    await Promise.all(Array.from({ length: 90 }, (_, n) => clients[n % 3].withLock('a', work)));
    expect(tokens.every(Number.isSafeInteger)).toBe(true);
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
  });

  test('names are text, whatever is in them', async () => {
    const names = [
      '{a}',
      '{}',
      '}{',
      "'; SELECT 1; --",
      'a\r\nb',
      '\0',
      '다시',
      'A',
      'a',
      'x'.repeat(1e5),
    ];
    const [one, other] = [await direct({ wait: 0 }), await direct({ wait: 0 })];
    for (const [index, name] of names.entries()) {
      await one.withLock(name, async () => {
        expect(await failure(tokenOf(other, name))).toBeInstanceOf(LockBusyError);
        await tokenOf(other, names.at(index - 1));
      });
    }
  });

  test('a lease won after a longer wait than its ttl is whole, and is renewed', async () => {
    const [one, other] = [await direct(), await direct({ ttl: 2000, wait: 60_000 })];
    const first = await hold(one, 'a');
    const waiting = hold(other, 'a');
    await sleep(2400);
    await first.release();
    const second = await waiting;
    await sleep(2400);
    expect(await failure(tokenOf(one, 'a', { wait: 0 }))).toBeInstanceOf(LockBusyError);
    expect(second.lock.signal.aborted).toBe(false);
    await second.release();
  });

  test('a try whose reply is lost does not lock its own caller out', async () => {
    const { locks, proxy } = await proxied({ ttl: LONG, wait: 20_000 });
    const work = vi.fn(() => 'done');
    loseNextReply(proxy);
    expect(await locks.withLock('a', work)).toBe('done');
    expect([proxy.tamper, work.mock.calls.length]).toEqual([undefined, 1]);
    await tokenOf(await direct(), 'a');
  });

  test.each(['request', 'reply'])(
    'a lock won by a try whose %s was late is released',
    async (late) => {
      const { locks, proxy } = await proxied({ ttl: LONG });
      const deliver = holdBack(proxy, late);
      const options = { wait: 0, attemptTimeout: 200 };
      expect(await failure(tokenOf(locks, 'a', options))).toBeInstanceOf(TimeoutError);
      deliver();
      await tokenOf(locks, 'behind the late try');
      await tokenOf(await direct(), 'a');
    },
  );

  test('a holder that is cut off is told first, and leaves the next holder alone', async () => {
    const { locks, proxy } = await proxied();
    const other = await direct({ ttl: LONG });
    const first = await hold(locks, 'a', { ttl: 1000 });
    const deliver = holdBack(proxy, 'request');
    const second = await hold(other, 'a');
    expect(first.lock.signal.reason).toBeInstanceOf(LockLostError);
    expect(second.lock.fencingToken).toBeGreaterThan(first.lock.fencingToken);

    // The stale renewal and release now arrive. The first would have cut the lease to 1 s.
    deliver();
    expect(await failure(first.release())).toBe(first.lock.signal.reason);
    expect(await failure(tokenOf(locks, 'a', { wait: 1500 }))).toBeInstanceOf(LockBusyError);
    await second.release();
  });

  test('a release whose reply is lost does not spoil the result', async () => {
    const { locks, proxy } = await proxied({ ttl: LONG });
    expect(await locks.withLock('a', () => loseNextReply(proxy) ?? 'done')).toBe('done');
    expect(proxy.tamper).toBeUndefined();
    await tokenOf(await direct(), 'a');
  });

  test("the work throws and the release gets no answer: the work's error", async () => {
    const { locks, proxy } = await proxied();
    const mine = new Error('mine');
    const call = locks.withLock('unreleased', () => {
      holdBack(proxy, 'request');
      throw mine;
    });
    expect(await failure(call)).toBe(mine);
  });

  test("a store that is down gives the store's error, and one that returns is used", async () => {
    const locks = await direct();
    const before = await tokenOf(locks, 'a');
    await server.kill();
    const calls = Array.from({ length: 30 }, (_, n) => tokenOf(locks, `${n % 15}`, { wait: 200 }));
    const errors = await Promise.all(calls.map(failure));
    const patient = tokenOf(locks, 'a', { wait: 120_000 });
    await server.start();
    expect(errors.filter((error) => error instanceof LockBusyError)).toEqual([]);
    expect(await patient).toBeGreaterThan(before);
  });

  test('a restart that forgets the lock aborts the work', async () => {
    const call = (await direct({ ttl: 3000 })).withLock('a', async ({ signal }) => {
      await server.kill();
      await server.start();
      await aborted(signal);
    });
    expect(await failure(call)).toBeInstanceOf(LockLostError);
  });

  test('a client that its owner has closed is not waited for', async () => {
    const { locks, client, close } = await open(driver, server.port);
    await close();
    await waitFor('the client to close', () => (client.status ?? 'end') === 'end');
    const error = await failure(tokenOf(locks, 'a'));
    expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
  });
});
