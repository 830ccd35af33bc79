// The report's script. It runs in the browser.
import uPlot from 'uplot';
import { formatDuration } from '../duration.ts';
import type { Chart } from './charts.ts';

const HEIGHT = 170;
const ROUND_SECONDS = [
  0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600,
];

const charts = [...document.querySelectorAll<HTMLElement>('[data-chart]')].map((element) => ({
  element,
  ...(JSON.parse(element.dataset.chart as string) as Chart),
}));

/** Looked up at each drawing, so that charts follow the colour scheme. */
function colour(name: string): () => string {
  return () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
}

function largest(kind: Chart['kind'], ...columns: number[]): number {
  const alike = charts.filter((chart) => chart.kind === kind);
  return Math.max(...alike.flatMap(({ data }) => columns.flatMap((column) => data[column] ?? [])));
}

function axis(format: (value: number) => string, more: uPlot.Axis): uPlot.Axis {
  return {
    stroke: colour('muted'),
    font: '12px system-ui, sans-serif',
    grid: { stroke: colour('rule'), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map(format),
    ...more,
  };
}

function series(
  label: string,
  format: (value: number) => string,
  more: uPlot.Series = {},
): uPlot.Series {
  return {
    label,
    value: (_, value) => (value === null ? '' : format(value)),
    points: { show: false },
    ...more,
  };
}

const count = new Intl.NumberFormat('en-US', { notation: 'compact' }).format;
const rate = (value: number): string => `${Math.round(value)}/s`;
const time = (seconds: number): string => (seconds ? formatDuration(seconds * 1000) : '0');
const wait = (ms: number): string => time(ms / 1000);
const X_AXIS: uPlot.Axis = { size: 26, grid: { show: false } };
const Y_AXIS: uPlot.Axis = { size: 50, space: 28 };

function traffic(
  top = 1.05 * largest('traffic', 1, 2) || 1,
): Omit<uPlot.Options, 'width' | 'height'> {
  const area = (name: string): uPlot.Series =>
    series(name, rate, {
      stroke: colour(name),
      fill: colour(`${name}-fill`),
      paths: uPlot.paths.stepped?.({ align: 1 }),
    });
  return {
    series: [series('at', time), area('requests'), area('successes')],
    axes: [axis(time, { ...X_AXIS, incrs: ROUND_SECONDS, space: 56 }), axis(count, Y_AXIS)],
    scales: { x: { time: false }, y: { range: [0, top] } },
  };
}

function waits(): Omit<uPlot.Options, 'width' | 'height'> {
  const edge = (label: string): uPlot.Series =>
    series(label, wait, {
      stroke: colour('range'),
      width: 2,
      points: { show: true, size: 5, fill: colour('range') },
    });
  return {
    series: [series('retry', String), edge('most'), edge('least')],
    bands: [{ series: [1, 2], fill: colour('range-fill') }],
    axes: [axis(String, { ...X_AXIS, incrs: [1, 2, 5], space: 20 }), axis(wait, Y_AXIS)],
    scales: {
      x: { time: false, range: [0.8, largest('waits', 0) + 0.2] },
      y: { range: [0, 1.05 * largest('waits', 1) || 1] },
    },
  };
}

for (const { element, kind, data, top } of charts) {
  const size = () => ({ width: element.clientWidth, height: HEIGHT });
  const options = {
    ...{ traffic, waits }[kind](top),
    ...size(),
    cursor: { y: false, sync: { key: kind } },
  };
  const plot = new uPlot(options, data, element);
  new ResizeObserver(() => plot.setSize(size())).observe(element);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () =>
    plot.redraw(true, true),
  );
}
