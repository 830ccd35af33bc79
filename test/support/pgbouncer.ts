import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { isRoot, requireProgram } from './install.ts';
import type { Postgres } from './postgres.ts';
import { freePort, startDaemon, tempFolder, waitFor } from './process.ts';

export interface PgBouncer {
  readonly port: number;
  readonly config: Postgres['config'];
  stop(): Promise<void>;
}

/** Starts a private PgBouncer in front of `server`. It pools by transaction unless told otherwise. */
export async function startPgBouncer(
  server: Postgres,
  settings: Record<string, string | number> = {},
): Promise<PgBouncer> {
  const program = requireProgram('pgbouncer');
  const folder = tempFolder('pgbouncer');
  chmodSync(folder, 0o755);
  const { host, user, database } = server.config;
  const port = await freePort();
  const all = {
    listen_addr: host,
    listen_port: port,
    unix_socket_dir: '',
    auth_type: 'any',
    pool_mode: 'transaction',
    server_login_retry: 1,
    ...settings,
  };
  const file = join(folder, 'pgbouncer.ini');
  const lines = [
    '[databases]',
    `${database} = host=${host} port=${server.port} dbname=${database} user=${user}`,
    '[pgbouncer]',
    ...Object.entries(all).map(([name, value]) => `${name} = ${value}`),
  ];
  writeFileSync(file, `${lines.join('\n')}\n`, { mode: 0o644 });
  // Like PostgreSQL, it refuses to run as root.
  const daemon = startDaemon(program, [file], isRoot ? { uid: 65534, gid: 65534 } : {});
  const config = { ...server.config, port };
  await waitFor('PgBouncer', async () => {
    const client = new pg.Client(config);
    await client.connect();
    await client.end();
    return true;
  });
  return {
    port,
    config,
    async stop() {
      await daemon.kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
