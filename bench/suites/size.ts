// What an import adds to a bundle.
import { gzipSync } from 'node:zlib';
import { buildSync } from 'esbuild';
import { printTable, type Suite } from '../harness.ts';

const IMPORTS = [
  ['dasi', 'retry'],
  ['dasi', 'createRetrier'],
  ['dasi/http', 'createFetch'],
  ['cockatiel', 'retry, handleAll, ExponentialBackoff'],
  ['p-retry', 'default'],
];

export default {
  async report() {
    const rows = IMPORTS.map(([entry, names]) => {
      const stdin = { contents: `export { ${names} } from '${entry}';`, resolveDir: process.cwd() };
      const { outputFiles } = buildSync({
        stdin,
        bundle: true,
        minify: true,
        format: 'esm',
        write: false,
      });
      return [`${entry}: ${names}`, gzipSync(outputFiles[0]?.contents ?? '', { level: 9 }).length];
    });
    printTable('Minified and gzipped', [['', 'bytes'], ...rows]);
  },
} satisfies Suite;
