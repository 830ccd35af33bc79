import { deadlineOf } from '../../simulate/scenario.ts';
import { formatDuration } from '../duration.ts';
import { type Comparison, isDasi, type Outcome } from './compare.ts';

interface Column {
  heading: string;
  meaning: string;
  cell(outcome: Outcome): string;
}

/** Stands before the name of a row that is dasi. */
export const MARK = '*';

/** What the terminal and the page both show of each strategy. */
export function columnsOf({ scenario, results }: Comparison): Column[] {
  const isJob = 'count' in scenario.arrivals;
  const lostAfter = deadlineOf(scenario);
  const inTime =
    lostAfter < Infinity
      ? `did not succeed within ${formatDuration(lostAfter)}`
      : 'never succeeded';
  const poison = scenario.dependency.poisonShare ? ', of those that could' : '';
  const columns: Column[] = [
    {
      heading: 'Lost',
      meaning: `calls that ${inTime}${poison}`,
      cell: ({ lost }) => percent(lost),
    },
    {
      heading: 'Load',
      meaning: 'requests sent for each call; 1× is one each',
      cell: ({ load }) => `${load.toFixed(2)}×`,
    },
    {
      heading: 'Peak',
      meaning: 'retries a second, at the busiest moment',
      cell: ({ peak }) => `${Math.round(peak).toLocaleString('en-US')}/s`,
    },
  ];
  if (!isJob) return [...columns, percentile('p50', 'half'), percentile('p99', '99%')];
  columns.push({
    heading: 'Finish',
    meaning: 'time until every call had succeeded or given up; giving up is quick, so see Lost',
    cell: finish,
  });
  const ideal = results[0]?.ideal;
  if (ideal === undefined) return columns;
  const meaning = "time that the job would take a client that knew the dependency's limits";
  return [...columns, { heading: 'Ideal', meaning, cell: () => formatDuration(ideal) }];
}

function percentile(heading: 'p50' | 'p99', share: string): Column {
  return {
    heading,
    meaning: `${share} of the calls that succeeded took at most this long`,
    cell: ({ latency }) => (latency ? formatDuration(latency[heading]) : '-'),
  };
}

function finish({ duration, unfinished }: Outcome): string {
  return unfinished ? 'cut off' : formatDuration(duration);
}

/** Never rounds a few to none, or nearly all to all. */
export function percent(share: number): string {
  if (share === 0 || share === 1) return `${share * 100}%`;
  if (share < 0.001) return '<0.1%';
  return `${Math.min(share * 100, 99.9).toFixed(1)}%`;
}

/** The headings, and then a row for each strategy. */
export function tabulate(comparison: Comparison): string[][] {
  const columns = columnsOf(comparison);
  return [
    ['Strategy', ...columns.map(({ heading }) => heading)],
    ...comparison.results.map((outcome) => [
      outcome.strategy,
      ...columns.map(({ cell }) => cell(outcome)),
    ]),
  ];
}

/** What the marked rows and each column mean. */
export function legendOf(comparison: Comparison): [term: string, meaning: string][] {
  const flags = comparison.results.filter(isDasi).length > 1 ? ', and with your flags' : '';
  return [
    [MARK, `dasi with its defaults${flags}; the other rows are plain retry loops`],
    ...columnsOf(comparison).map(({ heading, meaning }): [string, string] => [heading, meaning]),
  ];
}

/** A sentence for each run that was cut off. */
export function cutOffs({ results }: Comparison): string[] {
  return results
    .filter(({ unfinished }) => unfinished)
    .map(({ strategy, duration, unfinished, calls }) => {
      const share = `${unfinished.toLocaleString('en-US')} of ${calls.toLocaleString('en-US')}`;
      return `The run of "${strategy}" was cut off after ${formatDuration(duration)}, with ${share} calls unfinished. They count as lost.`;
    });
}

/** What was simulated, in one line. */
export function summarise({ scenario, seed, results }: Comparison): string {
  const size = `${results[0]?.calls.toLocaleString('en-US')} calls, seed ${seed}`;
  return scenario.description ? `${scenario.description} (${size})` : size;
}
