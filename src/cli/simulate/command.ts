import { writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { scenarios } from '../../simulate.ts';
import { ExitError, problemOf, STATUS } from '../exit.ts';
import { formatTable, log, print, printable, printJson } from '../output.ts';
import { renderReport } from '../report/render.ts';
import { type Comparison, compare, isDasi, type Options } from './compare.ts';
import { loadScenario } from './load.ts';
import { Progress } from './progress.ts';
import { cutOffs, legendOf, MARK, summarise, tabulate } from './table.ts';

interface SimulateFlags extends Options {
  seed: number;
  json?: boolean;
  html?: string;
}

/** `dasi simulate` */
export async function simulateCommand(
  name: string | undefined,
  flags: SimulateFlags,
): Promise<void> {
  const { seed, json, html, ...options } = flags;
  if (name === undefined) {
    if (html !== undefined)
      throw new ExitError(STATUS.usage, '--html needs a scenario to report on');
    return json ? printJson(scenarios) : print(listScenarios());
  }
  if (html !== undefined && resolve(html) === resolve(name)) {
    throw new ExitError(STATUS.usage, `--html would overwrite ${name}`);
  }

  const scenario = await loadScenario(name);
  // Nobody reads the stacks of simulated failures, and they take a third of the time.
  Error.stackTraceLimit = 0;
  const progress = new Progress();
  const results = await compare(scenario, options, seed, progress.show.bind(progress)).finally(() =>
    progress.clear(),
  );
  if (results[0]?.calls === 0) {
    const hint = 'arrivals.rate is per second, and arrivals.duration is in milliseconds';
    throw new ExitError(STATUS.usage, `${name}: no call arrived; ${hint}`);
  }
  const comparison = { name, scenario, seed, results };
  // The page comes first, since a reader that leaves early, as `head` does, ends dasi.
  try {
    if (html !== undefined) await writeFile(html, renderReport(comparison));
  } catch (error) {
    throw new ExitError(STATUS.usage, `--html: ${problemOf(error)}`);
  } finally {
    await (json ? printJson(comparison) : print(describe(comparison)));
    if (json) for (const cutOff of cutOffs(comparison)) await log(`dasi: ${cutOff}\n`);
  }
}

function listScenarios(): string {
  const rows = Object.entries(scenarios).map(([name, { description }]) => [name, description]);
  return `${formatTable(rows, [0, 1])}\n\nRun one with: dasi simulate overload --html report.html`;
}

function describe(comparison: Comparison): string {
  const marks = ['', ...comparison.results.map((outcome) => (isDasi(outcome) ? MARK : ''))];
  const rows = tabulate(comparison).map(([name, ...cells], at) => [
    `${marks[at] || ' '} ${name}`,
    ...cells,
  ]);
  return [
    printable(`${comparison.name}: ${summarise(comparison)}`),
    formatTable(rows, [0]),
    cutOffs(comparison).join('\n'),
    formatTable(legendOf(comparison), [0, 1]),
  ]
    .filter(Boolean)
    .join('\n\n');
}
