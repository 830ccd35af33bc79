import { attemptLimit } from '../../backoff/schedule.ts';
import { arrivalSpan } from '../../simulate/arrivals.ts';
import type { Series } from '../../simulate.ts';
import { firstWaits } from '../plan/plan.ts';
import { toPolicy } from '../policy.ts';
import { type Comparison, isDasi, type Outcome } from '../simulate/compare.ts';

const MOST_POINTS = 200;
const MOST_RETRIES = 12;
const PACES_SHOWN = 5;

/** What the page's script draws. Charts of one kind share their scales. */
export interface Chart {
  kind: 'traffic' | 'waits';
  /** For traffic: seconds, requests a second, successes a second. For waits: retry, most, least. */
  data: [x: number[], upper: number[], lower: number[]];
  /** Where the scale stops, if not at the highest value. */
  top?: number;
}

/**
 * How many milliseconds the traffic charts show: until calls stop arriving, a job could be done,
 * and dasi has sent 99% of its requests. Waiting for the last straggler would squeeze all the rest
 * against the axis.
 */
export function timeShown({ scenario, results }: Comparison): number {
  const ends = results.filter(isDasi).map(({ requests, series }) => {
    let sent = 0;
    const step = series.requests.findIndex((count) => {
      sent += count;
      return sent >= 0.99 * requests;
    });
    return (step + 1) * series.step;
  });
  return Math.ceil(Math.max(arrivalSpan(scenario), results[0]?.ideal ?? 0, ...ends) / 1000) * 1000;
}

/**
 * Where a job's scale stops, if its opening burst would flatten all that follows: at a few times the
 * ideal pace, and above every success. Clients with one call each are a herd, whose bursts are the point.
 */
export function rateShown({ scenario, results }: Comparison, charts: Chart[]): number | undefined {
  const { calls = 0, ideal } = results[0] ?? {};
  if (!ideal || calls <= (scenario.processes ?? 1)) return undefined;
  const highest = (column: 1 | 2): number =>
    Math.max(...charts.flatMap(({ data }) => data[column]));
  const top = Math.ceil(Math.max((PACES_SHOWN * 1000 * calls) / ideal, highest(2)));
  return top < highest(1) ? top : undefined;
}

export function trafficChart({ series }: Outcome, shown: number): Chart {
  const steps = Math.ceil(shown / series.step);
  const stepsPerPoint = Math.ceil(steps / MOST_POINTS);
  const seconds = (stepsPerPoint * series.step) / 1000;
  // One more than it takes, which gives the last stretch its width.
  const points = Array.from({ length: Math.ceil(steps / stepsPerPoint) + 1 }, (_, at) => at);
  const rates = (counts: Series['requests']): number[] =>
    points.map((at) => {
      const stretch = counts.slice(at * stepsPerPoint, (at + 1) * stepsPerPoint);
      return rounded(stretch.reduce((sum, count) => sum + count, 0) / seconds);
    });
  const times = points.map((at) => rounded(at * seconds));
  return { kind: 'traffic', data: [times, rates(series.requests), rates(series.successes)] };
}

/** `undefined` for a strategy that never waits. */
export function waitsChart({ scenario }: Comparison, { options }: Outcome): Chart | undefined {
  const policy = toPolicy(options, scenario.options);
  const waits = [...firstWaits(policy, Math.min(attemptLimit(policy) - 1, MOST_RETRIES))];
  if (waits.length === 0) return undefined;
  const column = (name: 'retry' | 'most' | 'least'): number[] =>
    waits.map((wait) => rounded(wait[name]));
  return { kind: 'waits', data: [column('retry'), column('most'), column('least')] };
}

function rounded(value: number): number {
  return Number(value.toFixed(2));
}
