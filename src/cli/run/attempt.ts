import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type { Attempt } from '../../retry/attempt.ts';
import { TimeoutError } from '../../retry/errors.ts';
import { STATUS, statusOf } from '../exit.ts';
import { watchGroup } from './interrupts.ts';
import { type Input, type Invocation, launch } from './launch.ts';
import type { Outputs } from './outputs.ts';

/** An attempt that ran and did not succeed. The message finishes the sentence "The attempt …". */
export class CommandError extends Error {
  readonly status: number;
  readonly ending: 'exit' | 'timeout' | NodeJS.Signals;

  constructor(status: number, ending: CommandError['ending'], message: string) {
    super(message);
    this.status = status;
    this.ending = ending;
  }
}

export interface Job extends Invocation {
  input: Input | undefined;
  outputs: Outputs;
  /** Milliseconds between asking the command to stop and killing it. */
  killAfter: number;
  quiet: boolean;
  /** The latest attempt's process. */
  child?: ChildProcess;
}

/** Runs the command once. When it rejects, nothing that the command started is still running. */
export async function runAttempt(job: Job, attempt: Attempt): Promise<void> {
  const { input, outputs } = job;
  const { signal, number } = attempt;
  const aborted = once(signal, 'abort');
  // Only now is it certain that the attempt before was not the last.
  await Promise.race([outputs.discard(job.quiet), aborted]);
  if (signal.aborted) throw asFailure(signal.reason);

  const launched = await launch(job, [input?.open() ?? 0, ...outputs.streams], number);
  const { child, family, stdin } = launched;
  job.child = child;
  const wasGroupSignalled = watchGroup();
  const exited = once(child, 'exit') as Promise<[number, NodeJS.Signals | null]>;

  // A fault of dasi's own cuts the attempt short, as a timeout or an interrupt does.
  const abort = (error: unknown): void => attempt.cancel(error);
  outputs.capture(launched.outputs, number, abort);
  if (stdin) input?.feed?.(stdin, launched.readEnd).catch(abort);

  try {
    await Promise.race([exited, aborted]);
    if (!signal.aborted && child.exitCode === 0) {
      await outputs.drain();
      if (!signal.aborted) return;
    }

    const cause: unknown = signal.reason ?? failureOf(...(await exited));
    const interrupt = typeof cause === 'string' ? (cause as NodeJS.Signals) : undefined;
    family.signal(interrupt ?? 'SIGTERM', !!interrupt && (await wasGroupSignalled()));
    // A shell's background jobs ignore INT, so TERM follows it.
    await family.end(job.killAfter, !!interrupt && interrupt !== 'SIGTERM');
    await outputs.drain();
    throw asFailure(cause);
  } finally {
    void wasGroupSignalled();
  }
}

function asFailure(cause: unknown): unknown {
  return cause instanceof TimeoutError
    ? new CommandError(STATUS.timedOut, 'timeout', 'timed out')
    : cause;
}

function failureOf(code: number, signal: NodeJS.Signals | null): CommandError {
  return signal
    ? new CommandError(statusOf(signal), signal, `was killed by ${signal}`)
    : new CommandError(code, 'exit', `exited with ${code}`);
}
