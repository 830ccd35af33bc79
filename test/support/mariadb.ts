import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import mysql from 'mysql2/promise';
import { isRoot, requireProgram } from './install.ts';
import { type Daemon, freePort, startDaemon, tempFolder, waitFor } from './process.ts';

export interface MariaDb {
  readonly port: number;
  readonly config: { host: string; port: number; user: string; database: string };
  readonly url: string;
  /** Stops it as a crash would: the next start has to recover. */
  kill(): Promise<void>;
  start(): Promise<void>;
  /** Stops it and deletes its data. */
  stop(): Promise<void>;
}

/** Starts a private MariaDB on a free loopback port. */
export async function startMariaDb(): Promise<MariaDb> {
  const mariadbd = requireProgram('mariadbd');
  const folder = tempFolder('mariadb');
  const common = ['--no-defaults', ...(isRoot ? ['--user=root'] : []), `--datadir=${folder}/db`];
  execFileSync(
    requireProgram('mariadb-install-db'),
    [...common, '--auth-root-authentication-method=normal', '--skip-test-db'],
    { stdio: 'pipe' },
  );

  const port = await freePort();
  const address = { host: '127.0.0.1', port, user: 'root' };
  let daemon: Daemon;
  const server: MariaDb = {
    port,
    config: { ...address, database: 'test' },
    url: `mysql://root@127.0.0.1:${port}/test`,
    kill: () => daemon.kill(),
    async start() {
      daemon = startDaemon(mariadbd, [
        ...common,
        `--socket=${join(folder, 's')}`,
        `--bind-address=${address.host}`,
        `--port=${port}`,
        // Commits reach the kernel at once, which is enough to outlive the process.
        '--innodb-flush-log-at-trx-commit=2',
      ]);
      await waitFor('MariaDB', async () => {
        const connection = await mysql.createConnection(address);
        await connection.query('CREATE DATABASE IF NOT EXISTS test');
        await connection.end();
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
