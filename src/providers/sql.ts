import { type ForeignError, findInCauses } from '../classify/foreign.ts';
import { isSocketFailure, wasNeverSent } from '../classify/socket.ts';
import type { Reading } from './classifier.ts';

/**
 * The ways in which a database fails and may do better next time.
 *
 * - `'conflict'`: the server undid the work because of another transaction.
 * - `'read-only'`: it refused a write, as a demoted primary does.
 * - `'unavailable'`: no connection was had, so nothing was sent.
 * - `'lost'`: no answer came, and whatever was sent may have run.
 */
export type Trouble = 'conflict' | 'read-only' | 'unavailable' | 'lost';

/** Classes of SQLSTATE that a server or a proxy can also send after the work was committed. */
const INCONCLUSIVE = /^(08|57P|58|70|HY|XA|XX)/;

/** The trouble behind `error` or its causes. `recognise` knows one database's errors. */
export function findTrouble(
  error: unknown,
  recognise: (link: ForeignError) => Trouble | undefined,
): Trouble | undefined {
  const trouble = findInCauses(error, (link) => {
    // The cause of either is an earlier failure, which says nothing about this one.
    if (link.name === 'CommitUnknownError' || link.name === 'TimeoutError') return 'lost';
    return isMissingSocketFile(link) ? 'unavailable' : recognise(link);
  });
  if (trouble || !isSocketFailure(error)) return trouble;
  return wasNeverSent(error) ? 'unavailable' : 'lost';
}

/** A server on a Unix socket removes the file while it restarts. */
function isMissingSocketFile(link: ForeignError): boolean {
  return link.code === 'ENOENT' && link.syscall === 'connect';
}

/** `sqlState` is that of the error which the server sent, if it sent one. */
export function readSql(
  trouble: Trouble | undefined,
  sqlState: string | undefined,
): Reading | undefined {
  if (trouble) return { outcome: trouble === 'lost' ? 'ambiguous' : 'not-applied' };
  if (!sqlState) return undefined;
  return INCONCLUSIVE.test(sqlState)
    ? { outcome: 'ambiguous', futile: true }
    : { outcome: 'permanent' };
}
