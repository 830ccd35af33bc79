import { onAbort } from '../retry/abort.ts';
import type { Clock } from '../retry/clock.ts';
import { TimeoutError } from '../retry/errors.ts';

/** What can end a wait. */
export interface Watch {
  readonly clock: Clock;
  readonly signal?: AbortSignal | undefined;
}

/** The outcome of `promise`, unless `limit` milliseconds pass or the signal aborts first. */
export function within<T>(
  promise: Promise<T>,
  limit: number,
  { clock, signal }: Watch,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const ending =
      <V>(settle: (outcome: V) => void) =>
      (outcome: V): void => {
        cancel();
        stopListening?.();
        settle(outcome);
      };
    const fail = ending(reject);
    const cancel = clock.schedule(
      () => fail(new TimeoutError(`The lock's store gave no answer in ${Math.round(limit)} ms`)),
      Math.max(limit, 0),
    );
    const stopListening = signal && onAbort(signal, () => fail(signal.reason));
    promise.then(ending(resolve), fail);
    if (signal?.aborted) fail(signal.reason);
  });
}
