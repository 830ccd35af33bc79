// npm run bench [-- suite ...] [--only words-of-a-title] [--rounds N]
import { fork } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { type Comparison, type Figures, printTable, type Suite } from './harness.ts';

const folder = new URL('suites/', import.meta.url);
const known = readdirSync(folder).map((file) => file.replace(/\.ts$/, ''));
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { only: { type: 'string', default: '' }, rounds: { type: 'string' } },
});

function runOnce(file: string, title: string, name: string, context: unknown): Promise<Figures> {
  const args = [file, title, name, JSON.stringify(context ?? null)];
  const child = fork(new URL('contender.ts', import.meta.url), args, {
    execArgv: ['--expose-gc', '--import', 'tsx'],
  });
  return new Promise((resolve, reject) => {
    let figures: Figures | undefined;
    child.on('message', (message) => {
      figures = message as Figures;
    });
    child.on('close', () => (figures ? resolve(figures) : reject(new Error(`${name} failed`))));
  });
}

function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;
}

async function compare(
  file: string,
  comparison: Comparison<unknown>,
  context: unknown,
): Promise<void> {
  const { title, contenders, rounds = 5 } = comparison;
  const runs = Object.keys(contenders).map((name) => ({ name, figures: [] as Figures[] }));
  // Interleaved, so that a noisy minute does not fall on one contender.
  for (let round = 0; round < Number(flags.rounds ?? rounds); round++) {
    for (const { name, figures } of runs) figures.push(await runOnce(file, title, name, context));
  }
  const headings = Object.keys(runs[0]?.figures[0] ?? {});
  const medians = runs.map(({ figures }) =>
    headings.map((heading) => median(figures.map((each) => each[heading] ?? NaN))),
  );
  printTable(title, [
    ['', ...headings, `ratio to ${runs[0]?.name}`],
    ...medians.map((row, at) => [
      runs[at]?.name ?? '',
      ...row,
      (row[0] ?? NaN) / (medians[0]?.[0] ?? NaN),
    ]),
  ]);
}

const unknown = positionals.find((name) => !known.includes(name));
if (unknown) throw new Error(`No suite named ${unknown}. The suites are: ${known.join(', ')}`);

console.log(`Node ${process.version}, ${process.arch}, ${cpus().length} × ${cpus()[0]?.model}`);
for (const name of positionals.length ? positionals : known) {
  console.log(`\n## ${name}`);
  const file = new URL(`${name}.ts`, folder).href;
  const suite: Suite<unknown> = (await import(file)).default;
  const shared = await suite.setUp?.();
  try {
    for (const comparison of suite.comparisons ?? []) {
      if (comparison.title.includes(flags.only)) await compare(file, comparison, shared?.context);
    }
    if (!flags.only) await suite.report?.();
  } finally {
    await shared?.tearDown();
  }
}
