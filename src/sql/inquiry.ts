import { scheduleLength } from '../backoff/delay.ts';
import { linkSignals } from '../retry/abort.ts';
import { TimeoutError } from '../retry/errors.ts';
import { execute } from '../retry/loop.ts';
import { SqlCall } from './call.ts';
import { CLEANUP_LIMIT } from './cleanup.ts';
import type { Inquire } from './dialect.ts';
import type { SqlPolicy } from './options.ts';
import type { Driver, Session } from './session.ts';

/** After a timeout or an abort, COMMIT gets this long to be answered, and the inquiry as long. */
export const GRACE: number = CLEANUP_LIMIT / 2;

/** Keeps asking what became of the COMMIT of `lost`. Gives `undefined` if that cannot be learnt. */
export async function wasCommitted<Client>(
  driver: Driver<Client>,
  lost: Session<Client>,
  inquire: Inquire<Client>,
): Promise<boolean | undefined> {
  const { clock, random } = lost.call.policy;
  const { cancellation } = lost.attempt;
  // An abort that comes meanwhile ends the asking; the attempt's own timeout does not.
  const stop = new AbortController();
  const signals = cancellation?.abort ? [] : (cancellation?.signals ?? []);
  const unlink = linkSignals(signals, (reason) => stop.abort(reason));
  const policy: SqlPolicy = {
    clock,
    random,
    signal: stop.signal,
    idempotent: true,
    totalTimeout: timeToAsk(lost),
    baseDelay: 20,
    until: (fate) => fate !== 'in progress',
  };
  const inquiry = new SqlCall(driver, policy, (session) => {
    // Not `attemptTimeout`, which would also count the wait for a connection from a busy pool.
    const giveUp = (): void => session.lose(new TimeoutError('The inquiry got no answer'));
    return inquire(session).finally(clock.schedule(giveUp, CLEANUP_LIMIT));
  });
  const fate = await execute(Object.assign(inquiry, { isBackground: true }), policy)
    .catch(() => 'unknown')
    .finally(unlink);
  return fate === 'unknown' ? undefined : fate === 'committed';
}

/** As long as the call would have waited for the server to come back. */
function timeToAsk<Client>({
  call: { policy },
  attempt: { cancellation },
}: Session<Client>): number {
  if (cancellation?.abort) return GRACE;
  if (cancellation && policy.totalTimeout) return Math.max(cancellation.ownTimeLeft(), GRACE);
  return Math.max(scheduleLength(policy), CLEANUP_LIMIT);
}
