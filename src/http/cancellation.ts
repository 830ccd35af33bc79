import { onAbort } from '../retry/abort.ts';
import { markUnsafe } from '../retry/ledger.ts';

let unreachableBodies: FinalizationRegistry<Cancellation> | undefined;

/**
 * Carries the caller's aborts to a request and, after the call has ended, to its download.
 *
 * A long-lived signal holds this object until the response's body has been collected, so nothing
 * in here may lead back to the response.
 */
export class Cancellation {
  /** Aborts when any of the caller's signals does. */
  readonly signal: AbortSignal | undefined;
  /** Whether a write may have been applied, so that no call around this one may run it again. */
  inDoubt = false;
  /** Held because Node stops aborting a request's signal once the request has been collected. */
  readonly request: Request | undefined;
  readonly #unsubscribes: (() => void)[];
  #latestAttempt: AbortController | undefined;

  constructor(signals: AbortSignal[], request: Request | undefined) {
    // `AbortSignal.any` would leave a trace of every request on a long-lived signal in Node 20.
    const joined = signals.length > 1 ? new AbortController() : undefined;
    this.signal = joined?.signal ?? signals[0];
    this.request = request;
    this.#unsubscribes = signals.map((signal) => {
      if (signal.aborted) joined?.abort(signal.reason);
      return onAbort(signal, () => {
        this.#markIfInDoubt(signal);
        joined?.abort(signal.reason);
        this.#latestAttempt?.abort(signal.reason);
      });
    });
  }

  /** Passes aborts on to an attempt. Unless `isRepeatable`, its own timeouts end the call too. */
  attach(attempt: AbortController, isRepeatable: boolean): void {
    this.#latestAttempt = attempt;
    const { signal } = attempt;
    if (!isRepeatable) signal.addEventListener('abort', () => this.#markIfInDoubt(signal));
  }

  /** Stops listening: at once, or when nobody can read `response` any more. */
  release(response?: Response): void {
    if (this.signal && response?.body) {
      unreachableBodies ??= new FinalizationRegistry(releaseNow);
      unreachableBodies.register(response.body, this);
    } else {
      for (const unsubscribe of this.#unsubscribes) unsubscribe();
    }
  }

  /** Aborts travel synchronously, so the call that timed out sees the mark before it decides. */
  #markIfInDoubt(signal: AbortSignal): void {
    if (this.inDoubt) markUnsafe(signal.reason);
  }
}

function releaseNow(cancellation: Cancellation): void {
  cancellation.release();
}
