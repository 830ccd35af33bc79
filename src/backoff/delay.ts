import { attemptLimit, type Schedule } from './schedule.ts';

/** Callers told to wait for a time come back within this share of it afterwards. */
const HINT_SPREAD = 0.5;

/** A longer hint spreads them no wider than one of this many milliseconds. */
const LONGEST_SPREAD_HINT = 60_000;

/** Waits past this many are taken to repeat, so that an endless schedule can be summed. */
const SUMMED_WAITS = 1000;

const LOW_END = { full: 0, equal: 0.5, none: 1, decorrelated: 0 };

/**
 * The one delay formula: the wait before retry number `retry` (from 1).
 *
 * `draw` in [0, 1] picks the point in the jitter's range, so 0 gives the shortest wait and 1 the
 * longest. `previous` is the last wait, or 0. `hint` is the least wait that the server asked for,
 * and callers are spread out after it over no more than half of what it leaves of `timeLeft`.
 */
export function delayBefore(
  schedule: Schedule,
  retry: number,
  draw: number,
  previous: number,
  hint = 0,
  timeLeft: number = Infinity,
): number {
  const { baseDelay = 200, factor = 2, backoff, jitter = 'full', minDelay = 0 } = schedule;
  const { maxDelay = backoff ? Infinity : Math.max(50 * baseDelay, 2 * minDelay) } = schedule;
  const cap = Math.min(maxDelay, Number.MAX_SAFE_INTEGER);
  const low = typeof jitter === 'string' ? LOW_END[jitter] : jitter[0];
  const high = typeof jitter === 'string' ? 1 : jitter[1];

  let from = baseDelay;
  let to = 3 * (previous || baseDelay);
  if (jitter !== 'decorrelated') {
    // `baseDelay &&` keeps 0 × Infinity from becoming NaN.
    const target = backoff
      ? custom(backoff, retry)
      : baseDelay && baseDelay * factor ** (retry - 1);
    // Capping before the draw keeps callers spread out at the cap.
    from = low && Math.min(low * target, cap * (low / high));
    to = Math.min(high * target, cap);
  }

  const spread = Math.min(
    Math.min(hint, LONGEST_SPREAD_HINT) * Math.min(high - low, 1),
    Math.max(timeLeft - hint, 0),
  );
  const afterHint = hint + HINT_SPREAD * spread;
  from = Math.max(from, minDelay, hint);
  to = Math.max(to, from, afterHint);
  return Math.min(from + draw * (to - from), Math.max(cap, afterHint));
}

function custom(backoff: NonNullable<Schedule['backoff']>, retry: number): number {
  const target =
    typeof backoff === 'function' ? backoff(retry) : (backoff[retry - 1] ?? backoff.at(-1));
  if (typeof target === 'number' && target >= 0) return target;
  throw new TypeError(`dasi: backoff must return milliseconds, 0 or more; got ${target}`);
}

/** The sum of a schedule's longest waits from retry `first` on, capped by `totalTimeout`. */
export function scheduleLength(schedule: Schedule, first = 1, previous = 0): number {
  const { totalTimeout = Infinity, backoff } = schedule;
  const end = attemptLimit(schedule);
  // A user's function is not asked about a thousand retries that may never come.
  if (end === Infinity && typeof backoff === 'function') return totalTimeout;
  let sum = 0;
  let retry = first;
  let wait = previous;
  for (; retry < Math.min(end, first + SUMMED_WAITS) && sum < totalTimeout; retry++) {
    wait = delayBefore(schedule, retry, 1, wait);
    sum += wait;
  }
  return Math.min(sum + (wait && wait * (end - retry)), totalTimeout);
}
