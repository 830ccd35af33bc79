import { shared } from './shared.ts';

const state = shared('order', (): { count: number; turn: Promise<void> | undefined } => ({
  count: 0,
  turn: undefined,
}));

/** Called from a microtask, either runs only once no microtask is left. */
const defer: (callback: () => void) => unknown =
  (globalThis as { process?: { nextTick?: typeof defer } }).process?.nextTick ?? setTimeout;

/** A number higher than all before it: orders events without the cost of reading a clock. */
export function nextInSequence(): number {
  return ++state.count;
}

/**
 * Stands for this turn of the event loop, and resolves when it ends. Two events with the same turn
 * had no timer and no I/O between them.
 */
export function currentTurn(): Promise<void> {
  state.turn ??= endOfTurn();
  return state.turn;
}

async function endOfTurn(): Promise<void> {
  await undefined;
  await new Promise<void>((resolve) => defer(resolve));
  state.turn = undefined;
}
