import { type ChildProcess, spawn } from 'node:child_process';
import { statusOf } from '../exit.ts';

const INTERRUPTS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const;

/** These mean what the command makes of them. Unheard, USR1 would start Node's debugger. */
const USER_SIGNALS = ['SIGUSR1', 'SIGUSR2'] as const;

/** A command younger than this has nothing to clean up, and a quick one is spared the cost. */
const WATCH_DELAY = 20;

/**
 * Lets `work` clean up before an interrupt takes effect: its signal aborts, with the interrupt's
 * name as the reason, and the caller is to die by that. Once `work` is over, one kills at once.
 */
export async function deferInterrupts<T>(
  controller: AbortController,
  work: () => Promise<T>,
): Promise<T> {
  let isOver = false;
  for (const name of INTERRUPTS)
    process.on(name, () => (isOver ? dieBy(name) : controller.abort(name)));
  try {
    return await work();
  } finally {
    isOver = true;
  }
}

export function forwardUserSignals(command: () => ChildProcess | undefined): void {
  for (const name of USER_SIGNALS) process.on(name, () => command()?.kill(name));
}

/** On a mere exit status, a shell would carry on with its script. */
export function dieBy(signal: NodeJS.Signals): never {
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
  // The first process of a container is immune.
  process.exit(statusOf(signal));
}

/**
 * Ctrl-C goes to dasi's whole process group, and `kill` to dasi alone. Only the second may be
 * passed on, as many programs take a repeated interrupt to mean "skip the clean-up". Node cannot
 * tell the two apart, so an idle process is put in the group to see whether it is hit too.
 *
 * @returns A function that ends the watch, and says whether the group was signalled.
 */
export function watchGroup(): () => Promise<boolean> {
  let idler: ChildProcess | undefined;
  let wasHit = Promise.resolve(false);
  const timer = setTimeout(() => {
    wasHit = new Promise((resolve) => {
      idler = spawn('cat', { stdio: ['pipe', 'ignore', 'ignore'] })
        .on('exit', (_, signal) => resolve(signal !== null))
        .on('error', () => resolve(false));
    });
  }, WATCH_DELAY);
  return () => {
    clearTimeout(timer);
    idler?.stdin?.destroy();
    return wasHit;
  };
}
