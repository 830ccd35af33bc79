import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** Starts a net or http server on loopback, and gives its port. */
export async function listen(server: Server, port = 0): Promise<number> {
  await once(server.listen({ port, host: '127.0.0.1', backlog: 4096 }), 'listening');
  return (server.address() as AddressInfo).port;
}

/**
 * A loopback port on which nothing listens, and which no other test will take while this process
 * lives. It is below those that the system hands out, and the UDP port of that number reserves it.
 */
export async function freePort(): Promise<number> {
  for (let tries = 1; ; tries++) {
    const port = randomInt(20_000, 32_768);
    const reservation = createSocket('udp4').unref();
    const server = createServer();
    try {
      await once(reservation.bind(port, '127.0.0.1'), 'listening');
      await listen(server, port);
      await once(server.close(), 'close');
      return port;
    } catch (error) {
      reservation.close();
      if (tries === 100) throw error;
    }
  }
}

export function tempFolder(name: string): string {
  return mkdtempSync(join(tmpdir(), `dasi-${name}-`));
}

/** Polls until `check` gives something truthy without throwing. */
export async function waitFor<T>(
  what: string,
  check: () => T | Promise<T>,
  limit = 60_000,
): Promise<NonNullable<T>> {
  let cause: unknown;
  for (const end = performance.now() + limit; performance.now() < end; await sleep(25)) {
    try {
      const result = await check();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
  }
  throw new Error(`Gave up waiting for ${what}`, { cause });
}

export interface Daemon {
  readonly child: ChildProcess;
  /** The end of what it has printed. */
  output(): string;
  /** Signals its whole process group, and waits for it to exit. */
  kill(signal?: NodeJS.Signals): Promise<void>;
}

/** Starts a server in a process group of its own, which is killed if this process exits first. */
export function startDaemon(program: string, args: string[], options: SpawnOptions = {}): Daemon {
  const child = spawn(program, args, { detached: true, ...options });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream?.on('data', (chunk) => {
      output = (output + chunk).slice(-8000);
    });
  }
  const signalGroup = (signal: NodeJS.Signals): void => {
    if (child.exitCode === null && !child.signalCode) process.kill(-(child.pid as number), signal);
  };
  const reap = (): void => signalGroup('SIGKILL');
  process.on('exit', reap);
  const exited = once(child, 'exit').finally(() => process.off('exit', reap));
  return {
    child,
    output: () => output,
    async kill(signal = 'SIGKILL') {
      signalGroup(signal);
      await exited;
    },
  };
}
