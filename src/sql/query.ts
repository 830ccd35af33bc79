import type { Effect } from './dialect.ts';
import type { Session } from './session.ts';

/** One attempt at SQL that commits by itself, on any database. */
export async function autocommit<Client, T>(
  session: Session<Client>,
  effect: Effect,
  send: (client: Client) => Promise<T>,
): Promise<T> {
  const { call } = session;
  session.throwIfEnded();
  call.mayHaveApplied = !call.policy.idempotent;
  try {
    return await session.exchange(send);
  } catch (error) {
    if (effect === 'atomic' && session.isRefusal(error)) call.mayHaveApplied = false;
    // A procedure that fails can leave a transaction open, which the next BEGIN would commit.
    if (effect === 'opaque') session.destroy(error);
    throw error;
  }
}
