import { hash, randomUUID } from 'node:crypto';
import { isRetryable } from '../classify/classify.ts';
import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import type { LockContext } from './lease.ts';
import { type Locks, locksIn } from './locks.ts';
import type { LocksOptions } from './options.ts';
import { adapt, type IoRedisClient, type NodeRedisClient, type Redis } from './redis-client.ts';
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
  return locksIn(redisStore(adapt(client)), options);
}

function redisStore(redis: Redis): LockStore<object> {
  return {
    open({ name, ttl }) {
      // Names share 256 fences, which bounds what stays in Redis. A cluster reads only the first
      // pair of braces, so none in the name can part a lock from its fence.
      const group = `dasi:{${hash('sha256', name).slice(0, 2)}}`;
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
  const free = (): Promise<number> => redis.run(RELEASE, [lock], [owner]);
  const freeQuietly = (): void => void free().catch(() => {});
  return {
    async take() {
      taking = redis.run(TAKE, [lock, fence], [owner, ttl]);
      try {
        return (await taking) || undefined;
      } finally {
        taking = undefined;
      }
    },
    hold: () => ({}),
    renew: () => redis.run(RENEW, [lock], [owner, ttl]).then(Boolean),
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
