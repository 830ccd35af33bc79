import { closeSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ExitError, STATUS } from '../exit.ts';

const CHUNK_SIZE = 256 * 1024;

/** Bytes kept on disk, in a file without a name, so that no way of dying leaves it behind. */
export class Spool {
  size = 0;
  /** Opened by the first write, so that a command without input or output needs no disk. */
  fd: number | undefined;

  /** Synchronous, which holds a fast writer to the pace of the disk. */
  append(bytes: Uint8Array): void {
    try {
      this.fd ??= openNameless();
      // By position, which leaves the descriptor at the start for a process that is given it.
      for (let done = 0; done < bytes.length; ) {
        done += writeSync(this.fd, bytes, done, bytes.length - done, this.size + done);
      }
      this.size += bytes.length;
    } catch (error) {
      const problem = `cannot keep the command's input or output in ${tmpdir()} (set TMPDIR)`;
      throw new ExitError(STATUS.ownFailure, `${problem}: ${(error as Error).message}`);
    }
  }

  /** Its bytes, less the first `from`. Each chunk is overwritten by the next. */
  *chunks(from = 0): Generator<Uint8Array, void> {
    if (from >= this.size) return;
    const buffer = Buffer.allocUnsafe(CHUNK_SIZE);
    for (let position = from; this.fd !== undefined && position < this.size; ) {
      const bytesRead = readSync(this.fd, buffer, 0, CHUNK_SIZE, position);
      position += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  }

  close(): void {
    if (this.fd !== undefined) closeSync(this.fd);
    this.fd = undefined;
  }
}

function openNameless(): number {
  const path = join(tmpdir(), `dasi-${process.pid}-${Math.random().toString(36).slice(2)}`);
  const fd = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  return fd;
}
