import { setTimeout as sleep } from 'node:timers/promises';
import { retryInfo } from 'dasi';
import { createLocks, LockBusyError, LockLostError } from 'dasi/redis';
import { Cluster } from 'ioredis';
import { createCluster, RESP_TYPES } from 'redis';
import {
  afterAll,
  beforeAll,
  beforeEach,
  describe,
  expect,
  onTestFinished,
  test,
  vi,
} from 'vitest';
import { waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { type RedisServer, startRedis, startRedisCluster } from '../support/redis.ts';
import { aborted, failure, hold, loseNextReply, open, openProxied, tokenOf } from './helpers.ts';

// The SHA-256 of "report" begins with 84.
const LOCK = 'dasi:{84}:lock:report';
const FENCE = 'dasi:{84}:fence';
const LONG = 3_600_000;

let server: RedisServer;
beforeAll(async () => {
  server = await startRedis();
});
beforeEach(() => server.command('FLUSHALL'));
afterAll(() => server.stop());

const keys = () => server.command('KEYS', '*').split('\n').sort();

test('anything but a Redis client is refused', () => {
  for (const client of [undefined, null, {}, server.url]) {
    expect(() => createLocks(client)).toThrow('needs a node-redis or ioredis client');
  }
});

describe.each(['node-redis', 'ioredis'])('%s', (driver) => {
  test('the stored format', async () => {
    const { locks } = await open(driver, server.port);
    const { lock, release } = await hold(locks, 'report', { ttl: 59_999.5 });
    expect(keys()).toEqual([FENCE, LOCK]);
    expect(server.command('GET', LOCK)).toMatch(/^[0-9a-f-]{36}:1$/);
    expect(Math.ceil(server.command('PTTL', LOCK) / 30_000)).toBe(2);
    expect(server.command('GET', FENCE)).toBe(`${lock.fencingToken}`);
    expect(server.command('PTTL', FENCE)).toBe('-1');
    expect(Math.abs(lock.fencingToken / 1000 - Date.now())).toBeLessThan(60_000);
    await release();
    expect(keys()).toEqual([FENCE]);
    await locks.withLock('다시 {x}', () => expect(keys()).toContain('dasi:{a8}:lock:다시 {x}'));
  });

  test('however many names are used, 256 keys stay', async () => {
    const { locks } = await open(driver, server.port);
    await Promise.all(Array.from({ length: 3000 }, (_, n) => tokenOf(locks, `order:${n}`)));
    expect(keys()).toHaveLength(256);
  });

  test("tokens rise when the server's clock is behind the fence", async () => {
    const { locks } = await open(driver, server.port);
    const ahead = (Date.now() + 86_400_000) * 1000;
    server.command('SET', FENCE, ahead);
    expect(await tokenOf(locks, 'report')).toBe(ahead + 1);
    expect(await tokenOf(locks, 'report')).toBe(ahead + 2);
  });

  test.each([
    ['renewal', { ttl: 1500 }, (signal) => aborted(signal)],
    ['release', { ttl: LONG }, () => {}],
  ])("%s leaves someone else's lock alone", async (_, options, carryOn) => {
    const { locks } = await open(driver, server.port, options);
    const call = locks.withLock('report', ({ signal }) => {
      server.command('SET', LOCK, 'theirs');
      return carryOn(signal);
    });
    expect(await failure(call)).toBeInstanceOf(LockLostError);
    expect(await failure(tokenOf(locks, 'report', { wait: 0 }))).toBeInstanceOf(LockBusyError);
    expect([server.command('GET', LOCK), server.command('PTTL', LOCK)]).toEqual(['theirs', '-1']);
  });

  test('a lost reply is recognised as ours where no release could be sent', async () => {
    const noQueue = {
      'node-redis': { disableOfflineQueue: true },
      ioredis: { enableOfflineQueue: false, maxRetriesPerRequest: 0 },
    }[driver];
    const { locks, proxy } = await openProxied(driver, server.port, { ttl: LONG }, noQueue);
    await tokenOf(locks, 'report');
    loseNextReply(proxy);
    const owner = await locks.withLock('report', () => server.command('GET', LOCK), {
      wait: 20_000,
    });
    expect(Number(owner.split(':')[1])).toBeGreaterThan(1);
    expect(keys()).toEqual([FENCE]);
  });

  /** Keeps the next script back, as a cluster's redirection can. The result sends it. */
  function delayNextScript(client) {
    const method = driver === 'ioredis' ? 'evalsha' : 'evalSha';
    const send = client[method].bind(client);
    let sendLate = () => {};
    client[method] = (...args) => {
      client[method] = send;
      return new Promise((resolve) => {
        sendLate = () => send(...args).then(resolve);
      });
    };
    return () => sendLate();
  }

  test('a try that wins after its call has given up and released is released again', async () => {
    const { locks, client } = await open(driver, server.port, { ttl: LONG });
    const before = await tokenOf(locks, 'report');
    const sendLate = delayNextScript(client);
    await failure(tokenOf(locks, 'report', { wait: 0, attemptTimeout: 50 }));
    await sendLate();
    expect(Number(server.command('GET', FENCE))).toBeGreaterThan(before);
    await tokenOf(locks, 'report', { wait: 10_000 });
  });

  test('a try that arrives after a later one of the same call changes nothing', async () => {
    const { locks, client } = await open(driver, server.port, { ttl: LONG, attemptTimeout: 1000 });
    const sendLate = delayNextScript(client);
    const { release } = await hold(locks, 'report');
    const owner = server.command('GET', LOCK);
    await sendLate();
    await tokenOf(locks, 'behind the late try');
    expect(server.command('GET', LOCK)).toBe(owner);
    await release();
  });

  test('a lease outlives a cut connection and a flushed script cache', async () => {
    const { locks, proxy } = await openProxied(driver, server.port, { ttl: 3000 });
    const { release } = await hold(locks, 'report');
    server.command('SCRIPT', 'FLUSH');
    loseNextReply(proxy);
    await sleep(3500);
    expect([proxy.tamper, keys()]).toEqual([undefined, [FENCE, LOCK]]);
    await release();
  });

  test('a refusal by the server is thrown at once', async () => {
    server.command('ACL', 'SETUSER', 'other', 'on', '>secret', '+@all', '~other:*');
    const { locks } = await open(
      driver,
      server.port,
      {},
      { username: 'other', password: 'secret' },
    );
    const error = await failure(tokenOf(locks, 'report'));
    expect(error.message).toMatch(/^NOPERM/);
    expect(retryInfo(error).attempts).toBe(1);
  });

  test('a client that gives integers as strings works', async () => {
    const { client } = await open(driver, server.port, {}, { stringNumbers: true });
    const locks = createLocks(client.withTypeMapping?.({ [RESP_TYPES.NUMBER]: String }) ?? client);
    const { lock, release } = await hold(locks, 'report');
    expect(lock.fencingToken).toBeTypeOf('number');
    expect(await failure(tokenOf(locks, 'report', { wait: 0 }))).toBeInstanceOf(LockBusyError);
    await release();
  });
});

test('a read-only spell is retried, in the words of Redis 6.2 too', async () => {
  const { client } = await open('ioredis', server.port);
  const words =
    "ERR Error running script (call to f_0): @user_script:3: @user_script: 3: -READONLY You can't write against a read only replica.";
  vi.spyOn(client, 'evalsha').mockRejectedValueOnce(new Error(words));
  expect(await tokenOf(createLocks(client), 'report')).toBeGreaterThan(0);
});

test('a failover can give a second holder, whose token is higher, and the first is told', async () => {
  const replica = await startRedis({ replicaOf: server });
  onTestFinished(() => replica.stop());
  await waitFor('replication', () => replica.command('INFO').includes('master_link_status:up'));
  const { locks, proxy } = await openProxied('ioredis', server.port, { ttl: 3000 });
  // From here on the replica misses what the primary is told.
  replica.command('REPLICAOF', 'NO', 'ONE');
  const first = await hold(locks, 'report');
  const second = await hold((await open('ioredis', replica.port)).locks, 'report', { wait: 0 });
  expect(first.lock.signal.aborted).toBe(false);
  expect(second.lock.fencingToken).toBeGreaterThan(first.lock.fencingToken);

  proxy.target = replica.port;
  proxy.cutAll();
  await aborted(first.lock.signal);
  expect(await failure(first.release())).toBeInstanceOf(LockLostError);
  await second.release();
});

describe('a cluster of three', () => {
  let nodes: RedisServer[];
  beforeAll(async () => {
    nodes = await startRedisCluster(3);
  });
  afterAll(() => Promise.all(nodes.map((node) => node.stop())));

  test('a release that ioredis sends twice is no lost lock', async () => {
    const proxies = await Promise.all(nodes.map(({ port }) => startProxy(port)));
    const addresses = proxies.map(({ port }) => ({ host: '127.0.0.1', port }));
    const natMap = Object.fromEntries(
      nodes.map(({ port }, at) => [`127.0.0.1:${port}`, addresses[at]]),
    );
    const cluster = new Cluster(addresses, { natMap }).on('error', () => {});
    onTestFinished(async () => {
      cluster.disconnect();
      await Promise.all(proxies.map((proxy) => proxy.close()));
    });
    const locks = createLocks(cluster);
    await tokenOf(locks, 'report');
    await locks.withLock('report', () => proxies.forEach(loseNextReply));
    expect(proxies.some(({ tamper }) => !tamper)).toBe(true);
  });

  test('both drivers share the same locks, with any name, on every node', async () => {
    const nodeRedis = await createCluster({ rootNodes: [{ url: nodes[0].url }] }).connect();
    const ioredis = new Cluster([{ host: '127.0.0.1', port: nodes[0].port }]);
    onTestFinished(() => void [nodeRedis.destroy(), ioredis.disconnect()]);
    const both = [nodeRedis, ioredis].map((client) => createLocks(client, { wait: 0 }));
    const names = [
      '{}',
      '}',
      '{',
      '{a}{b}',
      '}x{',
      ...Array.from({ length: 30 }, (_, n) => `${n}`),
    ];
    for (const [one, other] of [both, both.toReversed()]) {
      for (const name of names) {
        const error = await one.withLock(name, () => failure(tokenOf(other, name)));
        expect(error).toBeInstanceOf(LockBusyError);
      }
    }
    await Promise.all(
      both.map((locks, n) => locks.withLock(`${n}`, () => sleep(2400), { ttl: 2000 })),
    );
    for (const node of nodes) expect(Number(node.command('DBSIZE'))).toBeGreaterThan(0);
  });
});
