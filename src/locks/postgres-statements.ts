import { hash } from 'node:crypto';
import type { ClientBase, Pool } from 'pg';

// Each query gives one text column, `answer`, which no custom type parser is likely to alter.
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

/** Marks a session that holds a lock, which would grant that lock again to anyone who shares it. */
const IS_HOLDING = 'dasi.is_holding';

/** What `take` gives, with nothing done, on an unexpected backend or one that already holds a lock. */
export const ELSEWHERE = 'elsewhere';

/**
 * Null if the lock is taken. Otherwise words: the fencing token, the backend's pid and the idle
 * limits as they were. A standby would grant a lock of its own, so there it is made to fail.
 */
export function take(key: string, ttl: number, pid: number): string {
  return `SELECT CASE
    WHEN pg_is_in_recovery() THEN txid_current()::text
    WHEN pg_backend_pid() <> ${pid} OR current_setting('${IS_HOLDING}', true) = 'on' THEN '${ELSEWHERE}'
    WHEN pg_try_advisory_lock(${key}) THEN concat_ws(' ',
      (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
      pg_backend_pid(),
      ${IDLE_LIMITS.map((name) => `current_setting('${name}')`).join()},
      ${setIdleLimits(IDLE_LIMITS.map(() => `'${ttl}'`))},
      set_config('${IS_HOLDING}', 'on', false))
    END AS answer`;
}

/**
 * Goes before `take`, in the same message and so the same transaction. It waits in the server's own
 * queue for up to `limit` milliseconds, and keeps the lock just long enough for `take` to get it.
 */
export function queue(key: string, limit: number): string {
  return `DO $$ BEGIN
    SET LOCAL lock_timeout = ${limit};
    PERFORM pg_advisory_xact_lock(${key});
  EXCEPTION WHEN lock_not_available OR query_canceled THEN NULL; END $$;`;
}

export const BACKEND = 'SELECT pg_backend_pid()::text AS answer';

/** Words, each `t` or `f`: whether the lock was held, and whether no transaction is open. */
export function release(key: string, idleLimitLiterals: string[]): string {
  return `SELECT concat_ws(' ', pg_advisory_unlock(${key}), now() = statement_timestamp(),
    ${setIdleLimits(idleLimitLiterals)}, set_config('${IS_HOLDING}', '', false)) AS answer`;
}

/** The state of the backend `pid`, or no row if it does not hold the lock. */
export function inspect(key: string, pid: number): string {
  return `SELECT coalesce(state, 'hidden') AS answer FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE pid = ${pid} AND locktype = 'advisory' AND objsubid = 1 AND granted
    AND (classid::bigint << 32 | objid::bigint) = ${key}`;
}

/** Resets the idle limits. Being empty, it takes no snapshot and works in a failed transaction. */
export const HEARTBEAT = '';

/** The `answer` of the last statement in `text`. */
export async function ask(client: Pool | ClientBase, text: string): Promise<string | undefined> {
  const results = await client.query<{ answer: string | null }>(text);
  return [results].flat().at(-1)?.rows[0]?.answer ?? undefined;
}
