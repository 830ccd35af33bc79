import { Redis } from 'ioredis';
import pg from 'pg';
import { createClient } from 'redis';
import { createLocks as createPostgresLocks } from '../../src/locks/postgres.ts';
import { createLocks as createRedisLocks } from '../../src/redis.ts';

const host = '127.0.0.1';
const ignore = () => {};

/** For each driver: connects to a loopback port, and gives `{ client, locks, close }`. */
export const connect = {
  async 'node-redis'(port, options, clientOptions = {}) {
    const socket = { host, port, reconnectStrategy: 20 };
    const client = await createClient({ socket, ...clientOptions })
      .on('error', ignore)
      .connect();
    const close = () => client.isOpen && client.destroy();
    return { client, locks: createRedisLocks(client, options), close };
  },
  async ioredis(port, options, clientOptions = {}) {
    const settings = { host, port, lazyConnect: true, retryStrategy: () => 20 };
    const client = new Redis({ ...settings, ...clientOptions }).on('error', ignore);
    await client.connect();
    return { client, locks: createRedisLocks(client, options), close: () => client.disconnect() };
  },
  async pg(port, options, clientOptions = {}) {
    const client = new pg.Pool({
      host,
      port,
      user: 'test',
      database: 'postgres',
      ...clientOptions,
    });
    const locks = createPostgresLocks(client, options);
    await client.query('SELECT');
    return { client, locks, close: () => client.ending || client.end() };
  },
};
