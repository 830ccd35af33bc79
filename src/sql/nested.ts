// A call inside a transaction's callback needs a second connection. If such callbacks hold every
// one, none comes free, and neither pg nor mysql2 limits the wait.
import { linkSignals } from '../retry/abort.ts';
import type { Clock } from '../retry/clock.ts';
import { openScopes, type Scope } from '../retry/scope.ts';

const LONGEST_WAIT = 30_000;

/** The attempts that are transactions, and the database of each. */
const transactions = new WeakMap<Scope, object>();

export function noteTransaction(attempt: Scope, database: object): void {
  transactions.set(attempt, database);
}

export function isInsideTransaction({ parent }: Scope, database: object): boolean {
  return !!parent && openScopes(parent).some((scope) => transactions.get(scope) === database);
}

/** `borrow`, with a limit on its wait. The error is not one to retry, so the transaction ends too. */
export async function borrowNested<T>(
  borrow: (signal: AbortSignal) => Promise<T>,
  signal: AbortSignal | undefined,
  clock: Clock,
): Promise<T> {
  const stop = new AbortController();
  const unlink = linkSignals([signal], (reason) => stop.abort(reason));
  const problem = `dasi: a call inside a transaction got no second connection in ${LONGEST_WAIT} ms; use the transaction's client`;
  const cancel = clock.schedule(() => stop.abort(new Error(problem)), LONGEST_WAIT);
  try {
    return await borrow(stop.signal);
  } finally {
    cancel();
    unlink();
  }
}
