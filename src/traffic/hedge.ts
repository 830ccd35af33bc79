import { attemptLimit } from '../backoff/schedule.ts';
import { diagnose } from '../classify/classify.ts';
import { type Diagnosis, isUnwell } from '../classify/diagnosis.ts';
import type { Attempt } from '../retry/attempt.ts';
import { Call } from '../retry/call.ts';
import { isPermanent } from '../retry/errors.ts';
import {
  NO_EVIDENCE,
  type Permit,
  type PermitRequest,
  type Sample,
  WELL,
} from '../retry/limiter.ts';
import type { HedgePolicy } from './hedge-policy.ts';

/**
 * The outcome of a call's first attempt, or that of a second one begun beside it if the first is
 * slow. The first success wins. If both fail, the call hears of the first attempt's failure.
 */
export function hedged<T>(
  call: Call<T>,
  first: Promise<T>,
  hedging: HedgePolicy,
  acquireNow: (request: PermitRequest) => Permit | undefined,
): Promise<T> {
  const { task, policy } = call;
  const secondTask =
    typeof task === 'function' ? policy.idempotent && (() => task) : task.twin?.bind(task);
  if (!secondTask) return first;
  const { clock } = call;
  const primary = call.running as Attempt;
  const began = clock.now();
  const delay = hedging.started();

  return new Promise((resolve, reject) => {
    /** The second attempt, while it runs. A call of its own carries its scope and its timers. */
    let second: { call: Call<T>; outcome: Promise<T>; permit: Permit } | undefined;
    let firstFailure: { error: unknown; sample: Sample } | undefined;
    let cancelTimer: (() => void) | undefined;
    let isOver = false;
    let result: T | undefined;

    const endSecond = (sample: Sample = NO_EVIDENCE): void => {
      second?.call.endAttempt();
      second?.call.close();
      second?.permit.release(sample);
      second = undefined;
    };
    const end = (): void => {
      isOver = true;
      cancelTimer?.();
      if (second) abandon(second.call.running as Attempt, second.outcome);
      endSecond();
    };
    const win = (value: T): void => {
      if (isOver) {
        // Attempts that share one promise give one result, which the caller now has.
        if (value !== result) dispose(value);
        return;
      }
      result = value;
      hedging.succeeded(clock.now() - began);
      end();
      resolve(value);
    };
    const lose = (error: unknown): void => {
      end();
      reject(error);
    };

    const launch = (): void => {
      if (
        isOver ||
        call.interruption ||
        call.attempts >= attemptLimit(policy) ||
        !hedging.isAllowed
      )
        return;
      const permit = acquireNow({ attempts: 0, health: undefined, waited: 0, held: 0, policy });
      if (!permit) return;
      hedging.hedged();
      const totalTimeout =
        policy.totalTimeout && Math.max(call.cancellation?.ownTimeLeft() ?? 0, 1);
      const carrier = new Call(secondTask(), { ...policy, totalTimeout, job: undefined });
      carrier.attempts = call.attempts++;
      second = { call: carrier, outcome: carrier.attempt(permit), permit };
      second.outcome.then(
        (value) => {
          if (!isOver) {
            endSecond(carrier.adapter.sample?.() ?? WELL);
            if (!firstFailure) abandon(primary, first);
            // Left to the call, the first attempt would pass for the one that succeeded.
            call.admission?.release(primary.permit as Permit, firstFailure?.sample ?? NO_EVIDENCE);
            primary.permit = undefined;
          }
          win(value);
        },
        (error) => {
          if (isOver) return;
          endSecond(carrier.cancelled ? undefined : noteFailure(carrier, error, hedging));
          if (firstFailure) lose(firstFailure.error);
        },
      );
    };
    // By way of a promise, so that the second attempt runs in the caller's context on any clock.
    if (delay !== undefined) {
      void new Promise<void>((due) => {
        cancelTimer = clock.schedule(due, delay);
      }).then(launch);
    }

    first.then(win, (error) => {
      if (isOver) return;
      const sample = noteFailure(call, error, hedging);
      firstFailure = { error, sample };
      if (!sample.retryable || !second || call.cancelled) lose(error);
    });
  });
}

function noteFailure<T>(call: Call<T>, error: unknown, hedging: HedgePolicy): Diagnosis {
  const diagnosis = call.adapter.diagnose?.(error) ?? diagnose(error);
  if (isPermanent(error)) return { ...diagnosis, retryable: false, health: 'unknown' };
  if (isUnwell(diagnosis.health)) hedging.failed();
  return diagnosis;
}

function abandon(attempt: Attempt, outcome: Promise<unknown>): void {
  attempt.keepOpenUntil(outcome);
  attempt.cancel(new DOMException('The other attempt of a hedged call has ended it', 'AbortError'));
}

/** Frees a result that came second, if it says how. */
function dispose(value: unknown): void {
  const { asyncDispose, dispose } = Symbol as { asyncDispose?: symbol; dispose?: symbol };
  const result = Object(value);
  const free = async (): Promise<unknown> =>
    value instanceof Response
      ? value.body?.cancel()
      : (result[asyncDispose as symbol] ?? result[dispose as symbol])?.call(value);
  free().catch(() => {});
}
