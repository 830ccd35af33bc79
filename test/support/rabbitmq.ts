import { execFile } from 'node:child_process';
import { rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { connect } from 'amqplib';
import { requireProgram } from './install.ts';
import { type Daemon, freePort, startDaemon, tempFolder, waitFor } from './process.ts';

export interface RabbitMQ {
  readonly port: number;
  readonly url: string;
  /** Runs rabbitmqctl on it. */
  control(...args: string[]): Promise<unknown>;
  /** Stops it as a crash would: the next start has to recover. */
  kill(): Promise<void>;
  start(): Promise<void>;
  /** Stops it and deletes its data. */
  stop(): Promise<void>;
}

/** Starts a private RabbitMQ, with a port mapper of its own, on free loopback ports. */
export async function startRabbitMQ(): Promise<RabbitMQ> {
  const program = requireProgram('rabbitmq-server');
  const folder = tempFolder('rabbitmq');
  const [port, mapperPort, nodePort] = await Promise.all([freePort(), freePort(), freePort()]);
  const env = {
    ...process.env,
    HOME: folder,
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: `${mapperPort}`,
    ERL_FLAGS: '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}',
    RABBITMQ_DIST_PORT: `${nodePort}`,
    RABBITMQ_NODENAME: `dasi${port}@localhost`,
    RABBITMQ_NODE_IP_ADDRESS: '127.0.0.1',
    RABBITMQ_NODE_PORT: `${port}`,
    RABBITMQ_MNESIA_BASE: join(folder, 'db'),
    RABBITMQ_LOG_BASE: join(folder, 'log'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_CONFIG_FILE: join(folder, 'none'),
    RABBITMQ_CONF_ENV_FILE: join(folder, 'none'),
    // No busy waiting; and an unconfirmed dead letter is sent again in a second, not three minutes.
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '+sbwt none +sbwtdcpu none +sbwtdio none -rabbit dead_letter_worker_publisher_confirm_timeout 1000',
  };
  const mapper = startDaemon(requireProgram('epmd'), [], { env });

  let daemon: Daemon;
  const server: RabbitMQ = {
    port,
    url: `amqp://guest:guest@127.0.0.1:${port}`,
    control: (...args) => promisify(execFile)(join(dirname(program), 'rabbitmqctl'), args, { env }),
    kill: () => daemon.kill(),
    async start() {
      daemon = startDaemon(program, [], { env, cwd: folder });
      const accepts = async (): Promise<boolean> => {
        const connection = await connect(server.url);
        await connection.close();
        return true;
      };
      await waitFor('RabbitMQ', accepts, 180_000).catch((cause) => {
        throw new Error(`RabbitMQ did not start:\n${daemon.output()}`, { cause });
      });
    },
    async stop() {
      await server.kill();
      await mapper.kill();
      rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
    },
  };
  await server.start();
  return server;
}
