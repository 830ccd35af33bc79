import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { scenarios, simulate } from 'dasi/simulate';
import { describe, expect, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { workspace } from './workspace.ts';

const SMALL = {
  description: 'Café',
  arrivals: { rate: 20, duration: 5000 },
  dependency: { failureShare: 0.5 },
};
const CLEAN = JSON.stringify(SMALL, null, 2);

function simulateFile(content: string | Buffer | object, ...flags: string[]) {
  const { dasi, path } = workspace();
  const isText = typeof content === 'string' || Buffer.isBuffer(content);
  writeFileSync(path('s.json'), isText ? content : JSON.stringify(content));
  return dasi('simulate', 's.json', ...flags);
}

async function resultsOf(scenario: object, ...flags: string[]) {
  const { results } = JSON.parse((await simulateFile(scenario, '--json', ...flags)).stdout);
  return Object.fromEntries(results.map((each) => [each.strategy, each]));
}

test('with no name, the scenarios are listed', async () => {
  const { dasi } = workspace();
  const { stdout } = await dasi('simulate');
  for (const [name, { description }] of Object.entries(scenarios)) {
    expect(stdout.replace(/ +/g, ' ')).toContain(`${name} ${description}\n`);
  }
  expect(JSON.parse((await dasi('simulate', '--json')).stdout)).toEqual(scenarios);
});

test('the table has a row for each strategy', async () => {
  const { status, stdout } = await workspace().dasi('simulate', 'herd');
  const rows = stdout
    .split('\n\n')[1]
    .split('\n')
    .map((row) => row.trim().split(/ {2,}/));
  expect(status).toBe(0);
  expect(rows.slice(0, 2)).toEqual([
    ['Strategy', 'Lost', 'Load', 'Peak', 'Finish', 'Ideal'],
    ['no retry', '100%', '1.00×', '0/s', '20ms', '6.77s'],
  ]);
  expect(rows.slice(2).map(([name]) => name)).toEqual([
    'fixed delay',
    'exponential',
    'equal jitter',
    'full jitter',
    'decorrelated jitter',
    '* dasi',
  ]);
});

test("a stream's table has percentiles, and every column and mark is explained", async () => {
  const { stdout } = await simulateFile({ ...SMALL, lostAfter: 5000 }, '--max-attempts', '2');
  const [, table, legend] = stdout.split('\n\n');
  expect(table).toMatch(/^ +Strategy +Lost +Load +Peak +p50 +p99\n/);
  expect(table.match(/^\* \D+?(?= {2})/gm)).toEqual(['* dasi', '* your flags']);
  expect(legend.match(/^\S+/gm)).toEqual(['*', 'Lost', 'Load', 'Peak', 'p50', 'p99']);
  expect(legend).toContain('did not succeed within 5s');
});

test('a long job on a healthy server loses nothing, and shows its time to finish', async () => {
  const job = { arrivals: { count: 3000 }, options: { concurrency: 20 } };
  const { stdout } = await simulateFile({ ...job, dependency: { latency: 10_000 } });
  expect(stdout).toMatch(/full jitter +0% +1\.00× +0\/s +25m +10s\n/);
  expect(stdout).not.toContain('cut off');
});

test('a run that is cut off says so, also beside JSON', async () => {
  const stuck = {
    arrivals: { count: 3 },
    dependency: { queue: { rate: 1, stalls: [{ from: 0 }] } },
  };
  const sentence = 'The run of "no retry" was cut off after 20m, with 3 of 3 calls unfinished.';
  const { stdout } = await simulateFile(stuck);
  expect(stdout).toMatch(/no retry +100% .* cut off\n/);
  expect(stdout).toContain(sentence);
  expect((await simulateFile(stuck, '--json')).stderr).toContain(sentence);
});

test("the figures are the library's, for the seed and the flags given", async () => {
  const flags = '--seed 7 --max-attempts 2 --no-pacing --breaker --concurrency 3'.split(' ');
  const results = await resultsOf(SMALL, ...flags);
  const strategy = { maxAttempts: 2, pacing: false, breaker: true, concurrency: 3 };
  expect(results['your flags'].options).toEqual(strategy);
  const figures = async (options) => JSON.parse(JSON.stringify(await simulate(SMALL, options)));
  expect(results['your flags']).toMatchObject(await figures({ strategy, seed: 7 }));
  expect(results.dasi).toMatchObject(await figures({ seed: 7 }));
});

test('the plain strategies are neither paced nor kept from nesting', async () => {
  const dead = { arrivals: { count: 5 }, layers: 2, dependency: { failureShare: 1 } };
  const results = await resultsOf(dead);
  expect(results['full jitter'].load).toBe(64);
  expect(results.dasi.load).toBeLessThanOrEqual(8);
});

test("a scenario's list of waits suits every strategy", async () => {
  const results = await resultsOf({ ...SMALL, options: { backoff: [700, 3000] } });
  expect(results['fixed delay'].options.baseDelay).toBe(700);
  expect(results['decorrelated jitter'].options.baseDelay).toBe(700);
});

test('a long run shows progress on stderr', async () => {
  const { launch, path } = workspace();
  const huge = { arrivals: { rate: 5000, duration: 100_000 }, dependency: { failureShare: 1 } };
  writeFileSync(path('s.json'), JSON.stringify(huge));
  const { seen } = launch(['simulate', 's.json']);
  expect(await waitFor('progress', () => seen.stderr)).toMatch(/^dasi: \d+% simulated/);
  expect(seen.stdout).toBe('');
});

test('a run that is bound to pass the limit on requests is refused before it begins', async () => {
  const deep = { arrivals: { count: 100_000 }, layers: 3, dependency: { failureShare: 1 } };
  const { status, stdout, stderr } = await simulateFile(deep);
  expect([status, stdout]).toEqual([2, '']);
  expect(stderr).toMatch(/^dasi: with fixed delay, the run would pass the limit of 5000000 /);
});

test('the page is written even if nobody reads the table', async () => {
  const { launch, path } = workspace();
  writeFileSync(path('s.json'), CLEAN);
  const { child } = launch(['simulate', 's.json', '--html', 'page.html']);
  child.stdout.destroy();
  await once(child, 'exit');
  expect(readFileSync(path('page.html'), 'utf8')).toContain('Café');
});

describe('a file', () => {
  test('with a byte order mark and CRLF reads like a clean one', async () => {
    const saved = await simulateFile(`\uFEFF${CLEAN.replaceAll('\n', '\r\n')}\r\n`);
    expect(saved.stdout).toContain('s.json: Café');
    expect(saved.stdout).toBe((await simulateFile(CLEAN)).stdout);
  });

  test('from the manual runs', async () => {
    const [, sample] =
      /```json\n([^`]*)```/.exec(readFileSync('docs/reference/command.md', 'utf8')) ?? [];
    expect(await simulateFile(sample)).toMatchObject({ status: 0 });
  });

  test('cannot send escape codes to the terminal', async () => {
    const described = await simulateFile({ ...SMALL, description: '\x1b[2Jhello' });
    const misspelt = await simulateFile({ ...SMALL, '\x1b[2J': 1 });
    for (const text of [described.stdout, misspelt.stderr]) expect(text).toContain(' [2J');
  });

  test.each([
    ['a wrong value', { ...SMALL, dependency: { failureShare: 20 } }, 'dependency.failureShare'],
    ['a misspelt key', { ...SMALL, arrivals: { rate: 1, durtion: 1 } }, 'arrivals.durtion'],
    ['a null', { ...SMALL, description: null }, 'description must not be null'],
    [
      'seconds for milliseconds',
      { ...SMALL, arrivals: { rate: 1, duration: 5 } },
      /no call arrived.*milliseconds/,
    ],
    ['too many calls', { ...SMALL, arrivals: { rate: 1e9, duration: 1000 } }, /limit is \d+/],
    ['a trailing comma', CLEAN.replace('5000', '5000,'), /not JSON: .* on line 6\n/],
    ['nothing in it', '', 'not JSON'],
    ['UTF-16', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le'), 'not UTF-8'],
    ['too many bytes', CLEAN.padEnd(1_000_001), 'at most 1 MB'],
  ])('with %s is refused', async (_, content, cause) => {
    const { status, stdout, stderr } = await simulateFile(content);
    expect([status, stdout]).toEqual([2, '']);
    expect(stderr).toMatch(/^dasi: s\.json: /);
    expect(stderr).toMatch(cause);
  });
});
