import { diagnoseAs, withVerdict } from '../../classify/classify.ts';
import type { Diagnosis } from '../../classify/diagnosis.ts';
import type { Adapter } from '../../retry/adapter.ts';
import type { Attempt } from '../../retry/attempt.ts';
import { TimeoutError } from '../../retry/errors.ts';
import { retryInfo } from '../../retry/outcome.ts';
import { diagnoseUnapplied } from '../call.ts';
import { CommitUnknownError } from '../errors.ts';
import type { SqlPolicy } from '../options.ts';
import { type ErrorReader, isRefusal } from '../session.ts';
import type { TransactionCallback } from '../transaction.ts';
import { couldBeForeign, hadExpired } from './quirks.ts';
import { type Backlog, type Begin, OrmRun } from './run.ts';

/** What all the calls of one `wrapTransaction` share. */
export interface Orm<Tx> {
  readonly begin: Begin<Tx>;
  readonly reader: ErrorReader;
  readonly backlog: Backlog;
}

/** An ORM's wait for a connection cannot be called off, so past this many no more are begun. */
const LONGEST_BACKLOG = 100;

/** One call to the database, each attempt of which is a transaction that the ORM begins and ends. */
export class OrmCall<Tx, T> implements Adapter<T> {
  readonly isWrite: boolean;
  /** Only the attempt can tell whether a timeout left its work applied. */
  readonly mustSettle = true;
  private readonly orm: Orm<Tx>;
  private readonly policy: SqlPolicy;
  private readonly callback: TransactionCallback<Tx, T>;
  private isInDoubt = false;
  /** Whether the database or the link to it failed the attempt, and not the callback. */
  private isLost = false;

  constructor(orm: Orm<Tx>, policy: SqlPolicy, callback: TransactionCallback<Tx, T>) {
    this.isWrite = !policy.idempotent;
    this.orm = orm;
    this.policy = policy;
    this.callback = callback;
  }

  attempt(attempt: Attempt): Promise<T> {
    const { begin, backlog } = this.orm;
    if (backlog.size >= LONGEST_BACKLOG) {
      this.isLost = true;
      throw new TimeoutError(`${backlog.size} earlier attempts are still waiting for a connection`);
    }
    const run = new OrmRun<Tx, T>(attempt, this.policy.clock, backlog);
    return run.start(begin, this.callback).then(
      (value) => {
        attempt.write?.set('applied');
        return value;
      },
      (error) => {
        throw this.errorOf(run, attempt, error);
      },
    );
  }

  diagnose(error: unknown): Diagnosis {
    if (this.isInDoubt) return withVerdict(diagnoseAs(error, this.isLost), 'unsafe', error);
    return diagnoseUnapplied(this.orm.reader, this.policy, error, this.isLost);
  }

  /** Works out what became of `run`, which `ending` ended, and gives the error to report. */
  private errorOf(run: OrmRun<Tx, T>, attempt: Attempt, ending: unknown): unknown {
    const { troubleOf } = this.orm.reader;
    // Some ORMs hide the callback's error behind that of a failed ROLLBACK.
    const error = run.phase === 'rolling back' ? run.thrown : ending;
    const isCallbacks =
      run.phase === 'rolling back' &&
      couldBeForeign(error) &&
      (ending === error || !troubleOf(ending));
    const isTimeout = !!attempt.timedOut && error === attempt.abort?.reason;
    this.isLost = isTimeout || (!!troubleOf(error) && !isCallbacks);
    const mayHaveCommitted =
      run.hasEscaped || (run.phase === 'committing' && !this.isRefusal(run, attempt, error));
    this.isInDoubt = mayHaveCommitted && this.isWrite;
    attempt.write?.set(mayHaveCommitted ? 'unknown' : 'pending');
    return this.isInDoubt ? new CommitUnknownError(error) : error;
  }

  /** Whether `error` is the server's word that it did not commit. */
  private isRefusal(run: OrmRun<Tx, T>, { abort }: Attempt, error: unknown): boolean {
    // A caller can abort with any reason, even another transaction's error.
    if (abort && error === abort.reason) return false;
    // An error that another dasi call has given up with is about that call's transaction.
    if (retryInfo(error) || !run.commitRaised(error)) return false;
    return hadExpired(error) || isRefusal(this.orm.reader, error);
  }
}
