import { onAbort } from '../retry/abort.ts';
import { withoutScope } from '../retry/scope.ts';

/** A connection borrowed from a pool. Only the first call to either method counts. */
export interface Loan<Client> {
  readonly client: Client;
  /** Returns it for reuse. */
  giveBack(): void;
  /** Closes it, which makes the server roll back its transaction and drop its locks. */
  destroy(): void;
}

export function createLoan<Client>(
  client: Client,
  giveBack: () => void,
  destroy: () => void,
): Loan<Client> {
  let isOut = true;
  const once = (end: () => void) => (): void => {
    if (!isOut) return;
    isOut = false;
    end();
  };
  return { client, giveBack: once(giveBack), destroy: once(destroy) };
}

/**
 * Waits for a loan until `signal` aborts. No pool lets a request leave its queue, so a connection
 * that comes too late is given straight back. A new connection outlives the call, so it is made in no scope.
 */
export function borrow<Client>(
  request: () => Promise<Loan<Client>>,
  signal: AbortSignal | undefined,
): Promise<Loan<Client>> {
  if (!signal) return withoutScope(request);
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const requested = withoutScope(request);
    const stopListening = onAbort(signal, () => reject(signal.reason));
    requested
      .then((loan) => (signal.aborted ? loan.giveBack() : resolve(loan)), reject)
      .finally(stopListening);
  });
}
