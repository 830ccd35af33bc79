import { onAbort } from '../retry/abort.ts';

/** What each response's body keeps alive. One `createFetch` around another makes it several. */
const heldByBody = new WeakMap<object, Relay[]>();
let collected: FinalizationRegistry<WeakRef<() => void>> | undefined;

interface Relay {
  abort(reason: unknown): void;
  /** Held because Node stops aborting a request's signal once the request has been collected. */
  readonly request: Request | undefined;
}

/** Passes the abort of any of `signals` on to `relay`, for as long as anyone can read `body`. */
export function relayAborts(signals: AbortSignal[], body: object, relay: Relay): void {
  heldByBody.set(body, [...(heldByBody.get(body) ?? []), relay]);
  for (const signal of signals) {
    if (signal.aborted) relay.abort(signal.reason);
    else relayWeakly(signal, relay);
  }
}

/**
 * A signal can lead back to the response, through a listener or its reason's stack. So neither the
 * registry nor another, longer-lived signal may hold it, or the response would never be collected.
 */
function relayWeakly(signal: AbortSignal, relay: Relay): void {
  const target = new WeakRef(relay);
  const unsubscribe = onAbort(signal, () => {
    // Naming `unsubscribe` here is also what keeps it alive for as long as the signal is.
    unsubscribe();
    target.deref()?.abort(signal.reason);
  });
  collected ??= new FinalizationRegistry(callIfAlive);
  collected.register(relay, new WeakRef(unsubscribe));
}

function callIfAlive(unsubscribe: WeakRef<() => void>): void {
  unsubscribe.deref()?.();
}
