// Uses the package as its users do: packed, installed into an empty project, run and type-checked.
import { execFile } from 'node:child_process';
import {
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tempFolder } from '../support/process.ts';
import { brokenLinks, pages } from './pages.ts';

const root = tempFolder('package');
const JEST = join(root, 'jest/node_modules/jest/bin/jest.js');
const tool = (name) => resolve('node_modules/.bin', name);
const manifest = JSON.parse(readFileSync('package.json', 'utf8'));

async function run(cwd, program, ...args) {
  const { stdout } = await promisify(execFile)(program, args, { cwd }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

const install = (cwd, ...specs) =>
  run(cwd, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...specs);

const [imports, ...body] = /```ts\n(.*?)```/s
  .exec(readFileSync('README.md', 'utf8'))[1]
  .split('\n\n');
const GIVEN = `
const url = 'data:,shipped';
const skus = ['a', 'bc'];
let calls = 0;
async function getStock(sku: string, signal: AbortSignal): Promise<number> {
  signal.throwIfAborted();
  if (++calls < 3) throw new Error('down');
  return sku.length;
}`;
const REPORT = "console.log([stock, await response.text(), levels].join(' '));";
const REPORTED = '6 shipped 1,2';
const EXAMPLE = `${imports}${GIVEN}\nexport async function main() {${body.join('\n')}${REPORT}}\n`;

async function copyOfProject(name) {
  const copy = join(root, name);
  const files = await run('.', 'git', 'ls-files', '--cached', '--others', '--exclude-standard');
  for (const file of files.trim().split('\n')) cpSync(file, join(copy, file));
  return copy;
}

let tarball: string;
beforeAll(async () => {
  // Packing builds again, and other tests are using this project's build.
  const copy = await copyOfProject('packed');
  symlinkSync(resolve('node_modules'), join(copy, 'node_modules'));
  await run(copy, 'npm', 'pack', '--pack-destination', root);
  tarball = join(root, `dasi-${manifest.version}.tgz`);
});
beforeAll(() => install(root, '--prefix', 'jest', 'jest@30.0.5'));
afterAll(() => rmSync(root, { recursive: true, force: true }));

test('the tarball is under 500 kB, and clean under publint and arethetypeswrong', async () => {
  expect(statSync(tarball).size).toBeLessThan(500_000);
  expect(await run('.', tool('publint'), tarball, '--strict')).toContain('All good');
  expect(await run('.', tool('attw'), tarball)).toContain('No problems found');
});

async function gitUrl() {
  const clone = await copyOfProject('repository');
  await run(clone, 'git', 'init');
  await run(clone, 'git', 'add', '.');
  await run(
    clone,
    'git',
    '-c',
    'user.name=test',
    '-c',
    'user.email=test@example.com',
    'commit',
    '-m',
    'test',
  );
  return `git+file://${clone}`;
}

describe.each([
  ['tarball', () => tarball],
  ['git', gitUrl],
])('installed from a %s', (name, source) => {
  const project = join(root, name);
  const node = (...args) => run(project, process.execPath, ...args);

  /** Compiles the README's example for one kind of module, and gives the output's path. */
  async function compile(file, code) {
    writeFileSync(join(project, file), code);
    const flags = '--strict --module nodenext --target es2022 --skipDefaultLibCheck';
    await run(project, tool('tsc'), file, ...flags.split(' '));
    return file.replace(/ts$/, 'js');
  }

  beforeAll(async () => {
    mkdirSync(project);
    writeFileSync(join(project, 'package.json'), '{}');
    await install(project, await source());
  });

  test('brings nothing else, and has its command', async () => {
    expect(readdirSync(join(project, 'node_modules')).filter((entry) => entry[0] !== '.')).toEqual([
      'dasi',
    ]);
    expect(await run(project, 'node_modules/.bin/dasi', '--version')).toContain(manifest.version);
  });

  test('carries the manual, and all that its pages link to', () => {
    const installed = join(project, 'node_modules/dasi');
    // The page on architecture is for a checkout, and links to the source.
    const manual = pages.filter((page) => page !== 'docs/architecture.md');
    expect(manual.flatMap((page) => brokenLinks(join(installed, page)))).toEqual([]);
  });

  test.each(['example.mts', 'example.cts'])(
    "runs and type-checks the README's example as %s",
    async (file) => {
      expect(await node(await compile(file, `${EXAMPLE}main();`))).toBe(`${REPORTED}\n`);
    },
  );

  test('loads one copy for import and require, and true CommonJS where it must', async () => {
    const compare =
      "import('dasi').then(({ retry }) => console.log(retry === require('dasi').retry))";
    expect(await node('--eval', compare)).toBe('true\n');
    expect(await node('--no-experimental-require-module', '--eval', compare)).toBe('false\n');
  });

  test("runs the README's example under Jest", async () => {
    const example = await compile('under-jest.cts', EXAMPLE);
    writeFileSync(
      join(project, 'example.test.js'),
      `test('example', async () => {
        const log = jest.spyOn(console, 'log').mockImplementation();
        await require('./${example}').main();
        expect(log).toHaveBeenCalledWith('${REPORTED}');
      });`,
    );
    expect(JSON.parse(await node(JEST, '--json')).numPassedTests).toBe(1);
  });
});

test('every entry loads both ways, with the same names', async () => {
  const entries = Object.keys(manifest.exports).filter((entry) => !entry.endsWith('.json'));
  const script = `(async () => {
    for (const entry of ${JSON.stringify(entries.map((entry) => join('dasi', entry)))}) {
      console.log(Object.keys(await import(entry)).sort().join() === Object.keys(require(entry)).sort().join());
    }
  })()`;
  const output = await run(
    '.',
    process.execPath,
    '--no-experimental-require-module',
    '--eval',
    script,
  );
  expect(output).toBe('true\n'.repeat(entries.length));
});
