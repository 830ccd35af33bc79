import { execFileSync } from 'node:child_process';
import { chownSync, realpathSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { isRoot, requireProgram } from './install.ts';
import { type Daemon, freePort, startDaemon, tempFolder, waitFor } from './process.ts';

/** PostgreSQL refuses to run as root. */
const OWNER = isRoot ? { uid: 65534, gid: 65534 } : undefined;

export interface Postgres {
  readonly port: number;
  readonly config: { host: string; port: number; user: string; database: string };
  readonly url: string;
  /** Stops it as a crash would: the next start has to recover. */
  kill(): Promise<void>;
  start(): Promise<void>;
  /** Stops it and deletes its data. */
  stop(): Promise<void>;
}

/** Starts a private PostgreSQL, or a streaming replica of one, on a free loopback port. */
export async function startPostgres(options: { replicaOf?: Postgres } = {}): Promise<Postgres> {
  const initdb = requireProgram('initdb');
  const bin = dirname(realpathSync(initdb));
  const folder = tempFolder('postgres');
  if (OWNER) chownSync(folder, OWNER.uid, OWNER.gid);
  const asOwner = { ...OWNER, cwd: folder };
  const data = join(folder, 'db');
  if (options.replicaOf) {
    const args = ['-D', data, '-d', options.replicaOf.url, '-R', '-N', '-c', 'fast'];
    execFileSync(join(bin, 'pg_basebackup'), args, asOwner);
  } else {
    execFileSync(initdb, ['-D', data, '-U', 'test', '-A', 'trust', '-N'], asOwner);
  }

  const port = await freePort();
  const config = { host: '127.0.0.1', port, user: 'test', database: 'postgres' };
  let daemon: Daemon;
  const server: Postgres = {
    port,
    config,
    url: `postgres://test@127.0.0.1:${port}/postgres`,
    kill: () => daemon.kill('SIGQUIT'),
    async start() {
      const args = [
        '-D',
        data,
        '-h',
        config.host,
        '-p',
        `${port}`,
        '-k',
        folder,
        '-F',
        '-N',
        '200',
      ];
      daemon = startDaemon(join(bin, 'postgres'), args, asOwner);
      await waitFor('PostgreSQL', async () => {
        const client = new pg.Client(config);
        await client.connect();
        await client.end();
        return true;
      });
    },
    async stop() {
      await server.kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await server.start();
  return server;
}
