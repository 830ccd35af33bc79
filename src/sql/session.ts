import { onAbort } from '../retry/abort.ts';
import type { Attempt } from '../retry/attempt.ts';
import { findInCauses, isObject } from '../retry/errors.ts';
import type { SqlCall } from './call.ts';
import { RolledBackError } from './errors.ts';
import type { Loan } from './loan.ts';

/**
 * Errors that cost an attempt its connection. They are known by where they came from, because an
 * ECONNRESET from some other service that the callback calls looks just the same.
 */
const connectionFailures = new WeakSet<object>();

export function isConnectionFailure(error: unknown): boolean {
  return !!findInCauses(error, (link) => connectionFailures.has(link));
}

/** One attempt's hold on a connection. Nothing here is left waiting once the attempt is aborted. */
export class Session<Client> {
  readonly call: SqlCall<Client>;
  readonly attempt: Attempt;
  /** The attempt's signal, if anything can abort it. */
  private readonly signal: AbortSignal | undefined;
  /** How long an abort leaves the connection open, for an answer that is worth waiting for. */
  grace = 0;
  private loan: Loan<Client> | undefined;
  /** Why the connection is gone. */
  private end: { reason: unknown } | undefined;
  private rejectPending: ((reason: unknown) => void) | undefined;
  private rejectCallback: ((reason: unknown) => void) | undefined;
  private stopWatching: (() => void) | undefined;

  constructor(call: SqlCall<Client>, attempt: Attempt) {
    this.call = call;
    this.attempt = attempt;
    this.signal = attempt.signalIfAbortable;
    // Only the attempt can tell whether a timeout left its work applied.
    attempt.mustSettle = true;
  }

  get client(): Client {
    return (this.loan as Loan<Client>).client;
  }

  async open(): Promise<void> {
    const { signal, call } = this;
    this.stopWatching = signal && onAbort(signal, () => this.abort(signal.reason));
    try {
      this.loan = await call.dialect.borrow(signal, (error) => this.lose(error));
    } catch (error) {
      if (call.dialect.troubleOf(error)) this.lose(error);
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
    try {
      return await new Promise<T>((resolve, reject) => {
        this.rejectPending = reject;
        Promise.resolve(send(this.client)).then(resolve, reject);
      });
    } catch (error) {
      if (this.spoilsConnection(error)) this.lose(error);
      throw error;
    }
  }

  /** The outcome of the caller's callback, unless the attempt is aborted or a stream breaks first. */
  waitFor<T>(callback: T | PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.rejectCallback = reject;
      Promise.resolve(callback).then(resolve, reject);
      if (this.signal?.aborted) reject(this.signal.reason);
    });
  }

  /** Takes in the failure of a cursor or a stream, which talks to the server by itself. */
  streamFailed(error: unknown): void {
    if (this.spoilsConnection(error)) this.lose(error);
    // Without its connection a stream may never end, and nor would the callback that reads it.
    if (this.end) this.rejectCallback?.(this.end.reason);
  }

  /** Whether `error` is the server's word that it did not apply what it was sent. */
  isRefusal(error: unknown): boolean {
    // A caller can abort with any reason, even another statement's error.
    if (this.signal?.aborted && error === this.signal.reason) return false;
    if (error instanceof RolledBackError) return true;
    const outcome = this.call.dialect.diagnose(error)?.outcome;
    return outcome === 'not-applied' || (outcome === 'permanent' && !isFatal(error));
  }

  /** Destroys the connection, over an error that a new one may cure. */
  lose(error: unknown): void {
    if (isObject(error)) connectionFailures.add(error);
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
    this.rejectCallback?.(reason);
    if (!this.grace) this.lose(reason);
    else this.stopWatching = this.call.policy.clock.schedule(() => this.lose(reason), this.grace);
  }

  private spoilsConnection(error: unknown): boolean {
    if (isFatal(error)) return true;
    const trouble = this.call.dialect.troubleOf(error);
    // In a read-only transaction a refused write is the caller's mistake, not a failover.
    if (trouble === 'read-only') return !this.call.policy.readOnly;
    return !!trouble && trouble !== 'conflict';
  }
}

/** Whether the server is hanging up, in mysql2's words or in pg's. */
function isFatal(error: unknown): boolean {
  const { fatal, severity } = Object(error);
  return fatal === true || severity === 'FATAL' || severity === 'PANIC';
}
