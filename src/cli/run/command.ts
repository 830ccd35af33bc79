import { attemptLimit } from '../../backoff/schedule.ts';
import { diagnoseAs } from '../../classify/classify.ts';
import type { Adapter } from '../../retry/adapter.ts';
import { execute } from '../../retry/loop.ts';
import type { FailureEvent, GiveUpReason } from '../../retry/options.ts';
import { retryInfo } from '../../retry/outcome.ts';
import type { Policy } from '../../retry/policy.ts';
import { formatDuration } from '../duration.ts';
import { ExitError, STATUS } from '../exit.ts';
import { type ScheduleFlags, toPolicy } from '../flags.ts';
import { log } from '../output.ts';
import { Failure, type Job, runAttempt } from './attempt.ts';
import { type HeldOutput, isStdoutHeld } from './held-output.ts';
import { Input, isStdinReplayed } from './input.ts';
import { deferInterrupts, dieBy } from './interrupts.ts';

interface RunFlags extends ScheduleFlags {
  retryOn?: number[];
  stopOn?: number[];
  killAfter: number;
  stream?: boolean;
  quiet?: boolean;
}

const GIVING_UP: Partial<Record<GiveUpReason, string>> = {
  exhausted: 'no attempts are left',
  timeout: 'no time is left',
  permanent: 'that is not retried',
};

/** `dasi run` */
export async function runCommand(program: string, args: string[], flags: RunFlags): Promise<void> {
  const { retryOn, stopOn, killAfter, stream, quiet, ...schedule } = flags;
  const disputed = retryOn?.find((code) => stopOn?.includes(code));
  if (disputed)
    throw new ExitError(STATUS.usage, `${disputed} is in both --retry-on and --stop-on`);

  const job: Job = {
    program,
    args,
    killAfter,
    input: new Input(),
    pipeStdin: isStdinReplayed(),
    pipeStdout: !stream && isStdoutHeld(),
  };
  const policy: Policy = {
    ...toPolicy(schedule),
    ...(quiet ? {} : commentary(attemptLimit(schedule))),
  };
  const adapter: Adapter<HeldOutput | null> = {
    attempt: (attempt) => runAttempt(job, attempt),
    diagnose: (error) => diagnoseAs(error, error instanceof Failure && isRetried(error, flags)),
    // The next attempt must not begin while this one is still dying.
    mustSettle: true,
  };

  try {
    const output = await deferInterrupts((signal) => execute(adapter, { ...policy, signal }));
    await output?.release();
  } catch (error) {
    // A program that reads the keyboard itself is the only one to hear Ctrl-C.
    if (error instanceof Failure && error.ending === 'SIGINT') dieBy(error.ending);
    // It makes no difference whether the time ran out in an attempt or between two.
    if (retryInfo(error)?.reason === 'timeout') process.exitCode = STATUS.timedOut;
    else if (error instanceof Failure) process.exitCode = error.status;
    else throw error;
  }
}

function isRetried({ status, ending }: Failure, { retryOn, stopOn }: RunFlags): boolean {
  if (ending === 'timeout') return true;
  return ending !== 'SIGINT' && (retryOn?.includes(status) ?? true) && !stopOn?.includes(status);
}

/** The lines on stderr. They leave out the command, whose arguments may hold secrets. */
function commentary(limit: number): Pick<Policy, 'onRetry' | 'onGiveUp'> {
  const tell = ({ attempt, error }: FailureEvent, outlook: string | undefined): unknown => {
    const which = limit === Infinity ? attempt : `${attempt} of ${limit}`;
    return error instanceof Failure && log(`dasi: attempt ${which} ${error.message}; ${outlook}\n`);
  };
  return {
    onRetry: (event) => tell(event, `retrying in ${formatDuration(event.delay)}`),
    onGiveUp: (event) => tell(event, GIVING_UP[event.reason]),
  };
}
