import type { Pool, PoolClient } from 'pg';
import { check, refuse } from '../retry/rules.ts';
import { CLEANUP_LIMIT } from './cleanup.ts';
import { createLoan, Lender, type Loan, type OnLost } from './loan.ts';
import { cancelStatement } from './postgres/cancel.ts';

/** What pg does not declare of its pool. */
interface PoolInternals {
  Client?: { Query?: { prototype: object } };
  _clients?: (PoolClient & { _connecting?: boolean })[];
}

const lenders = new WeakMap<Pool, Lender<PoolClient>>();

function ignore(): void {}

/**
 * Checks that `pool` is a pg Pool, and keeps it from crashing the process when an idle client's
 * connection dies. The pool has dropped that client by then, so there is nothing more to do.
 */
export function adoptPool(pool: Pool): Lender<PoolClient> {
  check('the pool', pool, [(value) => 'totalCount' in Object(value), 'a pg Pool']);
  const query = (pool as PoolInternals).Client?.Query?.prototype;
  if (query && !('handleDataRow' in query)) refuse('pg-native is not supported; use pg.Pool');
  if (!pool.listeners('error').includes(ignore)) pool.on('error', ignore);
  const lender =
    lenders.get(pool) ??
    new Lender<PoolClient>({
      size: pool.options.max,
      request: (done) => pool.connect(done),
      lend: (client, onLost) => lend(pool, client, onLost),
      onAbandoned: () => dropHungConnections(pool),
    });
  lenders.set(pool, lender);
  return lender;
}

function lend(pool: Pool, client: PoolClient, onLost: OnLost): Loan<PoolClient> {
  client.on('error', onLost);
  return createLoan(
    client,
    () => client.off('error', onLost).release(),
    () => {
      client.off('error', onLost).release(true);
      // The pool waits for the server to hang up, which over a dead link it never does.
      client.connection?.stream.destroy();
    },
    () => cancelStatement(pool, client),
  );
}

const watched = new WeakSet<PoolClient>();

/** By default pg waits for ever to connect, so a link that was silent once would fill the pool. */
function dropHungConnections(pool: Pool): void {
  if (pool.options.connectionTimeoutMillis) return;
  for (const client of (pool as PoolInternals)._clients ?? []) {
    if (!client._connecting || watched.has(client)) continue;
    watched.add(client);
    const drop = (): unknown => client._connecting && client.connection.stream.destroy();
    setTimeout(drop, CLEANUP_LIMIT).unref();
  }
}
