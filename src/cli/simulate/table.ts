import { formatDuration } from '../duration.ts';
import type { Comparison, Outcome } from './compare.ts';

interface Column {
  heading: string;
  meaning: string;
  cell(outcome: Outcome): string;
}

/** What the terminal and the page both show of each strategy. */
export const COLUMNS: Column[] = [
  { heading: 'Lost', meaning: 'calls with no success in time', cell: ({ lost }) => percent(lost) },
  { heading: 'Load', meaning: 'requests per call', cell: ({ load }) => `${load.toFixed(2)}×` },
  {
    heading: 'Peak',
    meaning: 'the highest rate of retries',
    cell: ({ peak }) => `${Math.round(peak).toLocaleString('en-US')}/s`,
  },
  percentile('p50', 'the median time to success'),
  percentile('p99', 'its 99th percentile'),
];

function percentile(heading: 'p50' | 'p99', meaning: string): Column {
  return {
    heading,
    meaning,
    cell: ({ latency }) => (latency ? formatDuration(latency[heading]) : '-'),
  };
}

/** Never rounds a few to none, or nearly all to all. */
export function percent(share: number): string {
  if (share === 0 || share === 1) return `${share * 100}%`;
  if (share < 0.001) return '<0.1%';
  return `${Math.min(share * 100, 99.9).toFixed(1)}%`;
}

/** The headings, and then a row for each strategy. */
export function tabulate(results: Outcome[]): string[][] {
  return [
    ['Strategy', ...COLUMNS.map(({ heading }) => heading)],
    ...results.map((outcome) => [outcome.strategy, ...COLUMNS.map(({ cell }) => cell(outcome))]),
  ];
}

/** What was simulated, in one line. */
export function summarise({ scenario, seed, results }: Comparison): string {
  const size = `${results[0]?.calls.toLocaleString('en-US')} calls, seed ${seed}`;
  return scenario.description ? `${scenario.description} (${size})` : size;
}
