import type { Dialect, Effect } from './dialect.ts';
import type { Session } from './session.ts';

/** One attempt at SQL that commits by itself, on any database. */
export async function autocommit<Client, T>(
  dialect: Dialect<Client>,
  session: Session<Client>,
  effect: Effect,
  send: (client: Client) => Promise<T>,
): Promise<T> {
  const { call } = session;
  // These can hide a BEGIN, and the connection's next user would then write inside it.
  const mayBegin = effect === 'opaque' || effect === 'committing';
  session.throwIfEnded();
  call.mayHaveApplied = true;
  try {
    const result = await session.exchange(send);
    if (mayBegin && (await dialect.isInTransaction?.(session))) {
      throw new Error('dasi: the statement left a transaction open, which has been rolled back');
    }
    return result;
  } catch (error) {
    if (effect === 'atomic' && session.isRefusal(error)) call.mayHaveApplied = false;
    if (mayBegin) session.destroy(error);
    throw error;
  }
}
