import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { afterAll } from 'vitest';
import { tempFolder } from './process.ts';

/**
 * Compiles a script, with all that it imports, into one file, and gives that file's path. Node
 * starts it in a fifth of the time that tsx takes. Call it at the top level of a test file.
 */
export async function bundle(script: URL): Promise<string> {
  const folder = tempFolder('bundle');
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  const outfile = join(folder, 'script.mjs');
  await build({
    entryPoints: [fileURLToPath(script)],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    // The CommonJS packages in it require Node's own modules.
    banner: {
      js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);",
    },
  });
  return outfile;
}
