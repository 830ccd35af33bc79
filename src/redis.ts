export { LockBusyError, LockLostError } from './locks/errors.ts';
export type { LockContext } from './locks/lease.ts';
export type { Locks } from './locks/locks.ts';
export type { LockOptions, LocksOptions } from './locks/options.ts';
export { createLocks } from './locks/redis.ts';
export type { IoRedisClient, NodeRedisClient } from './redis/client.ts';
export { type ShareOptions, shareLimits } from './redis/share.ts';
