import type { Adapter } from './adapter.ts';
import type { Attempt } from './attempt.ts';
import { NotReadyError, permanent } from './errors.ts';
import type { Operation } from './options.ts';
import type { Policy } from './policy.ts';
import { runIn } from './scope.ts';

/** What a call tries: a user's operation, or an adapter's work. */
export type Task<T> = Operation<T> | Adapter<T>;

/** Runs the task inside its attempt's scope. */
export function start<T>(
  task: Task<T>,
  { until, idempotent }: Partial<Policy>,
  attempt: Attempt,
): Promise<T> {
  if (idempotent) attempt.hidesWrites = true;
  try {
    const outcome = Promise.resolve(
      typeof task === 'function' ? runIn(attempt, task, attempt.context) : adapt(task, attempt),
    );
    return until ? poll(outcome, until) : outcome;
  } catch (error) {
    return Promise.reject(error);
  }
}

function adapt<T>(adapter: Adapter<T>, attempt: Attempt): T | PromiseLike<T> {
  return runIn(attempt, () => adapter.attempt(attempt), undefined);
}

async function poll<T>(outcome: Promise<T>, until: NonNullable<Policy['until']>): Promise<T> {
  const value = await outcome;
  try {
    if (await until(value)) return value;
  } catch (error) {
    throw permanent(error);
  }
  throw new NotReadyError(value);
}
