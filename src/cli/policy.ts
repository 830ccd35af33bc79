import type { Schedule } from '../backoff/schedule.ts';
import { DEFAULT_POLICY, type Policy, RETRY_RULES, resolvePolicy } from '../retry/policy.ts';
import { TRAFFIC_RULES } from '../traffic/options.ts';
import { ExitError, problemOf, STATUS } from './exit.ts';

/** The library's options that every subcommand takes as flags. */
export interface ScheduleFlags extends Schedule {
  attemptTimeout?: number | undefined;
}

/** Lays flags over `base`. A contradiction is refused in the library's words, by the flags' names. */
export function toPolicy(flags: ScheduleFlags, base?: ScheduleFlags): Policy {
  try {
    return resolvePolicy(resolvePolicy(DEFAULT_POLICY, base, TRAFFIC_RULES), flags, TRAFFIC_RULES);
  } catch (error) {
    const named = (word: string): string =>
      Object.hasOwn(RETRY_RULES, word) ? flagOf(word) : word;
    throw new ExitError(STATUS.usage, problemOf(error).replace(/\w+/g, named));
  }
}

function flagOf(option: string): string {
  return `--${option.replace(/[A-Z]/g, '-$&').toLowerCase()}`;
}
