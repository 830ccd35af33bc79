/** Figures from one process, by column heading. The first is the one that ratios compare. */
export type Figures = Record<string, number>;

/** One table of the benchmark. Each contender runs in a fresh process, once in each round. */
export interface Comparison<Context = undefined> {
  title: string;
  /** Ratios are to the first contender. */
  contenders: Record<string, (context: Context) => Promise<Figures>>;
  /** @default 5 */
  rounds?: number;
}

/** What a file in `suites/` exports by default. */
export interface Suite<Context = undefined> {
  comparisons?: Comparison<Context>[];
  /** Starts what the contenders share, such as a server. `context` reaches them as JSON. */
  setUp?(): Promise<{ context: Context; tearDown(): unknown }>;
  /** Prints results that are not timings, and so need no rounds. */
  report?(): Promise<void>;
}

/** Milliseconds of CPU time, user and system, that this process spends on `work`. */
export async function cpuTime(work: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000;
}

/** CPU time of one `call`, over `count` in a row and after a warm-up of a fifth as many. */
export async function cpuPerCall(count: number, call: () => unknown): Promise<Figures> {
  const repeat = async (times: number): Promise<void> => {
    for (let done = 0; done < times; done++) await call();
  };
  await repeat(Math.ceil(count / 5));
  return { 'CPU ns per call': ((await cpuTime(() => repeat(count))) * 1e6) / count };
}

/** Bytes of heap in use after a full collection. */
export function liveHeap(): number {
  (gc as () => void)();
  return process.memoryUsage().heapUsed;
}

/** Prints a Markdown table, with numbers to three or more significant digits. */
export function printTable(title: string, rows: (string | number)[][]): void {
  const cells = rows.map((row) =>
    row.map((cell) => (typeof cell === 'string' ? cell : round(cell))),
  );
  const widths = (cells[0] ?? []).map((_, at) =>
    Math.max(...cells.map((row) => row[at]?.length ?? 0)),
  );
  const lines = cells.map((row) => row.map((cell, at) => cell.padEnd(widths[at] ?? 0)));
  lines.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );
  console.log(`\n### ${title}\n\n${lines.map((line) => `| ${line.join(' | ')} |`).join('\n')}`);
}

function round(value: number): string {
  return value.toLocaleString(
    'en-US',
    Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );
}
