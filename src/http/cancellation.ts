import { onAbort } from '../retry/abort.ts';
import { markUnsafe } from '../retry/ledger.ts';

/** What each response's body keeps alive. One `createFetch` around another makes it several. */
const heldByBody = new WeakMap<object, Cancellation[]>();
let collected: FinalizationRegistry<WeakRef<() => void>> | undefined;

/** Carries the caller's aborts to a request and, after the call has ended, to its download. */
export class Cancellation {
  /** Aborts when any of the caller's signals does. */
  readonly signal: AbortSignal | undefined;
  /** Whether a write may have been applied, so that no call around this one may run it again. */
  inDoubt = false;
  /** Held because Node stops aborting a request's signal once the request has been collected. */
  readonly request: Request | undefined;
  readonly #signals: AbortSignal[];
  readonly #joined: AbortController | undefined;
  readonly #unsubscribes: (() => void)[];
  #latestAttempt: AbortController | undefined;

  constructor(signals: AbortSignal[], request: Request | undefined) {
    // `AbortSignal.any` would leave a trace of every request on a long-lived signal in Node 20.
    if (signals.length > 1) this.#joined = new AbortController();
    this.signal = this.#joined?.signal ?? signals[0];
    this.request = request;
    this.#signals = signals;
    this.#unsubscribes = signals.map((signal) => {
      if (signal.aborted) this.relay(signal);
      return onAbort(signal, () => this.relay(signal));
    });
  }

  /** Passes aborts on to an attempt. Unless `isRepeatable`, its own timeouts end the call too. */
  attach(attempt: AbortController, isRepeatable: boolean): void {
    this.#latestAttempt = attempt;
    const { signal } = attempt;
    if (!isRepeatable) signal.addEventListener('abort', () => this.#markIfInDoubt(signal));
  }

  /** Passes on the abort of one of the caller's signals. */
  relay(signal: AbortSignal): void {
    this.#markIfInDoubt(signal);
    this.#joined?.abort(signal.reason);
    this.#latestAttempt?.abort(signal.reason);
  }

  /** Stops listening: at once, or when nobody can read `response` any more. */
  release(response?: Response): void {
    const body = this.signal && response?.body;
    if (body) {
      heldByBody.set(body, [...(heldByBody.get(body) ?? []), this]);
      for (const signal of this.#signals) relayWeakly(signal, this);
    }
    for (const unsubscribe of this.#unsubscribes) unsubscribe();
  }

  /** Aborts travel synchronously, so the call that timed out sees the mark before it decides. */
  #markIfInDoubt(signal: AbortSignal): void {
    if (this.inDoubt) markUnsafe(signal.reason);
  }
}

/**
 * A signal can lead back to the response, through a listener or its reason's stack. So neither the
 * registry nor another, longer-lived signal may hold it, or the response would never be collected.
 */
function relayWeakly(signal: AbortSignal, cancellation: Cancellation): void {
  const target = new WeakRef(cancellation);
  const unsubscribe = onAbort(signal, () => {
    // Naming `unsubscribe` here is also what keeps it alive for as long as the signal is.
    unsubscribe();
    target.deref()?.relay(signal);
  });
  collected ??= new FinalizationRegistry(callIfAlive);
  collected.register(cancellation, new WeakRef(unsubscribe));
}

function callIfAlive(unsubscribe: WeakRef<() => void>): void {
  unsubscribe.deref()?.();
}
