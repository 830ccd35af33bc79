/** A source of time. `dasi/testing` has a virtual one. */
export interface Clock {
  /** Milliseconds since any fixed moment. Never goes back. */
  now(): number;
  /** Calls `callback` once, after `delay` milliseconds, unless the returned function runs first. */
  schedule(callback: () => void, delay: number): () => void;
}

/** `setTimeout` fires at once when given more than this. */
const LONGEST_TIMER = 2 ** 31 - 1;

/** Looks the globals up on each use, so that fake timers apply. */
export const systemClock: Clock = {
  now: () => performance.now(),
  schedule(callback, delay) {
    if (delay > LONGEST_TIMER) {
      let cancel = systemClock.schedule(() => {
        cancel = systemClock.schedule(callback, delay - LONGEST_TIMER);
      }, LONGEST_TIMER);
      return () => cancel();
    }
    const timer = setTimeout(callback, delay);
    return () => clearTimeout(timer);
  },
};

/** Whether `promise` is fulfilled within `limit` milliseconds. Never rejects. */
export function succeedsWithin(
  promise: PromiseLike<unknown>,
  limit: number,
  clock: Clock,
): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = clock.schedule(() => resolve(false), limit);
    const finish = (succeeded: boolean) => (): void => {
      cancel();
      resolve(succeeded);
    };
    promise.then(finish(true), finish(false));
  });
}
