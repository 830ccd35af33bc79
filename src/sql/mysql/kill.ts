import type { Connection } from 'mysql2';
import type { Pool, PoolConnection } from 'mysql2/promise';
import { CLEANUP_LIMIT } from '../cleanup.ts';

/** The statement that each connection sent last. */
export const lastSent: WeakMap<PoolConnection, string> = new WeakMap();

/** A connection from outside a pool, which all that pool's kills of the moment share. */
interface Killer {
  readonly connection: Connection & { stream?: { destroy(): void } };
  users: number;
}

const killers = new WeakMap<Pool, Killer>();

/** Ends the session of `client` on the server, if it is still running its last statement. */
export async function killStatement(pool: Pool, client: PoolConnection): Promise<void> {
  const killer = killers.get(pool) ?? connectLike(client);
  killers.set(pool, killer);
  killer.users++;
  const ask = (sql: string): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const options = { sql, timeout: CLEANUP_LIMIT, rowsAsArray: true, nestTables: false };
      killer.connection.query(options, (error, rows) => (error ? reject(error) : resolve(rows)));
    });
  try {
    const id = Number(client.threadId);
    const running = await ask(`SELECT info FROM information_schema.processlist WHERE id = ${id}`);
    // After a restart or a failover the id may be a stranger's. Values are filled in, so only the
    // text before the first is compared.
    const [opening] = /[^?:;]{1,60}/.exec(lastSent.get(client)?.trim() ?? '') ?? [];
    if (opening && `${running}`.includes(opening.trim())) await ask(`KILL ${id}`);
  } finally {
    if (!--killer.users) {
      killers.delete(pool);
      killer.connection.end(() => killer.connection.stream?.destroy());
    }
  }
}

/** dasi does not import the driver, so it finds the class that the pooled connection extends. */
function connectLike({ connection }: PoolConnection): Killer {
  let Plain = Object.getPrototypeOf(connection.constructor);
  while ('release' in Plain.prototype) Plain = Object.getPrototypeOf(Plain);
  const { config } = connection;
  const copy = Object.assign(Object.create(Object.getPrototypeOf(config)), config, {
    pool: undefined,
    queryFormat: undefined,
  });
  return { connection: new Plain({ config: copy }).on('error', () => {}), users: 0 };
}
