import type { Clock } from '../retry/clock.ts';
import { succeedsWithin } from '../retry/within.ts';

/** The longest that tidying up, such as a ROLLBACK or a release, may hold up a call. */
export const CLEANUP_LIMIT = 5000;

/** Whether `cleanup` succeeds in time. Never rejects: the caller has a result of its own to give. */
export function cleansUp(cleanup: PromiseLike<unknown>, clock: Clock): Promise<boolean> {
  return succeedsWithin(cleanup, CLEANUP_LIMIT, clock);
}
