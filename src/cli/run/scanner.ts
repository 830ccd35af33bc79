import { StringDecoder } from 'node:string_decoder';
import { stripVTControlCharacters } from 'node:util';

/** A line longer than this is tried in pieces, which overlap so that no match is cut in two. */
const LONGEST_PIECE = 16 * 1024;
const OVERLAP = 4 * 1024;

/** Tries patterns on each line of one stream, keeping no more than a piece of a line. */
export class Scanner {
  private readonly patterns: RegExp[];
  private readonly matched: Set<RegExp>;
  private readonly decoder = new StringDecoder();
  private line = '';
  /** 1 once the line's start has been dropped: its first character is then only context for `^`. */
  private from = 0;

  /** @param patterns With the `g` flag. Each is added to `matched` when it matches. */
  constructor(patterns: RegExp[], matched: Set<RegExp>) {
    this.patterns = patterns;
    this.matched = matched;
  }

  scan(chunk: Buffer): void {
    if (this.matched.size === this.patterns.length) return;
    // A progress bar ends its lines with a carriage return alone.
    const parts = this.decoder.write(chunk).split(/[\r\n]+/);
    const unfinished = parts.pop() as string;
    for (const part of parts) {
      this.add(part);
      this.endLine();
    }
    this.add(unfinished);
  }

  endLine(): void {
    if (this.line) this.test(this.line, true);
    this.line = '';
    this.from = 0;
  }

  private add(text: string): void {
    this.line += text;
    while (this.line.length > LONGEST_PIECE) {
      this.test(this.line.slice(0, LONGEST_PIECE), false);
      this.line = this.line.slice(LONGEST_PIECE - OVERLAP - 1);
      this.from = 1;
    }
  }

  private test(piece: string, isLast: boolean): void {
    const text = piece.includes('\x1b') ? stripVTControlCharacters(piece) : piece;
    for (const pattern of this.patterns) {
      pattern.lastIndex = this.from;
      const match = pattern.exec(text);
      // One at the very end may owe its `$` or `\b` to the cut, and the next piece will see it.
      const isAtCut =
        !isLast && pattern.lastIndex === text.length && match && match[0].length < OVERLAP;
      if (match && !isAtCut) this.matched.add(pattern);
    }
  }
}
