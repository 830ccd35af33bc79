import { formatDuration } from '../duration.ts';
import { formatTable, print, printJson } from '../output.ts';
import { type ScheduleFlags, toPolicy } from '../policy.ts';
import { makePlan, type Plan, type Wait } from './plan.ts';

const BAR_WIDTH = 40;

/** `dasi plan` */
export function planCommand(flags: ScheduleFlags & { json?: boolean }): Promise<void> {
  const { json, ...schedule } = flags;
  const plan = makePlan(toPolicy(schedule));
  return json ? printJson(plan) : print(describe(plan));
}

function describe(plan: Plan): string {
  const { waits, total, meanIsEstimate, worstCase } = plan;
  if (waits.length === 0) return 'One attempt, and no retry.';
  const mean = `${meanIsEstimate ? 'about ' : ''}${formatDuration(total.mean)}`;
  const lines = [
    formatTable([['Retry', 'Least', 'Most'], ...rows(plan)], [3]),
    '',
    total.most === Infinity
      ? 'No limit on attempts or time.'
      : `Total wait: least ${formatDuration(total.least)}, mean ${mean}, most ${formatDuration(total.most)}`,
  ];
  if (worstCase < Infinity) lines.push(`With the attempts: at most ${formatDuration(worstCase)}`);
  return lines.join('\n');
}

/** Retries in a row that have the same range share a line. */
function rows({ waits, retries }: Plan): string[][] {
  const longest = Math.max(...waits.map((wait) => wait.most));
  const firsts = waits.filter(
    ({ least, most }, at) => least !== waits[at - 1]?.least || most !== waits[at - 1]?.most,
  );
  const lines = firsts.map((wait, at) => [
    span(wait.retry, (firsts[at + 1]?.retry ?? waits.length + 1) - 1),
    formatDuration(wait.least),
    formatDuration(wait.most),
    bar(wait, longest),
  ]);
  if (retries > waits.length) lines.push([span(waits.length + 1, retries), '…', '…']);
  return lines;
}

function span(first: number, last: number): string {
  if (last === Infinity) return `${first}+`;
  return first === last ? `${first}` : `${first}-${last}`;
}

/** Solid for the part of the wait that is certain, and shaded for the jitter. */
function bar({ least, most }: Wait, longest: number): string {
  const cells = (ms: number): number => ms && Math.ceil((ms / longest) * BAR_WIDTH);
  return '█'.repeat(cells(least)).padEnd(cells(most), '░');
}
