import { matches } from '../../classify/foreign.ts';
import { onAbort } from '../../retry/abort.ts';
import type { Attempt } from '../../retry/attempt.ts';
import type { Clock } from '../../retry/clock.ts';
import { runIn } from '../../retry/scope.ts';
import { CLEANUP_LIMIT } from '../cleanup.ts';
import { RolledBackError } from '../errors.ts';
import { GRACE } from '../inquiry.ts';
import type { TransactionCallback } from '../transaction.ts';
import { Observer } from './observer.ts';
import {
  cameFromCommit,
  channelOf,
  checkedOnUse,
  hadExpired,
  hasNoHooks,
  isPostgresJs,
} from './quirks.ts';
import { Receipt } from './receipt.ts';

/** Runs `work` in one of the ORM's transactions. */
export type Begin<Tx> = (work: (tx: Tx) => Promise<unknown>) => unknown;

/** The ORM's transactions whose attempts ended before the ORM had a connection for them. */
export interface Backlog {
  size: number;
}

const MISUSE =
  'dasi: the function given to wrapTransaction must run work once, and return the promise of the transaction';

/** One of the ORM's transactions, seen from around it and from inside its callback. */
export class OrmRun<Tx, T> {
  /** From `'committing'` on, COMMIT can have been sent. */
  phase: 'beginning' | 'running' | 'rolling back' | 'committing' = 'beginning';
  /** What the callback threw, while `'rolling back'`. */
  thrown: unknown;
  /** Set if the ORM said that all went well, though the callback had not ended. */
  private endedEarly = false;
  private observer: Observer | undefined;
  /** Stands in for the observer, with an ORM that hides its connection and has no hooks. */
  private receipt: Receipt | undefined;
  private readonly attempt: Attempt;
  private readonly clock: Clock;
  private readonly backlog: Backlog;
  private value!: T;
  /** Why the attempt is over, if it has failed. */
  private end: { reason: unknown } | undefined;
  private reject!: (reason: unknown) => void;
  private cancelTimer: (() => void) | undefined;
  private running: Promise<T> | undefined;
  private isInBacklog = false;
  private ormError: unknown;

  constructor(attempt: Attempt, clock: Clock, backlog: Backlog) {
    this.attempt = attempt;
    this.clock = clock;
    this.backlog = backlog;
  }

  /** Gives the callback's value once the ORM has committed. Rejects with whatever ended the attempt. */
  start(begin: Begin<Tx>, callback: TransactionCallback<Tx, T>): Promise<T> {
    const signal = this.attempt.signalIfAbortable;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const stopWatching = signal && onAbort(signal, () => this.abort(signal.reason));
      const cleanUp = (): void => {
        stopWatching?.();
        this.cancelTimer?.();
      };
      this.reject = (reason) => {
        cleanUp();
        reject(reason);
      };
      const onResolved = (): void => {
        this.leaveBacklog();
        if (this.phase === 'committing') {
          cleanUp();
          resolve(this.value);
        } else {
          this.endedEarly = this.phase === 'running';
          this.fail(this.phase === 'rolling back' ? this.thrown : new TypeError(MISUSE));
        }
      };
      const onRejected = (error: unknown): void => {
        this.leaveBacklog();
        this.ormError = error;
        this.fail(error);
      };
      try {
        Promise.resolve(begin((tx) => this.work(tx, callback))).then(onResolved, onRejected);
      } catch (error) {
        onRejected(error);
      }
    });
  }

  /** Whether some of the callback's work may have been committed before it ended. */
  get hasEscaped(): boolean {
    return this.endedEarly || !!this.observer?.hasEscaped;
  }

  /**
   * Whether this transaction's own commit raised `error`. Code that follows a commit can run a
   * transaction that fails in just the same words, and a rerun would then apply the work twice.
   */
  commitRaised(error: unknown): boolean {
    if (this.observer) return this.observer.commitRaised(error);
    return this.receipt?.wasPassedOn === false && (cameFromCommit(error) || hadExpired(error));
  }

  /**
   * Never settles before the callback does, even once the attempt is over: the ORM would give the
   * connection back, and the callback's later statements would then commit by themselves.
   */
  private async work(tx: Tx, callback: TransactionCallback<Tx, T>): Promise<Receipt | undefined> {
    const { attempt } = this;
    this.leaveBacklog();
    this.throwIfEnded();
    if (this.phase !== 'beginning') throw new TypeError(MISUSE);
    this.phase = 'running';
    const mayOutlive = isPostgresJs(tx);
    const lent = mayOutlive ? checkedOnUse(tx, () => this.throwIfEnded()) : tx;
    try {
      const channel = await channelOf(tx);
      this.throwIfEnded();
      this.observer = channel && new Observer(channel);
      // A pool may have called this in another caller's scope.
      this.running = runIn(attempt, (context) => callback(lent, context), attempt.context);
      if (this.end) attempt.keepOpenUntil(this.running);
      this.value = await this.running;
      this.throwIfEnded();
      if (this.observer?.undoneBy) throw new RolledBackError(this.observer.undoneBy);
    } catch (error) {
      if (!this.end) {
        this.phase = 'rolling back';
        this.thrown = error;
        this.failIn(CLEANUP_LIMIT, error);
      }
      if (mayOutlive) await this.hangIfDisconnected();
      throw error;
    } finally {
      if (this.observer) this.observer.isInCallback = false;
    }
    this.phase = 'committing';
    attempt.write?.set('unknown');
    if (!this.observer && hasNoHooks(tx)) this.receipt = new Receipt();
    return this.receipt;
  }

  /** postgres.js 3 would send its ROLLBACK over the next connection, and undo the rerun. */
  private async hangIfDisconnected(): Promise<void> {
    await new Promise(setImmediate);
    if (matches(/^CONNECTION_/, Object(this.ormError).code)) await new Promise(() => {});
  }

  private throwIfEnded(): void {
    if (this.end) throw this.end.reason;
  }

  private abort(reason: unknown): void {
    // The answer to a COMMIT is worth waiting for.
    if (this.phase === 'committing') this.failIn(GRACE, reason);
    else this.fail(reason);
    if (this.phase !== 'beginning') return;
    this.isInBacklog = true;
    this.backlog.size++;
  }

  private failIn(delay: number, reason: unknown): void {
    this.cancelTimer = this.clock.schedule(() => this.fail(reason), delay);
  }

  private fail(reason: unknown): void {
    if (this.end) return;
    this.end = { reason };
    if (this.phase === 'running' && this.running) {
      // It may run on, but must not begin a write of any kind beside the rerun.
      this.attempt.keepOpenUntil(this.running);
      this.attempt.cancel(reason);
    }
    this.reject(reason);
  }

  private leaveBacklog(): void {
    if (this.isInBacklog) this.backlog.size--;
    this.isInBacklog = false;
  }
}
