import { linkSignals } from './abort.ts';
import { type Clock, scheduleTimeout } from './clock.ts';
import { TimeoutError } from './errors.ts';

/** The outcome of `promise`, unless `limit` milliseconds pass or `signal` aborts first. */
export function within<T>(
  promise: PromiseLike<T>,
  limit: number,
  clock: Clock,
  signal?: AbortSignal,
): Promise<T> {
  let cancel: () => void;
  let unlink: () => void;
  return new Promise<T>((resolve, reject) => {
    const timeOut = (): void => reject(new TimeoutError(`No answer in ${Math.round(limit)} ms`));
    cancel = scheduleTimeout(clock, timeOut, Math.max(limit, 0));
    unlink = linkSignals([signal], reject);
    promise.then(resolve, reject);
  }).finally(() => {
    cancel();
    unlink();
  });
}

/** Whether `promise` is fulfilled within `limit` milliseconds. Never rejects. */
export function succeedsWithin(...args: Parameters<typeof within>): Promise<boolean> {
  return within(...args).then(
    () => true,
    () => false,
  );
}
