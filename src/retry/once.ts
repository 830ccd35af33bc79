import type { Adapter } from './adapter.ts';
import { type Assessment, assess } from './assess.ts';
import { Call } from './call.ts';
import type { Policy } from './policy.ts';

/**
 * Makes attempt number `attempt`, for work whose waiting is done elsewhere, as by a broker. Gives
 * what is known of its failure, or nothing if it succeeded. Never rejects.
 */
export function attemptOnce(
  adapter: Adapter<unknown>,
  policy: Policy,
  attempt: number,
): Promise<Assessment | undefined> {
  const call = new Call(adapter, policy, undefined);
  call.attempts = attempt - 1;
  if (call.cancelled) {
    call.close();
    return Promise.resolve(unread(policy.signal?.reason));
  }
  return call.attempt(undefined).then(
    () => call.succeed(undefined) as undefined,
    async (thrown) => {
      try {
        return await assess(call, call.endAttempt(), thrown);
      } catch {
        // An error's own getters can throw.
        return unread(thrown);
      } finally {
        call.close();
      }
    },
  );
}

function unread(error: unknown): Assessment {
  const diagnosis = {
    retryable: true,
    applied: 'no',
    after: undefined,
    health: 'failing',
  } as const;
  return { error, diagnosis, inner: undefined, final: undefined, saidUnsafe: false };
}
