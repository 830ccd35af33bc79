import { log } from '../output.ts';

/** A run shorter than this says nothing. */
const PATIENCE = 2000;

/** Progress on stderr: one line rewritten on a terminal, and a line now and then in a log. */
export class Progress {
  private readonly isTerminal = process.stderr.isTTY;
  private due = performance.now() + PATIENCE;

  show(strategy: string, share: number): void {
    if (performance.now() < this.due) return;
    this.due = performance.now() + (this.isTerminal ? 100 : 5000);
    this.clear();
    void log(
      `dasi: ${Math.floor(share * 100)}% simulated (${strategy})${this.isTerminal ? '' : '\n'}`,
    );
  }

  clear(): void {
    if (this.isTerminal) void log('\r\x1b[K');
  }
}
