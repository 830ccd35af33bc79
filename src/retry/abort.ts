const listenersOf = new WeakMap<EventTarget, Set<() => void>>();

function dispatch(this: AbortSignal): void {
  for (const listener of listenersOf.get(this) ?? []) listener();
}

/**
 * Calls `listener` when `signal` aborts, unless the returned function runs first.
 *
 * All callers share one real listener, because adding to an `EventTarget` takes time in proportion
 * to the listeners that it has, and Node warns past ten. `AbortSignal.any` is no way round that: on
 * Node 20 it leaves a trace of every use on a long-lived signal.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersOf.get(signal) ?? new Set();
  if (!listeners.size) {
    listenersOf.set(signal, listeners);
    signal.addEventListener('abort', dispatch);
  }
  listeners.add(listener);
  return () => {
    listeners.delete(listener);
    if (!listeners.size) signal.removeEventListener('abort', dispatch);
  };
}

/** Calls `abort` when any of `signals` aborts, or now if one has, until the result is called. */
export function linkSignals(
  signals: readonly (AbortSignal | undefined)[],
  abort: (reason: unknown) => void,
): () => void {
  const unlinks = signals.map((signal) => {
    if (signal?.aborted) abort(signal.reason);
    return signal && onAbort(signal, () => abort(signal.reason));
  });
  return () => {
    for (const unlink of unlinks) unlink?.();
  };
}
