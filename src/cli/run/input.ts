import { EventEmitter, once } from 'node:events';
import { fstatSync } from 'node:fs';
import type { Writable } from 'node:stream';
import { write } from '../output.ts';
import { Spool } from './spool.ts';

/** Whether reading stdin uses it up. A terminal or /dev/null can simply be shared. */
export function isStdinReplayed(): boolean {
  const stats = fstatSync(0);
  return stats.isFIFO() || stats.isSocket() || stats.isFile();
}

/** Gives each attempt the whole of stdin, reading no further ahead than an attempt does. */
export class Input {
  private readonly spool = new Spool();
  private source: AsyncIterator<Uint8Array, undefined> | undefined;
  /** A read can outlive the attempt that began it, so it reports to whoever is listening then. */
  private readonly reads = new EventEmitter();
  private state: 'idle' | 'reading' | 'ended' | Error = 'idle';

  /**
   * Writes stdin to `pipe`, until either ends. If stdin cannot be read or kept, it rejects and
   * leaves `pipe` open, so that the command never takes a part of its input for the whole.
   */
  async feed(pipe: Writable): Promise<void> {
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

  private async *chunks(signal: AbortSignal): AsyncGenerator<Uint8Array, void> {
    for (let position = 0; position < this.spool.size || this.state !== 'ended'; ) {
      const isBehind = position < this.spool.size;
      for await (const chunk of isBehind ? this.spool.chunks(position) : await this.next(signal)) {
        position += chunk.length;
        yield chunk;
      }
    }
  }

  /** Waits for one read, and gives its chunk if it had one. */
  private next(signal: AbortSignal): Promise<Uint8Array[]> {
    if (this.state instanceof Error) throw this.state;
    if (this.state === 'idle') void this.read();
    return once(this.reads, 'read', { signal });
  }

  private async read(): Promise<void> {
    this.state = 'reading';
    try {
      this.source ??= process.stdin[Symbol.asyncIterator]();
      const { value: chunk } = await this.source.next();
      if (chunk) this.spool.append(chunk);
      this.state = chunk ? 'idle' : 'ended';
      this.reads.emit('read', ...(chunk ? [chunk] : []));
    } catch (error) {
      this.state = error as Error;
      this.reads.emit('read');
    }
  }
}
