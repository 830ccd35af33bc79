import { spawnSync } from 'node:child_process';
import { fstatSync, write, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

/**
 * dasi's stdout or stderr, written in order. `process.stdout` would make a pipe non-blocking for
 * all who share it, and would block on a terminal or a file, where dasi could not hear a signal.
 */
export class Sink {
  readonly fd: 1 | 2;
  /** Settles when all that has been given to it is written. */
  flushed: Promise<unknown> = Promise.resolve();

  constructor(fd: 1 | 2) {
    this.fd = fd;
  }

  write(bytes: Uint8Array): Promise<void> {
    const written = this.flushed.then(() => this.writeAll(bytes));
    this.flushed = written.catch(() => {});
    return written;
  }

  /** Whether it is a pipe whose reader has left, or `undefined` if there is no telling. */
  isBroken(): boolean | undefined {
    const stats = fstatSync(this.fd);
    if (stats.isFIFO()) return pollForError(this.fd);
    try {
      if (stats.isSocket()) writeSync(this.fd, '');
      return false;
    } catch (error) {
      return isBrokenPipe(error);
    }
  }

  private async writeAll(bytes: Uint8Array): Promise<void> {
    for (let done = 0; done < bytes.length; ) {
      try {
        done += (await promisify(write)(this.fd, bytes, done)).bytesWritten;
      } catch (error) {
        // Another process has made it non-blocking.
        if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') throw error;
        await sleep(1);
      }
    }
  }
}

export const STDOUT: Sink = new Sink(1);
export const STDERR: Sink = new Sink(2);

/** One of dasi's own lines. Nobody listening is no reason to stop. */
export async function say(line: string): Promise<void> {
  await STDERR.write(Buffer.from(`dasi: ${line}\n`)).catch(() => {});
}

export function flush(): Promise<unknown> {
  return Promise.all([STDOUT.flushed, STDERR.flushed]);
}

export function isBrokenPipe(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'EPIPE' || code === 'ECONNRESET';
}

/**
 * Node has no poll(2), but `read -t 0` in bash or BusyBox is one: the writing end of a pipe counts
 * as ready when it has no reader. Other shells refuse the flag, with a status of 2.
 */
function pollForError(fd: number): boolean | undefined {
  if (process.platform !== 'linux') return undefined;
  for (const shell of ['/bin/bash', '/bin/sh']) {
    const { status } = spawnSync(shell, ['-c', 'read -t 0 _'], {
      stdio: [fd, 'ignore', 'ignore'],
      env: {},
    });
    if (status === 0 || status === 1) return status === 0;
  }
  return undefined;
}
