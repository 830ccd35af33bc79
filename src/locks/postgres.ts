import type { Pool, PoolClient } from 'pg';
import { postgresTrouble } from '../providers/postgres.ts';
import { adoptPool } from '../sql/pg-client.ts';
import type { LockContext } from './lease.ts';
import { type Locks, locksIn } from './locks.ts';
import type { LocksOptions } from './options.ts';
import { AdvisoryClaim } from './postgres-claim.ts';
import { Slots } from './slots.ts';

export { LockBusyError, LockLostError } from './errors.ts';
export type { LockContext } from './lease.ts';
export type { Locks } from './locks.ts';
export type { LockOptions, LocksOptions } from './options.ts';

/** What the work is given while it holds a PostgreSQL lock. */
export interface PostgresLockContext extends LockContext {
  /**
   * The session that holds the lock, so its statements cannot outlive it. Its `release` does
   * nothing. A transaction that the work leaves open is rolled back, and the call rejects.
   */
  readonly client: PoolClient;
}

/** Kept by pool, so that two sets of locks cannot take its last client between them. */
const connectionsOf = new WeakMap<Pool, Slots>();

/**
 * Makes locks that are PostgreSQL's session advisory locks. Each takes a client while it is held,
 * and together they leave one of the pool's clients free. Needs PostgreSQL 14 or later.
 *
 * @example
 * const locks = createLocks(pool);
 * await locks.withLock('report', ({ client }) => client.query('CALL build_report()'));
 */
export function createLocks<F = never>(
  pool: Pool,
  options?: LocksOptions<F>,
): Locks<PostgresLockContext, F> {
  adoptPool(pool);
  const connections = connectionsOf.get(pool) ?? new Slots(Math.max(pool.options.max - 1, 1));
  connectionsOf.set(pool, connections);
  return locksIn(
    {
      open: (request) => () => new AdvisoryClaim(pool, request),
      // A try that fails loses its session, and with it any lock that it won.
      isRetryable: (error) => !!postgresTrouble(error),
      connections,
      queues: true,
    },
    options,
  );
}
