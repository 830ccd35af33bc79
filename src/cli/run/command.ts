import { setTimeout as sleep } from 'node:timers/promises';
import { attemptLimit } from '../../backoff/schedule.ts';
import { diagnoseAs } from '../../classify/classify.ts';
import type { Adapter } from '../../retry/adapter.ts';
import { execute } from '../../retry/loop.ts';
import type { FailureEvent, GiveUpReason } from '../../retry/options.ts';
import { retryInfo } from '../../retry/outcome.ts';
import type { Policy } from '../../retry/policy.ts';
import { formatDuration } from '../duration.ts';
import { ExitError, STATUS } from '../exit.ts';
import { type ScheduleFlags, toPolicy } from '../policy.ts';
import { CommandError, type Job, runAttempt } from './attempt.ts';
import { inheritedDescriptors } from './descriptors.ts';
import { type Filters, objectionTo } from './filters.ts';
import { openInput } from './input.ts';
import { deferInterrupts, dieBy, forwardUserSignals } from './interrupts.ts';
import { Outputs } from './outputs.ts';
import { flush, say } from './sink.ts';

interface RunFlags extends ScheduleFlags, Filters {
  killAfter: number;
  stream?: boolean;
  quiet?: boolean;
}

const GIVING_UP: Partial<Record<GiveUpReason, string>> = {
  exhausted: 'no attempts are left',
  timeout: 'no time is left',
};

/** Milliseconds for which a reader that has stalled can put off an interrupt. */
const LONGEST_FLUSH = 250;

/** `dasi run` */
export async function runCommand(program: string, args: string[], flags: RunFlags): Promise<void> {
  const {
    retryOn,
    stopOn,
    retryOnOutput = [],
    stopOnOutput = [],
    killAfter,
    stream = false,
    quiet = false,
    ...schedule
  } = flags;
  const disputed = retryOn?.find((code) => stopOn?.includes(code));
  if (disputed)
    throw new ExitError(STATUS.usage, `${disputed} is in both --retry-on and --stop-on`);

  const interrupts = new AbortController();
  const { signal } = interrupts;
  let objection: string | undefined;
  const policy: Policy = {
    ...toPolicy(schedule),
    ...commentary(attemptLimit(schedule), quiet, () => objection),
    signal,
  };
  const job: Job = {
    program,
    args,
    killAfter,
    quiet,
    descriptors: inheritedDescriptors(),
    input: openInput(),
    outputs: new Outputs(stream, [...retryOnOutput, ...stopOnOutput]),
  };
  const adapter: Adapter<void> = {
    attempt: (attempt) => runAttempt(job, attempt),
    diagnose(error) {
      objection = error instanceof CommandError ? objectionTo(error, job.outputs, flags) : '';
      return diagnoseAs(error, objection === undefined);
    },
    // The next attempt must not begin while this one is still dying.
    mustSettle: true,
  };

  forwardUserSignals(() => job.child);
  const error: unknown = await deferInterrupts(interrupts, () => execute(adapter, policy)).catch(
    (thrown) => thrown,
  );
  // A program that reads the keyboard itself is the only one to hear Ctrl-C.
  if (error instanceof CommandError && error.ending === 'SIGINT') interrupts.abort(error.ending);
  try {
    await finish(job, error, signal.aborted);
  } finally {
    if (signal.aborted) dieBy(signal.reason);
  }

  // It makes no difference whether the time ran out in an attempt or between two.
  if (retryInfo(error)?.reason === 'timeout') process.exitCode = STATUS.timedOut;
  else if (error instanceof CommandError) process.exitCode = error.status;
  else if (error) throw error;
}

/** Leaves stdin and stdout as the last attempt would have left them without dasi. */
async function finish(
  { input, outputs }: Job,
  error: unknown,
  isInterrupted: boolean,
): Promise<void> {
  const warning = await input?.close();
  if (warning) void say(`${warning}; if they were for a loop or a script, add < /dev/null`);
  if (!error || (outputs.isFile && !(error instanceof ExitError))) await outputs.release();
  else void outputs.discard(false);
  await (isInterrupted ? Promise.race([flush(), sleep(LONGEST_FLUSH)]) : flush());
}

/** The lines on stderr. They leave out the command, whose arguments may hold secrets. */
function commentary(
  limit: number,
  quiet: boolean,
  objection: () => string | undefined,
): Pick<Policy, 'onRetry' | 'onGiveUp'> {
  const tell = ({ attempt, error }: FailureEvent, outlook: string | undefined): void => {
    if (quiet || !outlook || !(error instanceof CommandError)) return;
    const which = limit === Infinity ? attempt : `${attempt} of ${limit}`;
    void say(`attempt ${which} ${error.message}; ${outlook}`);
  };
  return {
    onRetry(event) {
      tell(event, `retrying in ${formatDuration(event.delay)}`);
      // So that attempts cannot pile up output for a slow reader.
      return flush();
    },
    onGiveUp: (event) => tell(event, objection() ?? GIVING_UP[event.reason]),
  };
}
