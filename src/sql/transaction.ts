import type { AttemptContext } from '../retry/options.ts';
import { cleansUp } from './cleanup.ts';
import type { Dialect, Effect, OpenTransaction } from './dialect.ts';
import { CommitUnknownError } from './errors.ts';
import { InnerTransactions } from './inner-transactions.ts';
import { GRACE, wasCommitted } from './inquiry.ts';
import { noteTransaction } from './nested.ts';
import type { Session } from './session.ts';
import { StatementQueue } from './statement-queue.ts';

/** The work of a transaction. It may run several times, and at most one run is committed. */
export type TransactionCallback<Client, T> = (
  client: Client,
  context: AttemptContext,
) => T | PromiseLike<T>;

/** Keeps a record of a transaction inside it, so that a later run can find that it was committed. */
export interface Ledger<Client> {
  /** Comes first. Gives the value of an earlier run, if one was committed. */
  claim(transaction: OpenTransaction<Client>): Promise<{ value: unknown } | undefined>;
  /** Comes last. Gives `value` as later runs will get it. */
  store(transaction: OpenTransaction<Client>, value: unknown): Promise<unknown>;
  /** Set when only a later run can tell what became of a COMMIT. */
  isUnsettled: boolean;
}

/** One attempt at a transaction, on any database. */
export async function transact<Client, T>(
  dialect: Dialect<Client>,
  session: Session<Client>,
  callback: TransactionCallback<Client, T>,
  ledger?: Ledger<Client>,
): Promise<T> {
  const { call } = session;
  const transaction = await dialect.begin(session, call.policy);
  const statements = new StatementQueue(dialect);
  const inner = new InnerTransactions(call.policy);
  try {
    const earlier = ledger && (await ledger.claim(transaction));
    if (earlier) {
      if (!(await cleansUp(transaction.rollBack(), call.policy.clock))) session.destroy(undefined);
      return earlier.value as T;
    }
    const client = transaction.guard(<R>(sql: string, send: (effect: Effect) => Promise<R>) => {
      const savepoint = inner.translate(sql);
      if (savepoint)
        return statements.submit(savepoint, () => transaction.send(savepoint) as Promise<R>);
      call.noteStatement(sql);
      return statements.submit(sql, send);
    });
    noteTransaction(session.attempt, dialect);
    let value = await session.waitFor(callback(client, session.attempt.context));
    await statements.finish();
    if (inner.problem) throw new Error(`dasi: ${inner.problem}`);
    await transaction.prepareToCommit();
    if (ledger) value = (await ledger.store(transaction, value)) as Awaited<T>;
    statements.throwIfVetoed();
    await commit(dialect, session, transaction, ledger);
    return value;
  } catch (error) {
    const rollingBack = statements.abandon(error).then(() => transaction.rollBack());
    if (!(await cleansUp(rollingBack, call.policy.clock))) session.destroy(error);
    if (!call.mayHaveApplied) throw error;
    session.destroy(error);
    throw new CommitUnknownError(error);
  }
}

/** Returns if the transaction is committed. Leaves `mayHaveApplied` set unless a rerun is safe. */
async function commit<Client>(
  dialect: Dialect<Client>,
  session: Session<Client>,
  transaction: OpenTransaction<Client>,
  ledger: Ledger<Client> | undefined,
): Promise<void> {
  const { call } = session;
  session.throwIfEnded();
  if (call.policy.readOnly || call.policy.idempotent) return transaction.commit();
  call.mayHaveApplied = true;
  session.grace = GRACE;
  try {
    await transaction.commit();
  } catch (error) {
    if (session.isRefusal(error)) {
      call.mayHaveApplied = false;
      throw error;
    }
    session.destroy(error);
    const committed =
      transaction.inquire && (await wasCommitted(dialect, session, transaction.inquire));
    if (ledger) ledger.isUnsettled = committed === undefined;
    call.mayHaveApplied = ledger ? !!committed : committed !== false;
    if (!committed) throw error;
  }
}
