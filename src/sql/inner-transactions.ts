import type { TransactionMode } from './options.ts';

const BEGIN =
  /^\s*(?:begin(?:\s+work|\s+transaction)?|start\s+transaction)(?:\s+isolation\s+level\s+([a-z ]+?))?\s*;?\s*$/i;
const END = /^\s*(commit|rollback)(?:\s+work|\s+transaction)?\s*;?\s*$/i;

/** Makes savepoints of the transactions that an ORM begins inside a callback's own. */
export class InnerTransactions {
  private readonly mode: TransactionMode;
  private depth = 0;
  /** Whether one began inside another. They may be side by side, with their statements mixed. */
  private overlap = false;
  private undidOverlap = false;

  constructor(mode: TransactionMode) {
    this.mode = mode;
  }

  /** Why the transaction around them must not commit. */
  get problem(): string | undefined {
    if (this.depth) return 'the callback must not begin or end a transaction without the other';
    if (!this.undidOverlap) return undefined;
    return 'one of two overlapping transactions in the callback rolled back; await each in turn';
  }

  /** What to send in place of `sql`, if it plainly begins one or ends one that has begun. */
  translate(sql: string): string | undefined {
    const begin = BEGIN.exec(sql);
    if (begin) {
      // A savepoint cannot have an isolation level of its own.
      if (begin[1] && begin[1].toLowerCase() !== this.mode.isolation) return undefined;
      this.overlap = this.depth > 0;
      return `SAVEPOINT dasi_${++this.depth}`;
    }
    const verb = END.exec(sql)?.[1]?.toLowerCase();
    if (!verb || !this.depth) return undefined;
    this.undidOverlap ||= this.overlap && verb === 'rollback';
    return `${verb === 'commit' ? 'RELEASE' : 'ROLLBACK TO'} SAVEPOINT dasi_${this.depth--}`;
  }
}
