import type { Adapter } from './adapter.ts';
import { NotReadyError, permanent } from './errors.ts';
import type { Operation } from './options.ts';
import type { Policy } from './policy.ts';

/** What a call tries: a user's operation, or an adapter's work. */
export type Task<T> = Operation<T> | Adapter<T>;

/** The function that makes one attempt at a task. It takes an operation's context, or the `Attempt`. */
export function runnerOf<T>(
  task: Task<T>,
  until: Policy['until'],
): (argument: never) => T | PromiseLike<T> {
  const run = typeof task === 'function' ? task : task.attempt.bind(task);
  if (!until) return run;
  return async (argument) => {
    const value = await run(argument);
    try {
      if (await until(value)) return value;
    } catch (error) {
      throw permanent(error);
    }
    throw new NotReadyError(value);
  };
}
