import type { Pool, PoolClient } from 'pg';
import { succeedsWithin } from '../retry/within.ts';
import { type ClientInternals, spareClient } from '../sql/postgres/cancel.ts';
import { ask, BACKEND } from './postgres-statements.ts';
import type { LockRequest } from './store.ts';

/** A pooler that has no second session to give would keep the comparison waiting. */
const COMPARISON_LIMIT = 1000;

/** The backends of clients behind a pooler, which greets them with a process id of its own making. */
const backends = new WeakMap<PoolClient, number>();
/** Pools whose clients have been seen to have a session each. */
const compared = new WeakSet<Pool>();

/** The backend that the statements of `client` are expected to run on. */
export function backendOf(client: PoolClient): number {
  return backends.get(client) ?? Number((client as PoolClient & ClientInternals).processID);
}

/**
 * Learns the backend of a client whose statement ran on another than expected. Refuses a pooler in
 * transaction mode: its sessions pass from client to client, and a lock with them.
 */
export async function learnBackend(
  pool: Pool,
  client: PoolClient,
  request: LockRequest,
): Promise<void> {
  const backend = await ask(client, BACKEND);
  const hasMoved = backends.has(client);
  if (hasMoved || (!compared.has(pool) && (await sharesSessions(pool, client, request)))) {
    compared.delete(pool);
    throw new Error(
      'dasi: locks need a session of their own, and this pool goes through a pooler in transaction ' +
        'mode, such as PgBouncer. Connect directly, or use session pooling.',
    );
  }
  compared.add(pool);
  backends.set(client, Number(backend));
}

/** Whichever way such a pooler picks, two clients that take turns change backends or meet on one. */
async function sharesSessions(
  pool: Pool,
  client: PoolClient,
  { clock, ttl }: LockRequest,
): Promise<boolean> {
  const other = spareClient(pool).on('error', () => {});
  const [mine, others] = [new Set<unknown>(), new Set<unknown>()];
  const inTime = (step: Promise<unknown>): Promise<boolean> =>
    succeedsWithin(step, Math.min(COMPARISON_LIMIT, ttl / 4), clock);
  try {
    let isAnswering = await inTime(other.connect());
    for (let round = 0; round < 3 && isAnswering; round++) {
      mine.add(await ask(client, BACKEND)).add(await ask(client, BACKEND));
      isAnswering = await inTime(ask(other, BACKEND).then((backend) => others.add(backend)));
    }
    return mine.size > 1 || others.size > 1 || [...others].some((backend) => mine.has(backend));
  } finally {
    other.end().catch(() => {});
  }
}
