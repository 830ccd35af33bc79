import { Answer } from './answer.ts';
import type { Dialect, Effect } from './dialect.ts';

const REFUSALS: Partial<Record<Effect, string>> = {
  control:
    'the callback must not begin or end a transaction: return to commit, throw to roll back, ' +
    'or use a savepoint',
  committing: 'this statement would commit the transaction implicitly; run it with query',
};

function ignore(): void {}

/**
 * The statements of one callback. They go out one at a time, not through the driver's own queue,
 * so that none can follow a failure that has ended the transaction and then commit by itself.
 */
export class StatementQueue {
  private readonly dialect: Pick<Dialect<unknown>, 'effectOf'>;
  private pending = 0;
  private last: Promise<void> | undefined;
  private isClosed = false;
  /** Why the transaction must not commit, whatever the callback makes of the error. */
  private veto: { error: unknown } | undefined;
  /** Statements that failed before the callback had asked for their results. */
  private readonly unheard: { answer: Answer<unknown>; error: unknown }[] = [];

  constructor(dialect: Pick<Dialect<unknown>, 'effectOf'>) {
    this.dialect = dialect;
  }

  submit<T>(sql: string, send: (effect: Effect) => Promise<T>): Promise<T> {
    if (this.isClosed) return this.refuse('this transaction has ended; await every statement');
    const effect = this.dialect.effectOf(sql);
    const refusal = REFUSALS[effect];
    if (refusal) return this.refuse(refusal);
    const answer: Answer<T> = new Answer((resolve, reject) => {
      const onFailure = (error: unknown): void => this.noteFailure(answer, error);
      this.inTurn(() => send(effect), onFailure).then(resolve, reject);
    });
    return answer;
  }

  /** The callback has returned. Waits for what it did not, and throws if it must not commit. */
  async finish(): Promise<void> {
    this.isClosed = true;
    if (this.pending) {
      await this.last;
      // Whatever was to follow those statements now gets its chance to be refused.
      await new Promise(setImmediate);
    }
    this.throwIfVetoed();
  }

  throwIfVetoed(): void {
    const veto = this.unheard.find(({ answer }) => !answer.isAwaited) ?? this.veto;
    if (veto) throw veto.error;
  }

  /** The attempt has failed. Drops the waiting statements, and waits for the one under way. */
  async abandon(error: unknown): Promise<void> {
    this.isClosed = true;
    this.veto ??= { error };
    await this.last;
  }

  private refuse(problem: string): Promise<never> {
    const error = new Error(`dasi: ${problem}`);
    const refusal = Promise.reject(error);
    // Only a statement that comes after a commit is lost without the call failing over it.
    if (!this.isClosed || this.veto) refusal.catch(ignore);
    this.veto ??= { error };
    return refusal;
  }

  /** If the callback never hears of the failure, the transaction fails in its place. */
  private noteFailure(answer: Answer<unknown>, error: unknown): void {
    answer.silence();
    if (this.isClosed) this.veto ??= { error };
    else if (!answer.isAwaited) this.unheard.push({ answer, error });
  }

  private async inTurn<T>(send: () => Promise<T>, onFailure: (error: unknown) => void): Promise<T> {
    const previous = this.last;
    let done = ignore;
    this.last = new Promise((resolve) => {
      done = resolve;
    });
    try {
      if (this.pending++) await previous;
      // Awaited either way, so that `onFailure` never runs before `submit` has returned.
      return await (this.veto ? Promise.reject(this.veto.error) : send());
    } catch (error) {
      onFailure(error);
      throw error;
    } finally {
      this.pending--;
      done();
    }
  }
}
