import { fstatSync } from 'node:fs';
import type { Readable } from 'node:stream';
import { Capture, type Route } from './capture.ts';
import { Scanner } from './scanner.ts';
import { STDERR, STDOUT, say } from './sink.ts';

/** What becomes of each attempt's stdout and stderr. */
export class Outputs {
  /** How the command is to be given the two. Whatever dasi has no need to see is shared. */
  readonly streams: [1 | 'pipe', 2 | 'pipe' | 'stdout'];
  /** The patterns that the latest attempt's output has matched. */
  readonly matched: Set<RegExp> = new Set();
  /** A file has no reader that could act on half an answer before it hears the exit status. */
  readonly isFile: boolean;
  private readonly stdout: Route;
  private readonly patterns: RegExp[];
  private captures: Capture[] = [];
  private attempt = 0;

  constructor(stream: boolean, patterns: RegExp[]) {
    const [out, err] = [fstatSync(1, { bigint: true }), fstatSync(2, { bigint: true })];
    // Where the two are mixed, stdout is a log, and not data to keep whole.
    const isLog = out.ino !== 0n && out.ino === err.ino && out.dev === err.dev;
    const isHeld = !stream && !isLog && !out.isCharacterDevice();
    // One queue keeps a log in order with dasi's own lines.
    this.stdout = { sink: isLog ? STDERR : STDOUT, isHeld };
    this.isFile = out.isFile();
    this.patterns = patterns;
    if (patterns.length > 0) this.streams = ['pipe', isLog ? 'stdout' : 'pipe'];
    else this.streams = [isHeld ? 'pipe' : 1, 2];
  }

  capture(pipes: (Readable | null)[], attempt: number, onFailure: (error: unknown) => void): void {
    this.attempt = attempt;
    this.matched.clear();
    this.captures = pipes.flatMap((pipe, at) => {
      const route = at === 0 ? this.stdout : { sink: STDERR, isHeld: false };
      const scanner = this.patterns[0] && new Scanner(this.patterns, this.matched);
      return pipe ? new Capture(pipe, route, scanner, onFailure) : [];
    });
  }

  async drain(): Promise<void> {
    await Promise.all(this.captures.map((capture) => capture.drain()));
  }

  /**
   * Whether the attempt's output was for a reader that has left, as `head` does. Not every program
   * dies of SIGPIPE then, and some die of it over a connection of their own.
   */
  hasLostReader(diedOfSigpipe: boolean): boolean {
    if (diedOfSigpipe && STDERR.isBroken()) return true;
    if (this.stdout.isHeld) return !!this.captures[0]?.heldBytes && !!STDOUT.isBroken();
    return STDOUT.isBroken() ?? diedOfSigpipe;
  }

  async release(): Promise<void> {
    await Promise.all(this.captures.map((capture) => capture.release()));
  }

  /** What was held may be a secret, so only its size goes to stderr. */
  async discard(quietly: boolean): Promise<void> {
    const size = this.captures[0]?.heldBytes;
    for (const capture of this.captures.splice(0)) capture.discard();
    if (!size || quietly) return;
    const bytes = size === 1 ? '1 byte' : `${size} bytes`;
    await say(`dropped ${bytes} of stdout from attempt ${this.attempt}; --stream passes it on`);
  }
}
