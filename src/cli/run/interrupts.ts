import { type ChildProcess, spawn } from 'node:child_process';
import { statusOf } from '../exit.ts';

const INTERRUPTS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** A command younger than this has nothing to clean up, and a quick one is spared the cost. */
const WITNESS_DELAY = 20;

/**
 * Lets `work` clean up before an interrupt takes effect: its signal aborts, with the interrupt's
 * name as the reason. Then dasi dies by the interrupt itself, because on a mere exit status a shell
 * would carry on with its script.
 */
export async function deferInterrupts<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const { signal } = controller;
  const abort = (name: NodeJS.Signals): void => controller.abort(name);
  for (const name of INTERRUPTS) process.on(name, abort);
  try {
    return await work(signal);
  } finally {
    for (const name of INTERRUPTS) process.off(name, abort);
    if (signal.aborted) dieBy(signal.reason);
  }
}

export function dieBy(signal: NodeJS.Signals): never {
  process.kill(process.pid, signal);
  // The first process of a container is immune.
  process.exit(statusOf(signal));
}

/**
 * Ctrl-C goes to dasi's whole process group, and `kill` to dasi alone. Only the second may be
 * passed on, as many programs take a repeated interrupt to mean "skip the clean-up". Node cannot
 * tell the two apart, so an idle process is put in the group to see whether it is hit too.
 *
 * @returns A function that dismisses the witness, and says whether it was hit.
 */
export function postWitness(): () => Promise<boolean> {
  let witness: ChildProcess | undefined;
  let wasHit = Promise.resolve(false);
  const timer = setTimeout(() => {
    wasHit = new Promise((resolve) => {
      witness = spawn('cat', { stdio: ['pipe', 'ignore', 'ignore'] })
        .on('exit', (_, signal) => resolve(signal !== null))
        .on('error', () => resolve(false));
    });
  }, WITNESS_DELAY);
  return () => {
    clearTimeout(timer);
    witness?.stdin?.destroy();
    return wasHit;
  };
}
