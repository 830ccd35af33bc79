import { onAbort } from './abort.ts';
import type { Attempt } from './attempt.ts';
import type { Call } from './call.ts';
import { TimeoutError } from './errors.ts';
import { markUnsafe } from './ledger.ts';

/** Stops waiting for something. `cause` is the abort's reason or the `TimeoutError`. */
export type Interrupt = (cause: unknown) => void;

/** Cuts a call short: by the caller's signal, `attemptTimeout` or `totalTimeout`. */
export class Cutoff {
  /** When `totalTimeout` runs out, by the call's clock. */
  deadline: number = Infinity;
  cancelDeadline: (() => void) | undefined;
  readonly #call: Call;
  #cancelAttemptTimeout: (() => void) | undefined;
  #stopListening: (() => void) | undefined;
  /** For the attempt, wait or callback in progress. */
  #interrupt: Interrupt | undefined;
  #closed = false;

  constructor(call: Call) {
    const { signal, totalTimeout, shouldRetry } = call.policy;
    this.#call = call;
    // Whether an outer timeout is unsafe must be known at once, even if no signal is ever read.
    if (shouldRetry || signal?.aborted) this.listen();
    if (totalTimeout) {
      this.deadline = call.clock.now() + totalTimeout;
      this.cancelDeadline = call.clock.schedule(this.#expire.bind(this), totalTimeout);
    }
  }

  /** Starts the attempt's timer. If it can time out, gives the function that makes it do so. */
  limit<T>(attempt: Attempt): ((outcome: Promise<T>) => Promise<T>) | undefined {
    const { attemptTimeout, totalTimeout } = this.#call.policy;
    if (!attemptTimeout && !totalTimeout) return undefined;
    let abandon: Interrupt;
    const timeOut: Interrupt = (cause) => {
      // Inner calls hear first, so that they can say 'unsafe' before this one is judged.
      attempt.abort(cause);
      if (!attempt.mustSettle) abandon(cause);
    };
    this.#interrupt = timeOut;
    if (attemptTimeout) {
      this.#cancelAttemptTimeout = this.#call.clock.schedule(
        () => timeOut(new TimeoutError(`The attempt timed out after ${attemptTimeout} ms`)),
        attemptTimeout,
      );
    }
    return (outcome) =>
      new Promise((resolve, reject) => {
        abandon = reject;
        // Async stack traces follow this chain only if `resolve` is passed as it is.
        outcome.then(resolve, reject);
      });
  }

  /** The attempt is over: from here on nothing times it out. */
  settle(): void {
    this.#cancelAttemptTimeout?.();
    this.#interrupt = undefined;
  }

  /** Makes a wait or a callback the thing to interrupt. */
  watch(interrupt: Interrupt): void {
    this.#interrupt = interrupt;
    this.listen();
  }

  /** Watches the caller's signal. Put off until it matters, because listening is slow. */
  listen(): void {
    const { signal } = this.#call.policy;
    if (!signal || this.#closed) return;
    if (signal.aborted) this.#abort();
    else this.#stopListening ??= onAbort(signal, this.#abort.bind(this));
  }

  close(): void {
    this.#closed = true;
    this.cancelDeadline?.();
    this.#stopListening?.();
  }

  #abort(): void {
    const call = this.#call;
    const cause: unknown = call.policy.signal?.reason;
    if (call.running) {
      if (cause instanceof TimeoutError) void askIfUnsafe(call, cause, cause);
      call.running.abort(cause);
    } else {
      if (call.reason === 'unsafe') markUnsafe(cause);
      call.reason = 'aborted';
      this.#interrupt?.(cause);
    }
  }

  #expire(): void {
    const call = this.#call;
    const timeout = new TimeoutError('The call ran out of totalTimeout', { cause: call.error });
    if (call.running) void askIfUnsafe(call, timeout, timeout);
    call.stop('timeout', call.attempts ? call.error : timeout);
    this.#interrupt?.(timeout);
  }
}

/**
 * A call that is cut short by `cause` may still be retried by an outer one. There is no time to wait
 * for `shouldRetry`, but if it calls `error` 'unsafe' straight away, no one repeats the work.
 */
export async function askIfUnsafe(call: Call, error: unknown, cause: unknown): Promise<void> {
  try {
    const verdict = await call.policy.shouldRetry?.(error, { attempt: call.attempts });
    if (verdict === 'unsafe') markUnsafe(cause);
  } catch {
    // The call already has its error.
  }
}
