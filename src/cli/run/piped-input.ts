import { EventEmitter, once } from 'node:events';
import { closeSync, constants, fstatSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { write } from '../output.ts';
import { isStdinShared, reopenStdin, targetOf } from './descriptors.ts';
import type { Input } from './launch.ts';
import { listProcesses } from './processes.ts';
import { putBack } from './put-back.ts';
import { Spool } from './spool.ts';

/**
 * A stdin that reading uses up. It is kept, so that each attempt is given the whole of it. There is
 * no telling whether a command wants input without offering it some, so dasi reads a little ahead,
 * and in the end puts back what was not wanted.
 */
export class PipedInput implements Input {
  private readonly spool = new Spool();
  private source: Readable | undefined;
  /** A read can outlive the attempt that began it, so it reports to whoever is listening then. */
  private readonly reads = new EventEmitter();
  private state: 'open' | 'ended' | Error = 'open';
  /** Both ends of the latest attempt's pipe. */
  private pipe: Writable | undefined;
  private readEnd: number | undefined;
  /** Who else might read stdin, as seen when dasi first took from it. */
  private sharing: Sharing = 'nobody';

  open(): 'pipe' {
    this.pipe?.destroy();
    if (this.readEnd !== undefined) closeSync(this.readEnd);
    this.readEnd = undefined;
    return 'pipe';
  }

  /**
   * If stdin cannot be read or kept, it rejects and leaves `pipe` open, so that the command never
   * takes a part of its input for the whole.
   */
  async feed(pipe: Writable, readEnd: number | undefined): Promise<void> {
    this.pipe = pipe;
    this.readEnd = readEnd;
    const closed = new AbortController();
    pipe.on('close', () => closed.abort()).on('error', () => {});
    try {
      for await (const chunk of this.chunks(closed.signal)) await write(pipe, chunk);
      pipe.end();
    } catch (error) {
      // A command is free to stop reading.
      if (!pipe.destroyed && !pipe.errored) throw error;
    }
  }

  async close(): Promise<string | undefined> {
    // What the stream has buffered comes out as data.
    this.source?.read();
    this.source?.destroy();
    if (this.sharing === 'nobody' || this.state instanceof Error) return;
    this.report('ended');
    const unread = await this.countUnread();
    if (unread === 0) return;
    const now = sharing();
    const lost = now === 'nobody' ? unread : await putBack(this.spool, unread, now === 'parent');
    const took = `took ${lost || unread} bytes from stdin that the command did not read`;
    if (lost) return `${took}, and could not put them back`;
    const wasAlone = this.sharing === 'parent' && now === 'parent';
    return wasAlone ? undefined : `${took}, and may have put them back too late for another reader`;
  }

  /** Takes the command's place at the pipe, to see how much it left. */
  private async countUnread(): Promise<number> {
    if (this.readEnd === undefined) return 0;
    let count = 0;
    const rest = new Socket({ fd: this.readEnd, writable: false }).on('data', (chunk) => {
      count += chunk.length;
    });
    await once(rest, 'end');
    return count;
  }

  private async *chunks(signal: AbortSignal): AsyncGenerator<Uint8Array, void> {
    for (let position = 0; position < this.spool.size || this.state !== 'ended'; ) {
      const isBehind = position < this.spool.size;
      for (const chunk of isBehind ? this.spool.chunks(position) : await this.next(signal)) {
        position += chunk.length;
        yield chunk;
      }
    }
  }

  /** Waits for one read, and gives its chunk if it had one. */
  private next(signal: AbortSignal): Promise<Uint8Array[]> {
    if (this.state instanceof Error) throw this.state;
    this.source ??= openSource()
      .on('data', (chunk) => this.keep(chunk))
      .on('end', () => this.report('ended'))
      .on('error', (error) => this.report(error));
    this.source.resume();
    return once(this.reads, 'read', { signal });
  }

  private keep(chunk: Uint8Array): void {
    this.source?.pause();
    try {
      if (this.spool.size === 0) this.sharing = sharing();
      this.spool.append(chunk);
      this.reads.emit('read', chunk);
    } catch (error) {
      this.source?.destroy();
      this.report(error as Error);
    }
  }

  private report(state: 'ended' | Error): void {
    if (this.state === 'open') this.state = state;
    this.reads.emit('read');
  }
}

/** `process.stdin` would make the pipe non-blocking for all who share it. */
function openSource(): Readable {
  const fd = fstatSync(0).isFIFO() ? reopenStdin(constants.O_NONBLOCK) : undefined;
  return fd === undefined ? process.stdin : new Socket({ fd, writable: false });
}

/** The parent reads after dasi. Its other children, started with `&`, may read at the same time. */
type Sharing = 'nobody' | 'parent' | 'siblings';

function sharing(): Sharing {
  if (!isStdinShared()) return 'nobody';
  const stdin = targetOf('self', 0);
  const hasSibling = listProcesses().some(
    ({ pid, parent }) =>
      parent === process.ppid && pid !== process.pid && targetOf(pid, 0) === stdin,
  );
  return hasSibling ? 'siblings' : 'parent';
}
