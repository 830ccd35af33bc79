import { delayBefore } from '../../backoff/delay.ts';
import { attemptLimit } from '../../backoff/schedule.ts';
import { delays } from '../../retry/delays.ts';
import { seededRandom } from '../../testing/random.ts';
import { ExitError, STATUS } from '../exit.ts';
import type { ScheduleFlags } from '../policy.ts';

const MOST_LISTED = 1000;
const MOST_SUMMED = 1_000_000;

/** The shortest and longest wait before one retry, in milliseconds. */
export interface Wait {
  retry: number;
  least: number;
  most: number;
}

/** What a schedule does when every attempt fails. Times are milliseconds. */
export interface Plan {
  /** The most retries that there can be. */
  retries: number;
  /** The first 1,000. */
  waits: Wait[];
  /** The sum of the waits, if attempts take no time. */
  total: { least: number; mean: number; most: number };
  /** Whether the mean comes from sampling. */
  meanIsEstimate: boolean;
  /** The longest that the whole call can take, its attempts included. */
  worstCase: number;
}

export function makePlan(schedule: ScheduleFlags): Plan {
  const { totalTimeout = Infinity, attemptTimeout = Infinity } = schedule;
  const allowed = attemptLimit(schedule) - 1;
  const waits: Wait[] = [];
  const sum = { least: 0, most: 0 };
  let leastIfOutOfTime = Infinity;
  let retries = 0;
  for (const wait of firstWaits(schedule, Math.min(allowed, MOST_SUMMED))) {
    // A call ends here if this wait can be one that does not fit.
    if (sum.most + wait.most >= totalTimeout) {
      leastIfOutOfTime = Math.min(leastIfOutOfTime, Math.max(sum.least, totalTimeout - wait.most));
    }
    if (sum.least + wait.least >= totalTimeout) break;
    sum.least += wait.least;
    sum.most += wait.most;
    if (++retries <= MOST_LISTED) waits.push(wait);
  }

  if (retries === MOST_SUMMED && allowed > MOST_SUMMED) {
    retries = allowed;
    if (allowed === Infinity && totalTimeout === Infinity) {
      const total = { least: Infinity, mean: Infinity, most: Infinity };
      return { retries, waits, total, meanIsEstimate: false, worstCase: Infinity };
    }
    if (leastIfOutOfTime === Infinity) refuseToSum();
  }

  const least = Math.min(sum.least, leastIfOutOfTime);
  const most = Math.min(sum.most, totalTimeout);
  // The mean is midway unless waits depend on each other, or the deadline picks among them.
  const meanIsEstimate =
    least < most && (schedule.jitter === 'decorrelated' || leastIfOutOfTime < Infinity);
  return {
    retries,
    waits,
    total: { least, mean: meanIsEstimate ? sampleMean(schedule) : (least + most) / 2, most },
    meanIsEstimate,
    worstCase: Math.min(most + (retries + 1) * attemptTimeout, totalTimeout),
  };
}

export function* firstWaits(schedule: ScheduleFlags, count: number): Generator<Wait, void> {
  for (let retry = 1, least = 0, most = 0; retry <= count; retry++) {
    least = delayBefore(schedule, retry, 0, least);
    most = delayBefore(schedule, retry, 1, most);
    yield { retry, least, most };
  }
}

/** Seeded, so that the same flags always give the same figure. */
function sampleMean(schedule: ScheduleFlags): number {
  const random = seededRandom(1);
  let sum = 0;
  let calls = 0;
  for (let draws = 0; draws < MOST_SUMMED && calls < 50_000; calls++) {
    const limit = draws + MOST_SUMMED;
    for (const delay of delays({ ...schedule, random })) {
      sum += delay;
      if (++draws > limit) refuseToSum();
    }
  }
  return sum / calls;
}

function refuseToSum(): never {
  const problem = `a plan adds up at most ${MOST_SUMMED.toLocaleString('en-US')} waits`;
  throw new ExitError(STATUS.usage, `${problem}; lower --max-attempts or --total-timeout`);
}
