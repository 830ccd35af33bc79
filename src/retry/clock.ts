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

/** The most that a timeout is put off after a stall, in milliseconds. */
const LONGEST_GRACE = 100;

/**
 * `clock.schedule` for a time limit. After the event loop has stalled, timers run before the
 * replies that arrived meanwhile are read, so a timer that is late first lets those in.
 */
export function scheduleTimeout(clock: Clock, callback: () => void, delay: number): () => void {
  const due = clock.now() + delay;
  let cancel = clock.schedule(() => {
    const lateness = clock.now() - due;
    if (lateness >= 1) cancel = clock.schedule(callback, Math.min(lateness, LONGEST_GRACE));
    else callback();
  }, delay);
  return () => cancel();
}

/** A real timer can fire about a millisecond early. One that is more than this many early is fake. */
const EARLIEST = 5;

/** `clock`, but moved on by its own timers where a test has faked those and left the time alone. */
export function followingTimers(clock: Clock): Clock {
  let ahead = 0;
  const now = (): number => clock.now() + ahead;
  return {
    now,
    schedule(callback, delay) {
      const due = now() + delay;
      return clock.schedule(() => {
        const early = due - now();
        if (early > EARLIEST) ahead += early;
        callback();
      }, delay);
    },
  };
}
