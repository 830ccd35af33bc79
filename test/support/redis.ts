import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { requireProgram } from './install.ts';
import { type Daemon, freePort, startDaemon, tempFolder, waitFor } from './process.ts';

const HOST = '127.0.0.1';

export interface RedisServer {
  readonly port: number;
  readonly url: string;
  /** Sends one command with redis-cli, and gives the reply as text. */
  command(...words: (string | number)[]): string;
  /** Stops it as a crash would. It forgets everything, unless it was started as `durable`. */
  kill(): Promise<void>;
  start(): Promise<void>;
  /** Stops it and deletes its data. */
  stop(): Promise<void>;
}

export interface RedisOptions {
  /** Write every change to disk before answering. */
  durable?: boolean;
  replicaOf?: RedisServer;
  /** More arguments for redis-server. */
  args?: string[];
}

/** Starts a private Redis, or a replica of one, on a free loopback port. */
export async function startRedis(options: RedisOptions = {}): Promise<RedisServer> {
  const program = requireProgram('redis-server');
  const cli = requireProgram('redis-cli');
  const folder = tempFolder('redis');
  const port = await freePort();
  const args = [
    ...['--bind', HOST, '--port', `${port}`, '--dir', folder, '--save', ''],
    ...['--repl-diskless-sync-delay', '0'],
    ...(options.durable ? ['--appendonly', 'yes', '--appendfsync', 'always'] : []),
    ...(options.replicaOf ? ['--replicaof', HOST, `${options.replicaOf.port}`] : []),
    ...(options.args ?? []),
  ];
  let daemon: Daemon;
  const server: RedisServer = {
    port,
    url: `redis://${HOST}:${port}`,
    command: (...words) =>
      execFileSync(cli, ['-h', HOST, '-p', `${port}`, ...words.map(String)], { stdio: 'pipe' })
        .toString()
        .trim(),
    kill: () => daemon.kill(),
    async start() {
      daemon = startDaemon(program, args);
      await waitFor('Redis', () => server.command('PING') === 'PONG');
    },
    async stop() {
      await server.kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await server.start();
  return server;
}

/** Starts a cluster of primaries that share the slots evenly. Stop each of them afterwards. */
export async function startRedisCluster(size = 3): Promise<RedisServer[]> {
  const nodes: RedisServer[] = [];
  const firstSlot = (index: number): number => Math.floor((16_384 * index) / size);
  for (let index = 0; index < size; index++) {
    const busPort = await freePort();
    const node = await startRedis({
      args: ['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`],
    });
    node.command('CLUSTER', 'ADDSLOTSRANGE', firstSlot(index), firstSlot(index + 1) - 1);
    for (const other of nodes) other.command('CLUSTER', 'MEET', HOST, node.port, busPort);
    nodes.push(node);
  }
  await waitFor('the cluster', () =>
    nodes.every((node) => node.command('CLUSTER', 'INFO').includes('cluster_state:ok')),
  );
  return nodes;
}
