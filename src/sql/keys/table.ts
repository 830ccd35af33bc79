/** One row of `dasi_keys`, as it is written. Both digests are hexadecimal. */
export interface KeyEntry {
  readonly id: string;
  readonly fingerprint: string;
  /** Whole milliseconds. */
  readonly ttl: number;
}

/** What an earlier transaction left under a key. `result` is null if it committed halfway. */
export interface StoredKey {
  readonly fingerprint: string;
  readonly result: string | null;
}

/** Runs a statement, and gives the driver's result. Rows are arrays of text. */
export type Send = (sql: string, values?: unknown[]) => Promise<unknown>;

/** The table of keys, in one database's SQL. */
export interface KeyTable {
  /** The SQL that creates it. */
  readonly definition: string;
  isMissing(error: unknown): boolean;
  /** Whether creating it failed because someone else just has. */
  isDuplicate(error: unknown): boolean;
  /** Takes the key, after waiting for any transaction that has it. Gives what is stored if it is used. */
  claim(send: Send, entry: KeyEntry): Promise<StoredKey | undefined>;
  store(send: Send, entry: KeyEntry, result: string): Promise<unknown>;
  /** Deletes up to `limit` expired keys, and says how many. */
  sweep(send: Send, limit: number): Promise<number>;
}
