import { spawn } from 'node:child_process';
import type { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Scanner } from './scanner.ts';
import { isBrokenPipe, type Sink } from './sink.ts';
import { Spool } from './spool.ts';

/** Where one of the command's streams leads, and whether it waits for the attempt's outcome. */
export interface Route {
  sink: Sink;
  isHeld: boolean;
}

/** One attempt's stdout or stderr, on its way through dasi. */
export class Capture {
  private readonly spool = new Spool();
  private readonly pipe: Readable;
  private readonly sink: Sink;
  private readonly scanner: Scanner | undefined;
  private isDraining = false;
  private isReleased = false;

  constructor(
    pipe: Readable,
    { sink, isHeld }: Route,
    scanner: Scanner | undefined,
    onFailure: (error: unknown) => void,
  ) {
    this.pipe = pipe;
    this.sink = sink;
    this.scanner = scanner;
    pipe.on('error', onFailure).on('data', (chunk) => {
      try {
        scanner?.scan(chunk);
        if (isHeld) this.spool.append(chunk);
        else this.passOn(chunk);
      } catch (error) {
        pipe.destroy(error as Error);
      }
    });
  }

  get heldBytes(): number {
    return this.spool.size;
  }

  /**
   * Takes in what the command wrote before it exited. The pipe's end is not waited for, since a
   * process left in the background may hold it open: one whole turn of the event loop empties it.
   */
  async drain(): Promise<void> {
    this.isDraining = true;
    this.pipe.resume();
    await nextTurn();
    await nextTurn();
    this.isDraining = false;
    this.scanner?.endLine();
  }

  /** Passes on what it holds. */
  async release(): Promise<void> {
    if (!this.pipe.destroyed) {
      // What still runs in the background keeps its output. Handing the pipe over ends dasi's
      // reading of it, and the relay begins its own when dasi's exit closes descriptor 3.
      this.isReleased = true;
      spawn('sh', ['-c', 'read -r _ <&3; exec cat'], {
        stdio: [this.pipe, this.sink.fd, 'ignore', 'pipe'],
      }).on('error', () => {});
    }
    for (const chunk of this.spool.chunks()) await this.sink.write(chunk);
  }

  discard(): void {
    this.pipe.destroy();
    this.spool.close();
  }

  /** A slow reader holds the command up, and one that leaves breaks its pipe, as without dasi. */
  private passOn(chunk: Buffer): void {
    if (!this.isDraining) this.pipe.pause();
    this.sink.write(chunk).then(
      () => this.isReleased || this.pipe.resume(),
      (error) => this.pipe.destroy(isBrokenPipe(error) ? undefined : error),
    );
  }
}
