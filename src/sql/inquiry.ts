import { scheduleLength } from '../backoff/delay.ts';
import { TimeoutError } from '../retry/errors.ts';
import { SQL_POLICY, SqlCall } from './call.ts';
import { CLEANUP_LIMIT } from './cleanup.ts';
import type { Inquire } from './dialect.ts';

/** After a timeout or an abort, COMMIT gets this long to be answered, and the inquiry as long. */
export const GRACE: number = CLEANUP_LIMIT / 2;

/** Keeps asking what became of `call`'s COMMIT. Gives `undefined` if that cannot be learnt. */
export async function wasCommitted<Client>(
  call: SqlCall<Client>,
  inquire: Inquire<Client>,
): Promise<boolean | undefined> {
  const { clock, random, signal } = call.policy;
  const inquiry = new SqlCall(call.dialect, {
    ...SQL_POLICY,
    clock,
    random,
    signal: signal?.aborted ? undefined : signal,
    totalTimeout: timeToAsk(call),
    baseDelay: 20,
    until: (fate) => fate !== 'in progress',
  });
  const fate = await inquiry
    .run((session) => {
      // Not `attemptTimeout`, which would also count the wait for a connection from a busy pool.
      const giveUp = (): void => session.lose(new TimeoutError('The inquiry got no answer'));
      return inquire(session).finally(clock.schedule(giveUp, CLEANUP_LIMIT));
    })
    .catch(() => 'unknown');
  return fate === 'unknown' ? undefined : fate === 'committed';
}

/** As long as the call would have waited for the server to come back. */
function timeToAsk<Client>({ policy, deadline }: SqlCall<Client>): number {
  if (policy.signal?.aborted) return GRACE;
  if (deadline) return Math.max(deadline - policy.clock.now(), GRACE);
  return Math.max(scheduleLength(policy), CLEANUP_LIMIT);
}
