import { onAbort } from '../retry/abort.ts';
import type { Clock } from '../retry/clock.ts';
import { withoutScope } from '../retry/scope.ts';
import { succeedsWithin } from '../retry/within.ts';

/** A connection borrowed from a pool. Only the first call to any method counts. */
export interface Loan<Client> {
  readonly client: Client;
  /** Returns it for reuse. */
  giveBack(): void;
  /** Closes it, which makes the server roll back its transaction and drop its locks. */
  destroy(): void;
  /**
   * Stops the statement that it is running, and then closes it. A server does not notice a closed
   * connection while a statement waits for a lock, so each retry would leave one more behind.
   */
  cancel(clock: Clock): void;
}

/** How long a connection keeps its place in the pool while the server is asked to stop it. */
const CANCEL_LIMIT = 1000;

export function createLoan<Client>(
  client: Client,
  giveBack: () => void,
  destroy: () => void,
  stopStatement: () => Promise<unknown>,
): Loan<Client> {
  let isOut = true;
  const once =
    <A extends unknown[]>(end: (...args: A) => void) =>
    (...args: A): void => {
      if (!isOut) return;
      isOut = false;
      end(...args);
    };
  return {
    client,
    giveBack: once(giveBack),
    destroy: once(destroy),
    cancel: once((clock) => {
      succeedsWithin(withoutScope(stopStatement), CANCEL_LIMIT, clock).then(destroy);
    }),
  };
}

/** Told, perhaps more than once, if a connection fails before its loan ends. */
export type OnLost = (error: Error) => void;

/** A driver's pool, as a `Lender` needs it. */
export interface Source<Client> {
  /** The most connections that it opens. */
  readonly size: number;
  /** Takes a callback, since with a promise an 'error' event could come before its listener. */
  request(done: (error: unknown, client?: Client) => void): void;
  lend(client: Client, onLost: OnLost): Loan<Client>;
  /** A caller has stopped waiting. */
  onAbandoned?(): void;
}

interface Borrower<Client> {
  hasLeft: boolean;
  settle(error: unknown, client?: Client): void;
}

/**
 * Lends a pool's connections to callers that may stop waiting. No pool lets a request leave its
 * queue, so once many have been abandoned, new callers take those over and make no more.
 */
export class Lender<Client> {
  private readonly source: Source<Client>;
  /** Requests that are still with the pool, whose callers have gone. */
  private abandoned = 0;
  /** Callers that wait for one of those, oldest first. */
  private readonly riders = new Set<Borrower<Client>>();

  constructor(source: Source<Client>) {
    this.source = source;
  }

  /** Waits for a loan, or rejects with the reason if `signal` aborts first. */
  borrow(signal: AbortSignal | undefined, onLost: OnLost): Promise<Loan<Client>> {
    const { source, riders } = this;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const stopListening =
        signal &&
        onAbort(signal, () => {
          stopListening?.();
          reject(signal.reason);
          borrower.hasLeft = true;
          if (!riders.delete(borrower)) this.abandoned++;
          source.onAbandoned?.();
        });
      const borrower: Borrower<Client> = {
        hasLeft: false,
        settle(error, client) {
          stopListening?.();
          if (client) resolve(source.lend(client, onLost));
          else reject(error);
        },
      };
      // As many as the pool's size may be connections that hang, which are no use to wait for.
      if (this.abandoned - riders.size >= source.size) riders.add(borrower);
      else this.request(borrower);
    });
  }

  private request(borrower: Borrower<Client>): void {
    const done = (error: unknown, client?: Client): void => {
      if (borrower.hasLeft) this.passOn(client);
      else borrower.settle(error, client);
    };
    // A new connection outlives the call, so it is made in no scope.
    withoutScope(() => this.source.request(done));
  }

  /** Takes the answer to an abandoned request. Its failure is old news, so nobody is told of it. */
  private passOn(client: Client | undefined): void {
    this.abandoned--;
    const [rider] = this.riders;
    if (rider) {
      this.riders.delete(rider);
      if (client) rider.settle(undefined, client);
      else this.request(rider);
    } else if (client) {
      this.source.lend(client, () => {}).giveBack();
    }
  }
}
