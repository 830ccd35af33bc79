import type { Clock } from '../retry/clock.ts';
import { check, DURATION, LIMIT } from '../retry/rules.ts';
import { TimerHeap } from './timer-heap.ts';

/** A clock that moves only when told to. Pass it as the `clock` option. */
export interface VirtualClock extends Clock {
  /** The number of timers that are set. */
  readonly pending: number;
  /** Resolves after `duration` virtual milliseconds. */
  sleep(duration: number): Promise<void>;
  /** Moves `duration` milliseconds on, firing each timer at its time. */
  advance(duration: number): Promise<void>;
  /**
   * Jumps from timer to timer until `promise` settles, and gives its outcome. It does not wait for
   * real I/O before a jump, so a virtual timeout beats a real request.
   */
  run<T>(promise: PromiseLike<T>): Promise<T>;
}

/**
 * Makes a clock that starts at 0 and on which an hour of backoff passes in a moment.
 *
 * @example
 * const clock = createVirtualClock();
 * await clock.run(retry(flaky, { clock, baseDelay: 60_000 }));
 */
export function createVirtualClock(): VirtualClock {
  const timers = new TimerHeap();
  let now = 0;
  let order = 0;
  /** Runs that found no timer to fire, and are waiting on something real. */
  const idle = new Set<() => void>();

  function schedule(callback: () => void, delay: number): () => void {
    check('delay', delay, LIMIT);
    const timer = { due: now + delay, order: order++, callback, index: -1 };
    timers.add(timer);
    if (idle.size) wake();
    return () => timers.remove(timer);
  }

  function wake(): void {
    for (const resume of idle) resume();
    idle.clear();
  }

  function fireNext(limit: number): boolean {
    const timer = timers.earliest;
    if (!timer || timer.due > limit) return false;
    timers.remove(timer);
    now = timer.due;
    timer.callback();
    return true;
  }

  return {
    now: () => now,
    schedule,
    get pending() {
      return timers.size;
    },
    sleep: (duration) => new Promise((resolve) => schedule(resolve, duration)),
    async advance(duration) {
      check('duration', duration, DURATION);
      const end = now + duration;
      await repeatAsTasks(() => fireNext(end));
      now = Math.max(now, end);
    },
    async run(promise) {
      let settled = false;
      const finish = (): void => {
        settled = true;
        wake();
      };
      promise.then(finish, finish);
      while (!settled) {
        await repeatAsTasks(() => !settled && fireNext(Number.MAX_VALUE));
        if (!settled) await new Promise<void>((resume) => idle.add(resume));
      }
      return promise;
    },
  };
}

/**
 * Calls `step` until it returns false, each time in a task of its own, so that every promise chain
 * has run out in between. A message is the quickest task that fake timers leave alone.
 */
function repeatAsTasks(step: () => boolean): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise<void>((resolve, reject) => {
    port1.onmessage = () => {
      try {
        if (step()) port2.postMessage(0);
        else resolve();
      } catch (error) {
        reject(error);
      }
    };
    port2.postMessage(0);
  }).finally(() => port1.close());
}
