// Type-checks every ```ts block of the manual as a module of its own. A comment directly above a
// block, `<!-- declare const sku: string; -->`, supplies the names that the block takes as given.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';
import { pages } from './pages.ts';

const SAMPLE = /(?:<!--((?:(?!-->)[\s\S])*)-->\n+)?^```ts\n([\s\S]*?)^```/gm;

const samples = new Map<string, string>();
for (const page of pages) {
  const text = readFileSync(page, 'utf8');
  for (const { 1: given = '', 2: code, index } of text.matchAll(SAMPLE)) {
    const line = text.slice(0, index).split('\n').length;
    samples.set(resolve(`${page}.line-${line}.ts`), `${given}\n${code}\nexport {};`);
  }
}

const { options } = ts.parseJsonConfigFileContent(
  ts.readConfigFile('tsconfig.json', ts.sys.readFile).config,
  ts.sys,
  process.cwd(),
);
options.paths = { dasi: [resolve('src/index.ts')], 'dasi/*': [resolve('src/*.ts')] };
const host = ts.createCompilerHost(options);
host.readFile = (file) => samples.get(file) ?? ts.sys.readFile(file);
const program = ts.createProgram([...samples.keys()], options, host);

test.each(pages)('the samples in %s compile', (page) => {
  const problems = [...samples.keys()]
    .filter((file) => file.startsWith(resolve(page)))
    .flatMap((file) => ts.getPreEmitDiagnostics(program, program.getSourceFile(file)));
  expect(ts.formatDiagnostics(problems, host)).toBe('');
});
