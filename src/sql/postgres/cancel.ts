import type { Socket } from 'node:net';
import type { Client, Pool, PoolClient } from 'pg';
import { CLEANUP_LIMIT } from '../cleanup.ts';

/** What pg does not declare of a client. */
export interface ClientInternals {
  processID: number;
  secretKey: unknown;
  sslNegotiation?: string;
}

interface RawConnection {
  stream: Socket;
  connect(portOrPath: number | string, host?: string): void;
  requestSsl(): void;
  cancel(processID: number, secretKey: unknown): void;
  on(event: string, listener: () => void): RawConnection;
}

/** A client with the settings of `pool` that is none of its own, and is not yet connected. */
export function spareClient(pool: Pool): Client {
  return new (pool as unknown as { Client: typeof Client }).Client(pool.options);
}

/**
 * Sends the protocol's cancel request, which needs no login and no free connection slot. A pooler
 * passes it on only while `client` is still connected. Settles when the server has hung up.
 */
export function cancelStatement(pool: Pool, client: PoolClient): Promise<void> {
  return new Promise((resolve) => {
    const { host, port, ssl, processID, secretKey, sslNegotiation } = client as Client &
      PoolClient &
      ClientInternals;
    const connection = spareClient(pool).connection as unknown as RawConnection;
    const send = (): void => connection.cancel(processID, secretKey);
    const timer = setTimeout(() => finish(), CLEANUP_LIMIT).unref();
    const finish = (): void => {
      clearTimeout(timer);
      connection.stream.destroy();
      resolve();
    };
    connection.on('error', finish).on('end', finish).on('sslconnect', send);
    connection.on('connect', () => {
      if (!ssl) send();
      else if (sslNegotiation !== 'direct') connection.requestSsl();
    });
    if (host.startsWith('/')) connection.connect(`${host}/.s.PGSQL.${port}`);
    else connection.connect(port, host);
  });
}
