import type { Clock } from '../retry/clock.ts';

/** Stands in for the handle that `setTimeout` gives in Node. */
class VirtualTimer {
  readonly cancel: () => void;

  constructor(cancel: () => void) {
    this.cancel = cancel;
  }

  ref(): this {
    return this;
  }

  unref(): this {
    return this;
  }
}

let lastTurn: Promise<unknown> | undefined;

/**
 * Runs `work` with the global timers, clocks and `Math.random` replaced, which is the only way to
 * put another library on virtual time. There is one set of globals, so such runs take turns.
 */
export function withVirtualGlobals<T>(
  clock: Clock,
  random: () => number,
  work: () => Promise<T>,
): Promise<T> {
  const turn = (lastTurn ?? Promise.resolve()).then(async () => {
    const clearRealTimeout = clearTimeout;
    const restores = [
      replace(
        globalThis,
        'setTimeout',
        (callback: (...args: unknown[]) => void, delay = 0, ...args: unknown[]) =>
          new VirtualTimer(clock.schedule(() => callback(...args), Math.max(delay, 0) || 0)),
      ),
      replace(globalThis, 'clearTimeout', (timer: VirtualTimer | number) =>
        timer instanceof VirtualTimer ? timer.cancel() : clearRealTimeout(timer),
      ),
      replace(Date, 'now', () => Math.floor(clock.now())),
      replace(performance, 'now', () => clock.now()),
      replace(Math, 'random', random),
    ];
    try {
      return await work();
    } finally {
      for (const restore of restores) restore();
    }
  });
  lastTurn = turn.then(
    () => {},
    () => {},
  );
  return turn;
}

function replace(owner: object, name: string, value: unknown): () => void {
  const original: unknown = Reflect.get(owner, name);
  Reflect.set(owner, name, value);
  return () => Reflect.set(owner, name, original);
}
