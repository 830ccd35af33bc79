import { spawnSync } from 'node:child_process';
import { closeSync, openSync, readFileSync, readSync } from 'node:fs';
import type { Input } from './launch.ts';

const CHUNK_SIZE = 256 * 1024;

/** Beyond this many bytes, starting a program that can seek is quicker than reading. */
const LONGEST_READ = 16 * 1024 * 1024;

/**
 * A file as stdin. Node cannot seek back, so each attempt has the file opened anew, and in the end
 * stdin itself is moved on to where the last one stopped.
 */
export class FileInput implements Input {
  private fd: number;

  constructor(fd: number) {
    this.fd = fd;
  }

  open(): number {
    closeSync(this.fd);
    this.fd = openSync('/proc/self/fd/0', 'r');
    advance(this.fd, positionOf(0));
    return this.fd;
  }

  async close(): Promise<undefined> {
    advance(0, positionOf(this.fd));
  }
}

function positionOf(fd: number): number {
  return Number(/^pos:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'latin1'))?.[1]);
}

function advance(fd: number, position: number): void {
  const distance = position - positionOf(fd);
  if (distance > LONGEST_READ) {
    spawnSync('dd', ['bs=1', `skip=${distance}`, 'count=0'], { stdio: [fd, 'ignore', 'ignore'] });
  }
  const buffer = Buffer.allocUnsafe(CHUNK_SIZE);
  for (let left = position - positionOf(fd); left > 0; ) {
    const count = readSync(fd, buffer, 0, Math.min(left, CHUNK_SIZE), null);
    if (count === 0) return;
    left -= count;
  }
}
