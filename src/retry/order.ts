import { shared } from './shared.ts';

const state = shared('order', () => ({
  count: 0,
  /** The count when this turn of the event loop began. */
  turnBegan: 0,
  turnEnd: undefined as Promise<void> | undefined,
}));

/** Called from a microtask, either runs only once no microtask is left. */
const defer: (callback: () => void) => unknown =
  (globalThis as { process?: { nextTick?: typeof defer } }).process?.nextTick ?? setTimeout;

/** A number higher than all before it: orders events without the cost of reading a clock. */
export function nextInSequence(): number {
  if (state.turnEnd === undefined) void endOfTurn();
  return ++state.count;
}

/** Whether no timer and no I/O has come since `sequence` was given out. */
export function isThisTurn(sequence: number): boolean {
  return sequence > state.turnBegan;
}

/** Resolves when this turn of the event loop ends. */
export function endOfTurn(): Promise<void> {
  state.turnEnd ??= (async () => {
    await undefined;
    await new Promise<void>((resolve) => defer(resolve));
    state.turnEnd = undefined;
    state.turnBegan = state.count;
  })();
  return state.turnEnd;
}
