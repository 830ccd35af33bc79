// An app that imports dasi, bundled with a CommonJS file that requires it, holds two copies.
import { execFile } from 'node:child_process';
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { answer, serve } from '../http/server.ts';
import { tempFolder } from '../support/process.ts';

const app = (withHttp) => `
import { retry } from 'dasi';
import inner from './inner.cjs';
const quick = { baseDelay: 1, jitter: 'none', maxDelay: 1 };
async function runs(fail) {
  let count = 0;
  await retry(() => inner.retry(async () => fail(++count), quick), quick).catch(() => {});
  return count;
}
const counts = {
  copies: new Set([retry, inner.retry]).size,
  permanent: await runs(() => { throw inner.permanent(new Error('no')); }),
  layers: await runs(() => { throw new Error('down'); }),
};
if (${withHttp}) {
  const order = async () => {
    await new Promise(setImmediate);
    if (!(await inner.fetch(process.argv[2], { method: 'POST' })).ok) throw new Error('mine');
  };
  await retry(order, quick).catch(() => {});
}
console.log(JSON.stringify(counts));`;

test.for([true, false])('the two copies know each other, with dasi/http: %s', async (withHttp) => {
  const root = tempFolder('bundle');
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  for (const name of ['dist', 'package.json']) {
    cpSync(name, join(root, 'node_modules/dasi', name), { recursive: true });
  }
  const fetch = withHttp && "require('dasi/http').createFetch()";
  writeFileSync(
    join(root, 'inner.cjs'),
    `module.exports = { ...require('dasi'), fetch: ${fetch} };`,
  );
  writeFileSync(join(root, 'app.mjs'), app(withHttp));
  const outfile = join(root, 'bundle.mjs');
  await build({
    entryPoints: [join(root, 'app.mjs')],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
  });

  const server = await serve(answer(500));
  const { stdout } = await promisify(execFile)(process.execPath, [outfile, server.url]);
  expect(JSON.parse(stdout)).toEqual({ copies: 2, permanent: 1, layers: 8 });
  expect(server.received).toHaveLength(Number(withHttp));
});
