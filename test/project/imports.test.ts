// Imports point inward. This table is the one in docs/architecture.md.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';

const CORE = ['backoff', 'classify', 'retry', 'traffic'];
const MAY_IMPORT = {
  backoff: [],
  classify: ['backoff'],
  retry: ['backoff', 'classify'],
  traffic: CORE,
  http: CORE,
  server: [...CORE, 'http'],
  providers: CORE,
  sql: [...CORE, 'providers'],
  redis: CORE,
  locks: [...CORE, 'providers', 'redis', 'sql'],
  queues: [...CORE, 'providers'],
  telemetry: CORE,
  testing: CORE,
  simulate: [...CORE, 'testing'],
};
const WEB_STANDARD = [...CORE, 'http', 'server', 'providers', 'testing', 'simulate'];

const folderOf = (file) => relative('src', file).split(sep)[0];
const folders = readdirSync('src').filter((name) => !name.endsWith('.ts') && name !== 'cli');

test.each(folders)('%s imports only what it may', (folder) => {
  const files = readdirSync(join('src', folder), { recursive: true }).filter((name) =>
    name.endsWith('.ts'),
  );
  const outward = files.flatMap((name) => {
    const file = join('src', folder, name);
    return ts
      .preProcessFile(readFileSync(file, 'utf8'))
      .importedFiles.map(({ fileName }) => fileName)
      .filter((target) =>
        target.startsWith('.')
          ? ![folder, ...MAY_IMPORT[folder]].includes(folderOf(join(dirname(file), target)))
          : WEB_STANDARD.includes(folder),
      )
      .map((target) => `${file} imports ${target}`);
  });
  expect(files).not.toEqual([]);
  expect(outward).toEqual([]);
});

test('no file imports itself by way of others, even for a type', () => {
  const cycles = [];
  const visited = new Set();
  function visit(file, path) {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file].join(' > '));
    if (visited.has(file)) return;
    visited.add(file);
    for (const { fileName } of ts.preProcessFile(readFileSync(file, 'utf8')).importedFiles) {
      if (/^\..*\.ts$/.test(fileName)) visit(join(dirname(file), fileName), [...path, file]);
    }
  }
  for (const name of readdirSync('src', { recursive: true })) {
    if (name.endsWith('.ts')) visit(join('src', name), []);
  }
  expect(visited.size).toBeGreaterThan(100);
  expect(cycles).toEqual([]);
});

test("the web-standard folders compile without Node's types", () => {
  const { options } = ts.parseJsonConfigFileContent(
    ts.readConfigFile('tsconfig.json', ts.sys.readFile).config,
    ts.sys,
    '.',
  );
  const entries = ['index', 'http', 'server', 'providers', 'testing', 'simulate'].map(
    (name) => `src/${name}.ts`,
  );
  const problems = ts.getPreEmitDiagnostics(ts.createProgram(entries, { ...options, types: [] }));
  expect(ts.formatDiagnostics(problems, ts.createCompilerHost(options))).toBe('');
});
