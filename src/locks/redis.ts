import { randomUUID } from 'node:crypto';
import { isRetryable } from '../classify/classify.ts';
import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { adapt, type IoRedisClient, type NodeRedisClient, type Redis } from '../redis/client.ts';
import { keyPrefix, type Script } from '../redis/script.ts';
import type { LockContext } from './lease.ts';
import { type Locks, locksIn } from './locks.ts';
import type { LocksOptions } from './options.ts';
import { RELEASE, RENEW, TAKE } from './redis-scripts.ts';
import type { Claim, LockStore } from './store.ts';

/** Replies that will be the same next time. */
const REFUSED = /^(NOAUTH|WRONGPASS|NOPERM|WRONGTYPE|CROSSSLOT|ERR (?!max number of clients))/;

/**
 * Makes locks that are kept in Redis. The client stays yours to connect and to close.
 *
 * @param client A client or cluster of node-redis or ioredis.
 * @example
 * const locks = createLocks(redis);
 * await locks.withLock('report', ({ signal, fencingToken }) => publish(signal, fencingToken));
 */
export function createLocks<F = never>(
  client: NodeRedisClient | IoRedisClient,
  options?: LocksOptions<F>,
): Locks<LockContext, F> {
  return locksIn(redisStore(adapt(client, 'createLocks')), options);
}

function redisStore(redis: Redis): LockStore<object> {
  return {
    open({ name, ttl }) {
      // Names share 256 fences, which bounds what stays in Redis.
      const group = keyPrefix(name);
      const lock = `${group}:lock:${name}`;
      const id = randomUUID();
      return (attempt) => claim(redis, lock, `${group}:fence`, `${id}:${attempt}`, `${ttl}`);
    },
    isRetryable: (error) =>
      !redis.isClosed() &&
      !matches(REFUSED, (error as ForeignError | undefined)?.message) &&
      isRetryable(error),
  };
}

function claim(
  redis: Redis,
  lock: string,
  fence: string,
  owner: string,
  ttl: string,
): Claim<object> {
  let taking: Promise<number> | undefined;
  // Either driver can be set to give integers as strings.
  const run = (script: Script, keys: string[], args: string[]): Promise<number> =>
    redis.evaluate(script, keys, args).then(Number);
  const free = (): Promise<number> => run(RELEASE, [lock], [owner]);
  const freeQuietly = (): void => void free().catch(() => {});
  return {
    async take() {
      taking = run(TAKE, [lock, fence], [owner, ttl]);
      try {
        return (await taking) || undefined;
      } finally {
        taking = undefined;
      }
    },
    hold: () => ({}),
    renew: () => run(RENEW, [lock], [owner, ttl]).then(Boolean),
    async release() {
      const link = redis.link();
      // A release that was sent twice finds the lock gone because of its own first sending.
      return !!(await free()) || (redis.link() === link ? false : undefined);
    },
    abandon() {
      // Now, in case the client is about to be closed; and again in case this overtakes the try.
      freeQuietly();
      taking?.then(freeQuietly, freeQuietly);
    },
  };
}
