/** How a wait is drawn from its target T: a named rule, or `[low, high]` as multiples of T. */
export type Jitter = 'full' | 'equal' | 'none' | 'decorrelated' | readonly [number, number];

/** How many attempts there are, and how long the waits between them. */
export interface Schedule {
  /**
   * Most attempts, the first included. May be `Infinity`.
   * @default 8, or no limit if `totalTimeout` is set
   */
  maxAttempts?: number | undefined;
  /**
   * Target T of the first wait, in milliseconds. Before retry n, T = baseDelay × factor^(n−1).
   * @default 200
   */
  baseDelay?: number | undefined;
  /**
   * What T is multiplied by after each retry; 1 gives a fixed delay.
   * @default 2
   */
  factor?: number | undefined;
  /**
   * Replaces `baseDelay` and `factor`: each T in milliseconds, as a list whose last entry repeats
   * or as a function of the retry's number (from 1).
   * @default none
   */
  backoff?: readonly number[] | ((retry: number) => number) | undefined;
  /**
   * The wait is uniform in [low × T, high × T]: `'full'` is `[0, 1]`, `'equal'` `[0.5, 1]` and
   * `'none'` `[1, 1]`. `'decorrelated'` draws between `baseDelay` and three times the last wait.
   * @default 'full'
   */
  jitter?: Jitter | undefined;
  /**
   * No computed wait is longer than this, in milliseconds. A server's hint can be.
   * @default 50 × baseDelay and at least 2 × minDelay; none with `backoff`
   */
  maxDelay?: number | undefined;
  /**
   * Raises the low end of the draw, in milliseconds.
   * @default 0
   */
  minDelay?: number | undefined;
  /**
   * Limit on the whole call, in milliseconds. A wait that cannot fit is not begun, and a running
   * attempt or callback is cut short with a `TimeoutError`.
   * @default none
   */
  totalTimeout?: number | undefined;
}

/** The most attempts that a schedule allows. */
export function attemptLimit({ maxAttempts, totalTimeout }: Schedule): number {
  return maxAttempts ?? (totalTimeout ? Infinity : 8);
}
