import type { Reading } from '../providers/classifier.ts';
import { findInWrapped, type Trouble } from '../providers/sql.ts';
import { onAbort } from '../retry/abort.ts';
import type { Attempt } from '../retry/attempt.ts';
import { RolledBackError } from './errors.ts';
import type { Loan } from './loan.ts';
import { borrowNested, isInsideTransaction } from './nested.ts';
import type { SqlPolicy } from './options.ts';

/** Knows one database's errors. */
export interface ErrorReader {
  troubleOf(error: unknown): Trouble | undefined;
  read(error: unknown): Reading | undefined;
}

/** What a session needs of a database's driver. */
export interface Driver<Client> extends ErrorReader {
  borrow(signal: AbortSignal | undefined, onLost: (error: Error) => void): Promise<Loan<Client>>;
}

/** The call that a session is an attempt of. */
export interface SqlWork {
  readonly policy: SqlPolicy;
  /**
   * Errors that cost the attempt its connection. They are known by where they came from, because an
   * ECONNRESET from some other service that the callback calls looks just the same.
   */
  readonly connectionFailures: Set<unknown>;
  /** True while some of the work may have been committed. Never, if it is idempotent. */
  mayHaveApplied: boolean;
  noteStatement(sql: string): void;
}

/** One attempt's hold on a connection. Nothing here is left waiting once the attempt is aborted. */
export class Session<Client> {
  readonly call: SqlWork;
  readonly attempt: Attempt;
  /** How long an abort leaves the connection open, for an answer that is worth waiting for. */
  grace = 0;
  private readonly driver: Driver<Client>;
  /** The attempt's signal, if anything can abort it. */
  private readonly signal: AbortSignal | undefined;
  /** Statements and streams that the server may be running. */
  private running = 0;
  private loan: Loan<Client> | undefined;
  /** Why the connection is gone. */
  private end: { reason: unknown } | undefined;
  private rejectPending: ((reason: unknown) => void) | undefined;
  private abandonCallback: ((reason: unknown) => void) | undefined;
  private stopWatching: (() => void) | undefined;

  constructor(driver: Driver<Client>, call: SqlWork, attempt: Attempt) {
    this.driver = driver;
    this.call = call;
    this.attempt = attempt;
    this.signal = attempt.signalIfAbortable;
  }

  get client(): Client {
    return (this.loan as Loan<Client>).client;
  }

  async open(): Promise<void> {
    const { signal, driver } = this;
    this.stopWatching = signal && onAbort(signal, () => this.abort(signal.reason));
    const { clock, attemptTimeout, totalTimeout } = this.call.policy;
    const borrow = (stop: AbortSignal | undefined): Promise<Loan<Client>> =>
      driver.borrow(stop, (error) => this.lose(error));
    const needsLimit =
      !(attemptTimeout ?? totalTimeout) && isInsideTransaction(this.attempt, driver);
    try {
      this.loan = await (needsLimit ? borrowNested(borrow, signal, clock) : borrow(signal));
    } catch (error) {
      if (driver.troubleOf(error)) this.lose(error);
      throw error;
    }
    if (this.end) this.loan.destroy();
    this.throwIfEnded();
  }

  throwIfEnded(): void {
    if (this.end) throw this.end.reason;
  }

  /** Talks to the server. One exchange may be under way at a time. */
  async exchange<T>(send: (client: Client) => T | PromiseLike<T>): Promise<T> {
    this.throwIfEnded();
    this.running++;
    try {
      return await new Promise<T>((resolve, reject) => {
        this.rejectPending = reject;
        Promise.resolve(send(this.client)).then(resolve, reject);
      });
    } catch (error) {
      if (isDriverTimeout(error)) this.cancel(error);
      else if (this.spoilsConnection(error)) this.lose(error);
      throw error;
    } finally {
      this.running--;
    }
  }

  /** The outcome of the caller's callback, unless the attempt is aborted or a stream breaks first. */
  waitFor<T>(callback: T | PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const running = Promise.resolve(callback);
      this.abandonCallback = (reason) => {
        this.abandonCallback = undefined;
        // It may run on, but must not begin a write of any kind beside the rerun.
        this.attempt.keepOpenUntil(running);
        this.attempt.cancel(reason);
        reject(reason);
      };
      running.then(resolve, reject);
      if (this.signal?.aborted) this.abandonCallback(this.signal.reason);
    });
  }

  /** Follows a cursor or a stream, which talks to the server by itself. Never rejects. */
  async follow(stream: Promise<void>): Promise<void> {
    this.running++;
    try {
      await stream;
    } catch (error) {
      if (this.spoilsConnection(error)) this.lose(error);
      // Without its connection a stream may never end, and nor would the callback that reads it.
      if (this.end) this.abandonCallback?.(this.end.reason);
    }
    this.running--;
  }

  /** Whether `error` is the server's word that it did not apply what it was sent. */
  isRefusal(error: unknown): boolean {
    // A caller can abort with any reason, even another statement's error.
    if (this.signal?.aborted && error === this.signal.reason) return false;
    return error instanceof RolledBackError || isRefusal(this.driver, error);
  }

  /** Destroys the connection, over an error that a new one may cure. */
  lose(error: unknown): void {
    this.call.connectionFailures.add(error);
    this.destroy(error);
  }

  /** Destroys the connection. The pending exchange and all later ones reject with `reason`. */
  destroy(reason: unknown): void {
    this.end ??= { reason };
    this.loan?.destroy();
    this.rejectPending?.(reason);
  }

  close(): void {
    this.stopWatching?.();
    this.loan?.giveBack();
  }

  private abort(reason: unknown): void {
    this.stopWatching?.();
    // A callback that outlives its attempt has lost its connection, so it can be left to run.
    this.abandonCallback?.(reason);
    if (!this.grace) this.cancel(reason);
    else this.stopWatching = this.call.policy.clock.schedule(() => this.cancel(reason), this.grace);
  }

  /** `lose`, after asking the server to stop whatever it is running. */
  private cancel(reason: unknown): void {
    if (this.running) this.loan?.cancel(this.call.policy.clock);
    this.lose(reason);
  }

  private spoilsConnection(error: unknown): boolean {
    if (isFatal(error)) return true;
    const trouble = this.driver.troubleOf(error);
    // In a read-only transaction a refused write is the caller's mistake, not a failover.
    if (trouble === 'read-only') return !this.call.policy.readOnly;
    return !!trouble && trouble !== 'conflict';
  }
}

/** Whether `error` says that the server did not apply the statement that raised it. */
export function isRefusal(reader: ErrorReader, error: unknown): boolean {
  const outcome = reader.read(error)?.outcome;
  return outcome === 'not-applied' || (outcome === 'permanent' && !findInWrapped(error, isFatal));
}

/** Whether pg or mysql2 has stopped waiting for a statement, which neither of them cancels. */
function isDriverTimeout(error: unknown): boolean {
  const { code, message } = Object(error);
  return code === 'PROTOCOL_SEQUENCE_TIMEOUT' || message === 'Query read timeout';
}

/** Whether the server is hanging up, in mysql2's words or in pg's. */
function isFatal(error: unknown): boolean {
  const { fatal, severity } = Object(error);
  return fatal === true || severity === 'FATAL' || severity === 'PANIC';
}
