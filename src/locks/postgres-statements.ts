import { hash } from 'node:crypto';

// Each statement gives one text column, `answer`, which no custom type parser is likely to alter.
// None takes parameters: the server is quicker without, and a name only reaches it as a hash.

/** The settings that end a silent session, outside a transaction and inside one. */
const IDLE_LIMITS = ['idle_session_timeout', 'idle_in_transaction_session_timeout'];

/** The advisory key of a name, as SQL: the first eight bytes of its SHA-256. */
export function keyOf(name: string): string {
  return `x'${hash('sha256', name).slice(0, 16)}'::bigint`;
}

function setIdleLimits(literals: string[]): string {
  return IDLE_LIMITS.map((name, at) => `set_config('${name}', ${literals[at]}, false)`).join();
}

/**
 * Null if the lock is taken. Otherwise words: the fencing token, the backend's pid and the idle
 * limits as they were. A standby would grant a lock of its own, so there it is made to fail.
 */
export function take(key: string, ttl: number): string {
  return `SELECT CASE
    WHEN pg_is_in_recovery() THEN txid_current()::text
    WHEN pg_try_advisory_lock(${key}) THEN concat_ws(' ',
      (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
      pg_backend_pid(),
      ${IDLE_LIMITS.map((name) => `current_setting('${name}')`).join()},
      ${setIdleLimits(IDLE_LIMITS.map(() => `'${ttl}'`))})
    END AS answer`;
}

/** Words, each `t` or `f`: whether the lock was held, and whether no transaction is open. */
export function release(key: string, idleLimitLiterals: string[]): string {
  return `SELECT concat_ws(' ', pg_advisory_unlock(${key}), now() = statement_timestamp(),
    ${setIdleLimits(idleLimitLiterals)}) AS answer`;
}

/** The state of the backend `pid`, or no row if it does not hold the lock. */
export function inspect(key: string, pid: number): string {
  return `SELECT coalesce(state, 'hidden') AS answer FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE pid = ${pid} AND locktype = 'advisory' AND objsubid = 1 AND granted
    AND (classid::bigint << 32 | objid::bigint) = ${key}`;
}

/** Resets the idle limits. Being empty, it takes no snapshot and works in a failed transaction. */
export const HEARTBEAT = '';
