import { diagnose, type Verdict, withVerdict } from '../classify/classify.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import { type ForeignError, findInCauses, matches } from '../classify/foreign.ts';
import type { Attempt } from './attempt.ts';
import { type Call, INTERRUPTED } from './call.ts';
import { NotReadyError } from './errors.ts';
import { type Failure, readFailure } from './failure.ts';
import { endOfTurn, isThisTurn } from './order.ts';

/** All that is known about one failed attempt. */
export interface Assessment extends Failure {
  readonly diagnosis: Diagnosis;
  /** Whether this call's own `shouldRetry` said `'unsafe'`. */
  readonly saidUnsafe: boolean;
}

/** How long an attempt waits to hear from an inner call's `shouldRetry`, in milliseconds. */
const LONGEST_VERDICT = 5000;

const NOT_READY: Diagnosis = {
  retryable: true,
  applied: 'no',
  after: undefined,
  health: 'unknown',
};

/** Diagnoses what `attempt` threw. Gives a promise only if a callback has to be waited for. */
export function assess(
  call: Call,
  attempt: Attempt,
  thrown: unknown,
): Assessment | Promise<Assessment> {
  const failure = readFailure(thrown, call.policy, attempt);
  const { error, inner, final } = failure;
  const isPolling = error instanceof NotReadyError && !inner;
  const diagnosis = isPolling
    ? NOT_READY
    : (call.adapter.diagnose?.(error) ?? diagnoseOperation(error, attempt, call.error));
  call.error = error;
  call.cancellation?.update();

  const mayAsk = !!call.policy.shouldRetry && !isPolling && !final;
  if (!mayAsk && !attempt.writes?.undecided) return conclude(call, attempt, failure, diagnosis);
  return (async () => {
    if (attempt.writes?.undecided) await innerVerdicts(call, attempt);
    const isSettled = !mayAsk || mayHaveApplied(call, attempt, failure, diagnosis);
    return conclude(
      call,
      attempt,
      failure,
      diagnosis,
      isSettled ? undefined : await verdictOn(call),
    );
  })();
}

function conclude(
  call: Call,
  attempt: Attempt,
  failure: Failure,
  classified: Diagnosis,
  verdict?: Verdict,
): Assessment {
  const { cancellation } = call;
  const { error, inner } = failure;
  const saidUnsafe = verdict === 'unsafe';
  const isUnsafe = saidUnsafe || mayHaveApplied(call, attempt, failure, classified);
  const final = isUnsafe ? 'unsafe' : failure.final;
  let diagnosis = withVerdict(classified, verdict, error);
  if (final === 'unsafe') diagnosis = { ...diagnosis, applied: 'maybe' };
  if (final === 'permanent') diagnosis = { ...diagnosis, retryable: false, failsAll: false };
  // The caller's impatience, or its mistake, says nothing about the dependency.
  const isNoEvidence =
    cancellation?.abort ||
    cancellation?.expiry === 'inherited' ||
    attempt.wasRushed ||
    (final === 'permanent' && diagnosis.health !== 'well');
  if (isNoEvidence) diagnosis = { ...diagnosis, health: 'unknown' };
  return { error, inner, final, diagnosis, saidUnsafe };
}

function mayHaveApplied(
  call: Call,
  attempt: Attempt,
  { final }: Failure,
  { applied }: Diagnosis,
): boolean {
  return (
    final === 'unsafe' ||
    applied === 'maybe' ||
    (attempt.leftWriteInDoubt && !call.adapter.ignoresWrites)
  );
}

/**
 * The default classification, and what only the attempt can tell about an abort. An operation that
 * times itself out is worth a retry; one whose signal has aborted for good fails at once, or with the
 * same reason each time.
 */
function diagnoseOperation(error: unknown, attempt: Attempt, previous: unknown): Diagnosis {
  const diagnosis = diagnose(error);
  // dasi's own abort is never stale: the next attempt has a new signal.
  const abort = attempt.abort ? undefined : findInCauses(error, asAbort);
  const isStale =
    attempt.staleAbort && !attempt.abort
      ? attempt.staleAbort.reason === error
      : abort && (isThisTurn(attempt.began) || abort === findInCauses(previous, asAbort));
  if (isStale) return { ...diagnosis, retryable: false, health: 'unknown' };
  if (!abort || abort.name === 'TimeoutError') return diagnosis;
  return { ...diagnosis, health: attempt.number > 1 ? 'timed-out' : 'unknown' };
}

/** How axios, superagent and the SDKs of OpenAI and Anthropic word an abort. */
const ABORTED = /^(canceled|Aborted|Request was aborted\.)$/;

/** A code of 23 marks the `DOMException` of `AbortSignal.timeout`. */
function asAbort(link: ForeignError): ForeignError | undefined {
  const { name, code, message } = link;
  const isAbort = name === 'AbortError' || matches(ABORTED, message);
  // got makes a new error each time, and only its signal stays the same.
  if (isAbort) return link.options?.signal ?? link;
  return name === 'TimeoutError' && code === 23 ? link : undefined;
}

async function verdictOn(call: Call): Promise<Verdict> {
  const verdict = call.ask(call.error);
  if (!call.cancelled) {
    const answer = await call.callBack(() => verdict);
    if (answer !== INTERRUPTED) return answer;
    if (call.cancelled === 'timeout') call.error = call.timeoutError;
  }
  // There is no time left to wait, and only one answer can still change how the call ends.
  const answer = await Promise.race([verdict.catch(() => {}), endOfTurn()]);
  return answer === 'unsafe' ? answer : undefined;
}

async function innerVerdicts(call: Call, { verdicts }: Attempt): Promise<void> {
  const outcome = await call.wait<void>(
    (done) => {
      const cancel = call.clock.schedule(done, LONGEST_VERDICT);
      verdicts?.then(cancel).then(done);
      return cancel;
    },
    () => call.cancelled,
  );
  if (outcome === INTERRUPTED) await endOfTurn();
}
