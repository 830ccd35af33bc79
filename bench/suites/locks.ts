// Locks on real servers: what one costs when it is free, and how they share one that is not.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks as createPostgresLocks } from 'dasi/postgres';
import { createLocks } from 'dasi/redis';
import { Redis } from 'ioredis';
import pg from 'pg';
import { createClient } from 'redis';
import { Mutex } from 'redis-semaphore';
import { startPostgres } from '../../test/support/postgres.ts';
import { startRedis } from '../../test/support/redis.ts';
import { type Comparison, cpuTime, type Figures, type Suite } from '../harness.ts';

const Redlock = createRequire(import.meta.url)('redlock');

const TTL = 10_000;
/** Long enough that nobody gives up, so that the longest wait shows in full. */
const WAIT = 120_000;

interface Servers {
  redis: string;
  postgres: string;
}
type WithLock = (name: string, work: () => unknown) => Promise<unknown>;
/** Opens one connection, as one process of a service would. */
type Connect = (servers: Servers) => Promise<WithLock>;

/** Commands that this process has sent. */
let commands = 0;

function countCalls<Method extends string>(
  target: Record<Method, (...args: never[]) => unknown>,
  method: Method,
): void {
  const original = target[method];
  target[method] = (...args) => {
    commands++;
    return original.apply(target, args);
  };
}

async function ioredis({ redis }: Servers): Promise<Redis> {
  const client = new Redis(redis, { lazyConnect: true });
  await client.connect();
  countCalls(client, 'sendCommand');
  return client;
}

const onRedis: Record<string, Connect> = {
  async dasi(servers) {
    return createLocks(await ioredis(servers), { ttl: TTL, wait: WAIT }).withLock;
  },
  async 'dasi on node-redis'({ redis }) {
    const client = await createClient({ url: redis }).connect();
    countCalls(client, 'evalSha');
    countCalls(client, 'eval');
    return createLocks(client, { ttl: TTL, wait: WAIT }).withLock;
  },
  async 'redis-semaphore'(servers) {
    const client = await ioredis(servers);
    return async (name, work) => {
      const mutex = new Mutex(client, name, { lockTimeout: TTL, acquireTimeout: WAIT });
      await mutex.acquire();
      try {
        await work();
      } finally {
        await mutex.release();
      }
    };
  },
  async redlock(servers) {
    const redlock = new Redlock([await ioredis(servers)], { retryCount: -1 });
    return async (name, work) => {
      const lock = await redlock.lock(name, TTL);
      try {
        await work();
      } finally {
        await lock.unlock();
      }
    };
  },
};

function pool({ postgres }: Servers): pg.Pool {
  return new pg.Pool({ connectionString: postgres }).on('connect', (client) => {
    countCalls(client, 'query');
  });
}

const onPostgres: Record<string, Connect> = {
  dasi: async (servers) => createPostgresLocks(pool(servers), { ttl: TTL, wait: WAIT }).withLock,
  // It has no lease and no token, and each waiter keeps a connection.
  async 'pg_advisory_lock by hand'(servers) {
    const clients = pool(servers);
    return async (name, work) => {
      const client = await clients.connect();
      try {
        await client.query('SELECT pg_advisory_lock(hashtext($1))', [name]);
        await work();
      } finally {
        await client.query('SELECT pg_advisory_unlock(hashtext($1))', [name]);
        client.release();
      }
    };
  },
};

function times<T>(count: number, make: (index: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => make(index)));
}

/** `callers` at once, each taking locks that nobody else wants. */
function uncontended(callers: number, locks: number) {
  return async (connect: () => Promise<WithLock>): Promise<Figures> => {
    const withLock = await connect();
    const take = (count: number) =>
      times(callers, async (caller) => {
        for (let done = 0; done < count / callers; done++) {
          await withLock(`order:${caller}:${done}`, () => {});
        }
      });
    await take(locks / 4);
    commands = 0;
    const began = performance.now();
    const cpu = await cpuTime(() => take(locks));
    return {
      'µs per lock': ((performance.now() - began) * 1000) / locks,
      'client CPU µs': (cpu * 1000) / locks,
      'round trips': commands / locks,
    };
  };
}

/** Every caller takes the same lock `each` times, holds it for `hold` ms and rests up to `rest`. */
function contended(load: Record<'clients' | 'callers' | 'each' | 'hold' | 'rest', number>) {
  return async (connect: () => Promise<WithLock>): Promise<Figures> => {
    const clients = await times(load.clients, connect);
    const waits: number[] = [];
    commands = 0;
    const began = performance.now();
    await times(load.callers, async (caller) => {
      const withLock = clients[caller % load.clients] as WithLock;
      for (let done = 0; done < load.each; done++) {
        const asked = performance.now();
        await withLock('report', () => {
          waits.push(performance.now() - asked);
          return sleep(load.hold);
        });
        if (load.rest) await sleep(Math.random() * load.rest);
      }
    });
    return {
      'locks per second': (waits.length * 1000) / (performance.now() - began),
      'longest wait, ms': Math.max(...waits),
      'commands per lock': commands / waits.length,
    };
  };
}

function compare(
  title: string,
  libraries: Record<string, Connect>,
  measure: (connect: () => Promise<WithLock>) => Promise<Figures>,
  rounds: number,
): Comparison<Servers> {
  const contenders = Object.entries(libraries).map(([name, connect]) => [
    name,
    (servers: Servers) => measure(() => connect(servers)),
  ]);
  return { title, rounds, contenders: Object.fromEntries(contenders) };
}

export default {
  async setUp() {
    const [redis, postgres] = [await startRedis(), await startPostgres()];
    return {
      context: { redis: redis.url, postgres: postgres.url },
      tearDown: () => Promise.all([redis.stop(), postgres.stop()]),
    };
  },
  comparisons: [
    compare('Uncontended Redis locks, one at a time', onRedis, uncontended(1, 6000), 5),
    compare('Uncontended Redis locks, 50 at a time', onRedis, uncontended(50, 15_000), 3),
    compare(
      'Contended Redis lock: 8 clients take it back to back, for 2 ms',
      onRedis,
      contended({ clients: 8, callers: 8, each: 50, hold: 2, rest: 0 }),
      3,
    ),
    compare(
      'Contended Redis lock: 64 callers on 4 clients hold it for 5 ms and rest up to 200 ms',
      onRedis,
      contended({ clients: 4, callers: 64, each: 4, hold: 5, rest: 200 }),
      3,
    ),
    compare(
      'Fair Redis lock: 8 clients take it back to back, for 50 ms',
      onRedis,
      contended({ clients: 8, callers: 8, each: 25, hold: 50, rest: 0 }),
      1,
    ),
    compare(
      'Fair PostgreSQL lock: 8 clients take it back to back, for 50 ms',
      onPostgres,
      contended({ clients: 8, callers: 8, each: 25, hold: 50, rest: 0 }),
      1,
    ),
    compare('Uncontended PostgreSQL locks', onPostgres, uncontended(1, 3000), 3),
    compare(
      'Contended PostgreSQL lock: 8 clients take it back to back, for 2 ms',
      onPostgres,
      contended({ clients: 8, callers: 8, each: 50, hold: 2, rest: 0 }),
      3,
    ),
  ],
} satisfies Suite<Servers>;
