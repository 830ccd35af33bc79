import type { KeyTable } from './keys/table.ts';
import type { TransactionMode } from './options.ts';
import type { Driver, Session } from './session.ts';

/**
 * What a piece of SQL can do to a transaction.
 *
 * - `'atomic'`: it stays inside one, and on its own applies wholly or not at all.
 * - `'piecemeal'`: it stays inside one, but on its own may commit a part and then fail.
 * - `'opaque'`: it runs code that may end one.
 * - `'committing'`: it commits one as a side effect.
 * - `'control'`: it begins or ends one.
 */
export type Effect = 'atomic' | 'piecemeal' | 'opaque' | 'committing' | 'control';

/** Everything in which one database and its driver differ from another. */
export interface Dialect<Client> extends Driver<Client> {
  readonly keys: KeyTable;
  effectOf(sql: string): Effect;
  /** Runs SQL of dasi's own outside any transaction. */
  query(client: Client, sql: string): Promise<unknown>;
  begin(session: Session<Client>, mode: TransactionMode): Promise<OpenTransaction<Client>>;
  /** For a database on which a procedure or a script can leave a transaction open. */
  isInTransaction?(session: Session<Client>): Promise<boolean>;
}

/** Runs one of the callback's statements in its turn, or refuses it. */
export type Submit = <T>(sql: string, send: (effect: Effect) => Promise<T>) => Promise<T>;

/** One transaction on one connection. */
export interface OpenTransaction<Client> {
  /** The client that the callback gets. Its statements all go through `submit`. */
  guard(submit: Submit): Client;
  /** Runs a statement of dasi's own, and gives the driver's result. Rows are arrays of text. */
  send(sql: string, values?: unknown[]): Promise<unknown>;
  /** Does what must come before COMMIT. A failure here leaves no doubt. */
  prepareToCommit(): Promise<void> | undefined;
  commit(): Promise<void>;
  rollBack(): Promise<unknown>;
  /** Asks, over another connection, what became of an unanswered COMMIT. */
  readonly inquire?: Inquire<Client> | undefined;
}

export type Inquire<Client> = (session: Session<Client>) => Promise<Fate>;

export type Fate = 'committed' | 'aborted' | 'in progress' | 'unknown';
