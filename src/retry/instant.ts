import type { Wait } from './limiter.ts';
import { shared } from './shared.ts';

/** While `instantRetries` is on: how many callers have asked for it, and what replaces a backoff. */
export const instant: { users: number; wait: Wait<void> | undefined } = shared('instant', () => ({
  users: 0,
  wait: undefined,
}));
