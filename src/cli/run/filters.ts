import { statusOf } from '../exit.ts';
import type { CommandError } from './attempt.ts';
import type { Outputs } from './outputs.ts';

export interface Filters {
  retryOn?: number[] | undefined;
  stopOn?: number[] | undefined;
  retryOnOutput?: RegExp[] | undefined;
  stopOnOutput?: RegExp[] | undefined;
}

const NOT_RETRIED = 'that is not retried';

/** Why a failure is not to be retried, or nothing if it is. An empty reason is not worth a line. */
export function objectionTo(
  { status, ending }: CommandError,
  outputs: Outputs,
  { retryOn, stopOn, retryOnOutput, stopOnOutput }: Filters,
): string | undefined {
  const matches = (patterns: RegExp[] = []): boolean =>
    patterns.some((pattern) => outputs.matched.has(pattern));
  // A shell reports its child's SIGPIPE as a status, and says nothing of it.
  const diedOfSigpipe = status === statusOf('SIGPIPE');

  if (ending === 'SIGINT') return NOT_RETRIED;
  if (outputs.hasLostReader(diedOfSigpipe)) return diedOfSigpipe ? '' : 'its reader has left';
  if (matches(stopOnOutput)) return 'its output matches --stop-on-output';
  if (ending === 'timeout') return undefined;
  if (stopOn?.includes(status)) return NOT_RETRIED;
  if (retryOn?.includes(status) || matches(retryOnOutput)) return undefined;
  if (retryOnOutput) return 'its output does not match --retry-on-output';
  return retryOn && NOT_RETRIED;
}
