import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { chromium } from 'playwright-core';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { requireProgram } from '../support/install.ts';
import { startServers } from './servers.ts';

const run = promisify(execFile);

// A project of their own, because these packages would shadow `node` in this one.
const folder = resolve('node_modules/.cache/dasi-runtimes');
const dependencies = {
  bun: '1.5.0',
  deno: '2.9.6',
  node20: 'npm:node@20.20.2',
  node22: 'npm:node@22.24.0',
  node24: 'npm:node@24.24.0',
};

const EXPECTED = {
  retry: 3,
  permanent: 'permanent after 1',
  bug: 'permanent after 1',
  attemptTimeout: 'exhausted after 3',
  retrier: 3,
  stream: [1, 2, 3],

  refused: 'exhausted after 3',
  dropped: 'exhausted after 3',
  reset: 'exhausted after 3',
  nonsense: 'exhausted after 3',
  cut: 'exhausted after 3',
  badHeader: 'permanent after 1',
  badCertificate: 'permanent after 1',
  redirectLoop: 'permanent after 1',

  get: 'status 200',
  buffer: 'status 200',
  lastResponse: [503, 'status 503', 3],
  keptResponse: [503, 65_536],
  hint: 'retry-after after 1',
  timeout: 'exhausted after 3',
  abortedDownload: 'AbortError',

  postTurnedAway: 'status 200',
  postRefused: 'exhausted after 3',
  postFailed: ['unsafe after 1', ['POST order']],
  postDropped: ['unsafe after 1', ['POST order']],
  postRedirected: [true, 'status 200', ['POST order', 'GET']],
  postRedirectedTo429: 'unsafe after 1',
  postRedirectedToClosed: 'unsafe after 1',
  requestResent: ['POST order', 'POST order', 'POST order'],
  formResent: 'order',
  keyedPost: 'status 200',
  droppedOnUsedConnection: [1, 1, 1],
  postThatStopsTheServer: 'unsafe after 1',
};

const ONCE = ['unsafe', 1];
const BY_ERROR_AND_SIGNAL = {
  fetchError: ONCE,
  wrappedError: ONCE,
  unreadableAnswer: ONCE,
  responseAsCause: ONCE,
  responseAsField: ONCE,
  turnedDown: ONCE,
  timeoutWithSignal: ONCE,
  timeoutWithDerivedSignal: ONCE,
  timeoutAfterAnswer: ONCE,
  generatedKey: ['unsafe', 3],
  ownKey: ['exhausted', 3],
  abortedWithString: ['unsafe', 'enough'],
  idempotent: ['exhausted', 3],
  permanent: ['permanent', 1],
  layers: ['nested', 3],
  sharedError: ['permanent', 3],
};
const BY_SCOPE = {
  ownError: ONCE,
  timeoutWithoutSignal: ONCE,
  abandoned: ['exhausted', 0],
  withScope: ['stopped', 1],
  withoutScope: ['exhausted', 3],
};
const inBoth = (expected) => ({ oneCopy: expected, twoCopies: expected });

let script: string;

async function bundle(entry, globalName) {
  const { outputFiles } = await build({
    entryPoints: [entry],
    alias: { dasi: './src/index.ts', 'dasi/http': './src/http.ts' },
    bundle: true,
    platform: 'neutral',
    format: 'iife',
    globalName,
    write: false,
  });
  return outputFiles[0].text;
}

beforeAll(async () => {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ private: true, dependencies }));
  await run('npm', ['install', '--prefix', folder, '--no-audit', '--no-fund'], { cwd: folder });
  const [smoke, nesting] = ['smoke', 'nesting'].map((name) => `test/runtimes/${name}.js`);
  // Each bundle holds a copy of dasi.
  script = `${await bundle(smoke, 'suite')}${await bundle(nesting, 'first')}${await bundle(nesting, 'second')}
    async function runAll(servers, hasScopes) {
      return {
        ...(await suite.smoke(servers)),
        oneCopy: await first.nesting(first.dasi, servers.api + '/one', hasScopes),
        twoCopies: await first.nesting(second.dasi, servers.api + '/two', hasScopes),
      };
    }`;
});

test.each([
  ['Node 20', ['node20/bin/node']],
  ['Node 22', ['node22/bin/node']],
  ['Node 24', ['node24/bin/node']],
  ['Bun', ['.bin/bun']],
  ['Deno', ['.bin/deno', 'run', '--allow-net=127.0.0.1']],
])('%s', async (_, [program, ...args]) => {
  const file = join(folder, 'smoke.mjs');
  const servers = JSON.stringify(await startServers());
  writeFileSync(file, `${script}console.log(JSON.stringify(await runAll(${servers}, true)));`);
  // The runtime has to exit by itself, which shows that nothing is left running.
  const { stdout } = await run(join(folder, 'node_modules', program), [...args, file], {
    cwd: folder,
    env: { ...process.env, NO_PROXY: '*', DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' },
    timeout: 120_000,
  });
  expect(JSON.parse(stdout)).toEqual({
    ...EXPECTED,
    ...inBoth({ ...BY_ERROR_AND_SIGNAL, ...BY_SCOPE }),
  });
});

test.each([
  ['Bun', ['.bin/bun']],
  ['Deno', ['.bin/deno', 'run', '--allow-net=127.0.0.1']],
])('a service on %s', async (_, [program, ...args]) => {
  const outfile = join(folder, 'service.mjs');
  await build({
    entryPoints: ['test/runtimes/service.js'],
    alias: { dasi: './src/index.ts', 'dasi/server': './src/server.ts' },
    bundle: true,
    platform: 'neutral',
    outfile,
  });
  const { stdout } = await run(join(folder, 'node_modules', program), [...args, outfile], {
    cwd: folder,
    env: { ...process.env, NO_PROXY: '*', DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' },
    timeout: 30_000,
  });
  expect(JSON.parse(stdout)).toEqual({
    deadline: 'timeout',
    spent: 'false',
    background: 'done',
    hangUp: 'stopped',
    stream: 'stopped',
  });
});

test('Chromium', async () => {
  const servers = await startServers();
  const browser = await chromium.launch({
    executablePath: requireProgram('chromium'),
    args: ['--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  await page.goto(servers.api);
  expect(await page.evaluate(`${script}runAll(${JSON.stringify(servers)}, false)`)).toEqual({
    ...EXPECTED,
    ...inBoth(BY_ERROR_AND_SIGNAL),
    // A browser words every network failure alike.
    badCertificate: 'exhausted after 3',
    redirectLoop: 'exhausted after 3',
    postRefused: 'unsafe after 1',
    // Chromium's own network stack resends these, out of any script's sight.
    droppedOnUsedConnection: expect.any(Array),
  });
});
