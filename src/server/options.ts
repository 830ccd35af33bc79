import type { Clock } from '../retry/clock.ts';
import { CLOCK } from '../retry/policy.ts';
import { assignOptions, type Rules, TIMEOUT } from '../retry/rules.ts';

/** Options of `requestScope` and `withRequestScope`. */
export interface RequestScopeOptions {
  /**
   * Every dasi call made for a request ends within this many milliseconds of its arrival, or sooner
   * if the caller asks. Once a write has been sent, it only stops the retries of reads.
   * @default none
   */
  timeout?: number | undefined;
  /**
   * The source of time.
   * @default `performance.now` and `setTimeout`
   */
  clock?: Clock | undefined;
}

const RULES: Rules = { timeout: TIMEOUT, clock: CLOCK };

export function checkedOptions(options: RequestScopeOptions): RequestScopeOptions {
  return assignOptions({}, options, RULES);
}
