import { randomUUID } from 'node:crypto';
import { isRetryable } from '../classify/classify.ts';
import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { adapt, type IoRedisClient, type NodeRedisClient, type Redis } from '../redis/client.ts';
import { keyPrefix, type Script } from '../redis/script.ts';
import { execute } from '../retry/loop.ts';
import type { LockContext } from './lease.ts';
import { type Locks, locksIn } from './locks.ts';
import type { LocksOptions } from './options.ts';
import { LEAVE, NEXT, RELEASE, RENEW, TAKE } from './redis-scripts.ts';
import type { Claim, LockRequest, LockStore, Queueing } from './store.ts';

/** Replies that will be the same next time. Before Redis 7, ERR wraps any failure in a script. */
const REFUSED =
  /^(NOAUTH|WRONGPASS|NOPERM|WRONGTYPE|CROSSSLOT|ERR (?!max number of clients|.*-(READONLY|OOM|LOADING|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN)\b))/;

/** The next holder asks often, since the lock lies idle until it does. */
const WHILE_NEXT = { baseDelay: 2, factor: 1.25, maxDelay: 100, maxAttempts: Infinity };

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
    queues: true,
    open(request) {
      // Names share 256 fences, which bounds what stays in Redis.
      const group = keyPrefix(request.name);
      const keys: Keys = [
        `${group}:lock:${request.name}`,
        `${group}:next:${request.name}`,
        `${group}:fence`,
      ];
      const id = randomUUID();
      return (attempt) => claim(redis, request, keys, `${id}:${attempt}`);
    },
    isRetryable: (error) =>
      !redis.isClosed() &&
      !matches(REFUSED, (error as ForeignError | undefined)?.message) &&
      isRetryable(error),
  };
}

type Keys = [lock: string, next: string, fence: string];

function claim(redis: Redis, request: LockRequest, keys: Keys, owner: string): Claim<object> {
  const [lock, next] = keys;
  const { clock } = request;
  const ttl = `${request.ttl}`;
  let taking: Promise<number> | undefined;
  let queueing: AbortController | undefined;
  // Either driver can be set to give integers as strings.
  const run = (script: Script, keys: string[], args: string[]): Promise<number> =>
    redis.evaluate(script, keys, args).then(Number);
  const free = (): Promise<number> => run(RELEASE, [lock], [owner]);
  function freeQuietly(): void {
    free().catch(() => {});
    if (queueing) run(LEAVE, [next], [owner]).catch(() => {});
  }

  async function tryOnce(...waited: string[]): Promise<number> {
    taking = run(TAKE, keys, [owner, ttl, ...waited]);
    try {
      return await taking;
    } finally {
      taking = undefined;
    }
  }

  /** Asks for as long as it is next. Its last try does not ask to be, and so gives up the place. */
  function queue({ waited, limit }: Queueing): Promise<number> {
    const began = clock.now();
    queueing = new AbortController();
    const attempt = (): Promise<number> => {
      const elapsed = Math.round(clock.now() - began);
      return elapsed < limit ? tryOnce(`${waited + elapsed}`) : tryOnce();
    };
    const until = (answer: unknown): boolean => answer !== NEXT;
    const policy = {
      ...WHILE_NEXT,
      clock,
      until,
      signal: queueing.signal,
      shouldRetry: () => false,
    };
    return execute({ attempt, isBackground: true }, policy);
  }

  return {
    take: async (wish) => (await (wish ? queue(wish) : tryOnce())) || undefined,
    hold: () => ({}),
    renew: () => run(RENEW, [lock], [owner, ttl]).then(Boolean),
    async release() {
      const mayHaveResent = redis.watchLinks();
      // A release that was sent twice finds the lock gone because of its own first sending.
      return !!(await free()) || (mayHaveResent() ? undefined : false);
    },
    abandon() {
      queueing?.abort();
      // Now, in case the client is about to be closed; and again in case this overtakes the try.
      freeQuietly();
      taking?.then(freeQuietly, freeQuietly);
    },
  };
}
