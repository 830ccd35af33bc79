import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { BIN } from './bin.ts';
import { workspace } from './workspace.ts';

describe('help', () => {
  test.each(['', 'run', 'plan', 'simulate'])('dasi %s --help has examples', async (name) => {
    const result = await workspace().dasi(...(name ? [name] : []), '--help');
    expect(result.status).toBe(0);
    expect(result.stdout).toContain(`Examples:\n  dasi ${name}`);
  });

  test('the manual covers every flag', async () => {
    const { stdout } = await workspace().shell('for c in run plan simulate; do dasi $c -h; done');
    const manual = readFileSync('docs/reference/command.md', 'utf8');
    expect(stdout.match(/--[a-z-]+/g)?.filter((flag) => !manual.includes(`\`${flag}`))).toEqual([]);
  });

  test('whose reader has left ends quietly', async () => {
    const { child, ended } = workspace().launch(['run', '--help']);
    child.stdout?.destroy();
    expect((await ended).stderr).toBe('');
  });

  test('--version', async () => {
    expect((await workspace().dasi('--version')).stdout).toBe(`${manifest.version}\n`);
  });
});

test.each([
  ['', 'Usage: dasi'],
  ['walk', "unknown command 'walk'"],
  ['run', "missing required argument 'command'"],
  ['run --max-atempts 2 touch ran', 'Did you mean --max-attempts?'],
  ['run --', "missing required argument 'command'"],
  ['run --max-atempts 2 -- touch ran', 'Did you mean --max-attempts?'],
  ['run --base-delay 5 -- touch ran', /--base-delay.*'5'.*with its unit/],
  ['run --kill-after -- touch ran', /--kill-after.*'--'/],
  ['run --stream=no -- touch ran', "unknown option '--stream=no'"],
  ['run --base-delay 5 touch ran', /--base-delay.*'5'.*with its unit/],
  ['run --max-attempts 0 touch ran', /--max-attempts.*whole number, 1 or more/],
  ['run --attempt-timeout 0s touch ran', /--attempt-timeout.*a duration above 0/],
  ['run --retry-on 1,,256 touch ran', /--retry-on.*from 1 to 255/],
  ['run --retry-on 3 --stop-on 3 touch ran', '3 is in both --retry-on and --stop-on'],
  [
    'run --retry-on-output ( touch ran',
    /--retry-on-output.*regular expression \(Unterminated group/,
  ],
  ['run --stop-on-output= touch ran', /--stop-on-output.*not empty/],
  ['run --stop-on-output -- touch ran', /--stop-on-output.*not empty/],
  ['run --min-delay 2s --max-delay 1s touch ran', '--min-delay is above --max-delay'],
  ['plan --factor fast', /--factor.*'fast'/],
  ['plan --jitter some', /--jitter.*full, equal, none/],
  ['plan --jitter ,1', '--jitter'],
  ['plan --backoff 1s,2', '--backoff'],
  ['plan --backoff 1s --factor 2', '--backoff replaces --base-delay and --factor'],
  ['simulate herd --seed 1.5', /--seed.*whole number/],
  ['simulate contention --min-delay 1m', '--min-delay is above --max-delay'],
  ['simulate toString', /no such file or scenario.*overload/],
  ['simulate --html ran', '--html needs a scenario'],
  ['simulate a.json --html ./a.json', '--html would overwrite a.json'],
  ['simulate contention --html no/such/folder', /--html.*no\/such\/folder/],
])('dasi %s exits 2, and names the cause', async (line, cause) => {
  const { dasi, folder } = workspace();
  const { status, stderr } = await dasi(...line.split(' ').filter(Boolean));
  expect(stderr).toMatch(cause);
  expect([status, readdirSync(folder)]).toEqual([2, []]);
});

describe('plan', () => {
  test('prints what the manual shows', async () => {
    const [, line = '', shown] =
      /\$ dasi (plan.*)\n([^`]*)```/.exec(readFileSync('docs/reference/command.md', 'utf8')) ?? [];
    expect((await workspace().dasi(...line.split(' '))).stdout).toBe(shown);
  });

  test('--json', async () => {
    const flags = '--backoff 1s,1m --jitter 1,1.5 --max-attempts 3 --json'.split(' ');
    expect(JSON.parse((await workspace().dasi('plan', ...flags)).stdout)).toEqual({
      retries: 2,
      waits: [
        { retry: 1, least: 1000, most: 1500 },
        { retry: 2, least: 60_000, most: 90_000 },
      ],
      total: { least: 61_000, mean: 76_250, most: 91_500 },
      meanIsEstimate: false,
      worstCase: null,
    });
  });

  test.each([
    ['1', /^One attempt, and no retry/],
    ['Infinity', /1001\+.*No limit on attempts or time/s],
  ])('--max-attempts %s', async (count, expected) => {
    expect((await workspace().dasi('plan', '--max-attempts', count)).stdout).toMatch(expected);
  });
});

describe('the bundle', () => {
  test('run loads no package, and neither the simulator nor the charts', async () => {
    const { launch, path } = workspace();
    const spy = `process.on('exit', () => console.error(JSON.stringify(Object.keys(require.cache))))`;
    writeFileSync(path('spy.cjs'), spy);
    const env = { NODE_OPTIONS: '--require ./spy.cjs' };
    const loaded = JSON.parse(
      (await launch(['run', '-q', '--factor=3', '--', 'true'], { env }).ended).stderr,
    ).filter((file) => basename(file) !== 'spy.cjs');
    expect(loaded).toContain(BIN);
    for (const file of loaded) {
      expect(dirname(file)).toBe(dirname(BIN));
      expect(readFileSync(file, 'utf8')).not.toMatch(/failureShare|uPlot/);
    }
  });

  test.each(['commander', 'uplot'])('ships the licence of %s', (name) => {
    expect(readFileSync(join(dirname(BIN), `licenses/${name}.txt`), 'utf8')).toBe(
      readFileSync(`node_modules/${name}/LICENSE`, 'utf8'),
    );
  });
});
