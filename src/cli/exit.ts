import { constants } from 'node:os';

/** The statuses that dasi gives of its own accord. From 124 on they are those of `timeout`. */
export const STATUS = {
  usage: 2,
  timedOut: 124,
  ownFailure: 125,
  cannotRun: 126,
  notFound: 127,
} as const;

/** Ends dasi with this message and status. */
export class ExitError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** The status that a shell reports for a process killed by `signal`. */
export function statusOf(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** An error's message, less the library's prefix: the command adds its own. */
export function problemOf(error: unknown): string {
  return (error as Error).message.replace(/^dasi: /, '');
}
