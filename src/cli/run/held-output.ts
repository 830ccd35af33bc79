import { spawn } from 'node:child_process';
import { fstatSync } from 'node:fs';
import type { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { log, write } from '../output.ts';
import { Spool } from './spool.ts';

/** Whether stdout has a reader to protect. A terminal or /dev/null can simply be shared. */
export function isStdoutHeld(): boolean {
  return !fstatSync(1).isCharacterDevice();
}

/** One attempt's stdout, held back until it is known whether the attempt succeeded. */
export class HeldOutput {
  private readonly spool = new Spool();
  private readonly pipe: Readable;

  constructor(pipe: Readable, onFailure: (error: unknown) => void) {
    this.pipe = pipe;
    pipe.on('error', onFailure).on('data', (chunk) => {
      try {
        this.spool.append(chunk);
      } catch (error) {
        pipe.destroy(error as Error);
      }
    });
  }

  /**
   * Takes in what the command wrote before it exited. The pipe's end is not waited for, since a
   * process left in the background may hold it open: one whole turn of the event loop empties it.
   */
  async drain(): Promise<void> {
    await nextTurn();
    await nextTurn();
  }

  /** Passes it to stdout. */
  async release(): Promise<void> {
    if (!this.pipe.destroyed) {
      // What still runs in the background keeps its stdout. Handing the pipe over ends dasi's
      // reading of it, and the relay begins its own when dasi's exit closes descriptor 3.
      spawn('sh', ['-c', 'read -r _ <&3; exec cat'], {
        stdio: [this.pipe, 'inherit', 'ignore', 'pipe'],
      }).on('error', () => {});
    }
    for await (const chunk of this.spool.chunks()) await write(process.stdout, chunk);
  }

  /** Passes it to stderr, ending its last line so that dasi's own begins afresh. */
  async divert(): Promise<void> {
    this.pipe.destroy();
    let last: number | undefined;
    for await (const chunk of this.spool.chunks()) {
      await log(chunk);
      last = chunk.at(-1);
    }
    if (last !== undefined && last !== 0x0a) await log('\n');
    this.spool.close();
  }
}
