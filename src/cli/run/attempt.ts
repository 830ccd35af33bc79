import { once } from 'node:events';
import type { Attempt } from '../../retry/attempt.ts';
import { TimeoutError } from '../../retry/errors.ts';
import { STATUS, statusOf } from '../exit.ts';
import { HeldOutput } from './held-output.ts';
import type { Input } from './input.ts';
import { postWitness } from './interrupts.ts';
import { type Invocation, launch } from './launch.ts';

/** An attempt that ran and did not succeed. The message finishes the sentence "The attempt …". */
export class Failure extends Error {
  readonly status: number;
  readonly ending: 'exit' | 'timeout' | NodeJS.Signals;

  constructor(status: number, ending: Failure['ending'], message: string) {
    super(message);
    this.status = status;
    this.ending = ending;
  }
}

export interface Job extends Invocation {
  input: Input;
  /** Milliseconds between asking the command to stop and killing it. */
  killAfter: number;
}

/**
 * Runs the command once, and gives the stdout that it held back. When it rejects, nothing that the
 * command started is still running.
 */
export async function runAttempt(job: Job, attempt: Attempt): Promise<HeldOutput | null> {
  const { signal } = attempt;
  const { child, family, stdin, stdout } = await launch(job, attempt.number);
  const wasGroupSignalled = postWitness();
  const exited = once(child, 'exit') as Promise<[number, NodeJS.Signals | null]>;

  // A fault of dasi's own cuts the attempt short, as a timeout or an interrupt does.
  const abort = (error: unknown): void => attempt.cancel(error);
  const output = stdout && new HeldOutput(stdout, abort);
  if (stdin) job.input.feed(stdin).catch(abort);

  try {
    if (!signal.aborted) await Promise.race([exited, once(signal, 'abort')]);
    await output?.drain();
    if (!signal.aborted && child.exitCode === 0) return output;

    const cause: unknown = signal.reason ?? failureOf(...(await exited));
    const interrupt = typeof cause === 'string' ? (cause as NodeJS.Signals) : undefined;
    family.signal(interrupt ?? 'SIGTERM', !!interrupt && (await wasGroupSignalled()));
    // A shell's background jobs ignore INT, so TERM follows it.
    await family.end(job.killAfter, !!interrupt && interrupt !== 'SIGTERM');
    await output?.drain();
    await output?.divert();
    throw cause instanceof TimeoutError
      ? new Failure(STATUS.timedOut, 'timeout', 'timed out')
      : cause;
  } finally {
    stdin?.destroy();
    void wasGroupSignalled();
  }
}

function failureOf(code: number, signal: NodeJS.Signals | null): Failure {
  return signal
    ? new Failure(statusOf(signal), signal, `was killed by ${signal}`)
    : new Failure(code, 'exit', `exited with ${code}`);
}
