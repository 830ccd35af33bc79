import type { Pool, PoolClient } from 'pg';
import { check } from '../retry/rules.ts';
import { borrow, createLoan, type Loan } from './loan.ts';

function ignore(): void {}

/**
 * Checks that `pool` is a pg Pool, and keeps it from crashing the process when an idle client's
 * connection dies. The pool has dropped that client by then, so there is nothing more to do.
 */
export function adoptPool(pool: Pool): void {
  check('the pool', pool, [(value) => 'totalCount' in Object(value), 'a pg Pool']);
  if (!pool.listeners('error').includes(ignore)) pool.on('error', ignore);
}

/**
 * Borrows a client from an adopted pool, or rejects with the reason if `signal` aborts first.
 * `onLost` is called, perhaps more than once, if the connection fails before the loan ends.
 */
export function borrowClient(
  pool: Pool,
  signal: AbortSignal | undefined,
  onLost: (error: Error) => void,
): Promise<Loan<PoolClient>> {
  const request = (): Promise<Loan<PoolClient>> =>
    new Promise((resolve, reject) => {
      // With a promise, an 'error' event could come before there was a listener for it.
      pool.connect((error, client) => (client ? resolve(lend(client, onLost)) : reject(error)));
    });
  return borrow(request, signal);
}

function lend(client: PoolClient, onLost: (error: Error) => void): Loan<PoolClient> {
  client.on('error', onLost);
  return createLoan(
    client,
    () => client.off('error', onLost).release(),
    () => {
      client.off('error', onLost).release(true);
      // The pool waits for the server to hang up, which over a dead link it never does.
      client.connection?.stream.destroy();
    },
  );
}
