import { execFileSync, type StdioOptions } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scenarios } from 'dasi/simulate';
import { BIN } from '../../test/cli/bin.ts';
import { tempFolder } from '../../test/support/process.ts';
import { type Comparison, printTable, type Suite } from '../harness.ts';

const STARTS = 15;

/** CommonJS, which starts sooner than a module does. */
const SCRIPTS = {
  'bare.cjs': `require('node:child_process').spawn('true', { stdio: 'inherit' });`,
  'peak.cjs': `process.on('exit', () => console.error(process.resourceUsage().maxRSS));`,
};

function milliseconds(work: () => unknown): number {
  const began = performance.now();
  work();
  return performance.now() - began;
}

function startUp(title: string, flags: string[], stdio: StdioOptions): Comparison<string> {
  // Settings such as NODE_EXTRA_CA_CERTS slow Node's own start, which would flatter the ratio.
  const env = { PATH: process.env.PATH };
  const fastest = async (args: string[]) => {
    const start = () => milliseconds(() => execFileSync(process.execPath, args, { stdio, env }));
    return { [`ms, best of ${STARTS}`]: Math.min(...Array.from({ length: STARTS }, start)) };
  };
  return {
    title,
    contenders: {
      'a bare Node script': (folder) => fastest([join(folder, 'bare.cjs')]),
      'dasi run': () => fastest([BIN, 'run', ...flags, '--', 'true']),
    },
  };
}

/** The first attempt reads everything and fails, so that the second is fed from the spool. */
function piping(megabytes: number) {
  return async (folder: string) => {
    const line = `head -c ${megabytes}000000 /dev/zero |
      "$0" -r "$1" "$2" run -q --base-delay 0 -- \\
        sh -c 'test $DASI_ATTEMPT = 2 && exec cat; cat > /dev/null; exit 1' | wc -c`;
    const args = ['-c', `{ ${line}; } 2>&1`, process.execPath, join(folder, 'peak.cjs'), BIN];
    const began = performance.now();
    const [peak = NaN, bytes] = execFileSync('sh', args).toString().trim().split(/\s+/).map(Number);
    if (bytes !== megabytes * 1e6) throw new Error(`${bytes} bytes came out`);
    return { 'peak resident MB': peak / 1024, seconds: (performance.now() - began) / 1000 };
  };
}

export default {
  async setUp() {
    const folder = tempFolder('bench');
    for (const [name, code] of Object.entries(SCRIPTS)) writeFileSync(join(folder, name), code);
    return { context: folder, tearDown: () => rmSync(folder, { recursive: true }) };
  },
  comparisons: [
    startUp('Running `true` between pipes', [], 'pipe'),
    startUp('Running `true` with nothing to spool, as on a terminal', ['--stream'], 'ignore'),
    {
      title: 'Piping through `dasi run`, with one retry',
      rounds: 1,
      contenders: { '100 MB': piping(100), '1 GB': piping(1000) },
    },
  ],
  async report() {
    const rows = Object.keys(scenarios).map((name) => [
      name,
      milliseconds(() =>
        execFileSync(process.execPath, [BIN, 'simulate', name], { stdio: 'pipe' }),
      ) / 1000,
    ]);
    printTable('`dasi simulate`, all strategies', [['scenario', 'seconds'], ...rows]);
  },
} satisfies Suite<string>;
