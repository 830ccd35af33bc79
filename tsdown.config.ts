import { defineConfig } from 'tsdown';

/** A library that is bundled into the command ships its licence with it. */
function licenseOf(name: string) {
  return { from: `node_modules/${name}/LICENSE`, to: 'dist/cli/licenses', rename: `${name}.txt` };
}

const COMMAND = {
  outDir: 'dist/cli',
  minify: true,
  dts: false,
  hash: false,
  clean: false,
  logLevel: 'warn',
} as const;

export default defineConfig([
  {
    // Each file directly under src/ is one entry of the package.
    entry: ['src/*.ts'],
    format: ['esm', 'cjs'],
    platform: 'neutral',
    target: 'es2022',
    deps: { neverBundle: [/^node:/] },
    dts: { oxc: true },
    hash: false,
    clean: false,
    outputOptions: (options, format) => ({
      ...options,
      chunkFileNames: `chunks/[name].${format === 'cjs' ? 'cjs' : 'js'}`,
    }),
    logLevel: 'warn',
  },
  {
    ...COMMAND,
    entry: { dasi: 'src/cli/main.ts' },
    // CommonJS starts sooner.
    format: 'cjs',
    checks: { legacyCjs: false },
    platform: 'node',
    target: 'node20.19',
    // Each further file that `dasi run` has to load costs it a millisecond.
    outputOptions: { codeSplitting: { groups: [{ name: 'dasi', tags: ['$initial'] }] } },
    deps: { onlyBundle: ['commander'] },
    copy: [licenseOf('commander')],
  },
  {
    // What the command puts into its HTML report.
    ...COMMAND,
    entry: 'src/cli/report/page.ts',
    format: 'iife',
    outputOptions: { entryFileNames: 'page.js' },
    platform: 'browser',
    target: 'es2022',
    deps: { onlyBundle: ['uplot'] },
    copy: [licenseOf('uplot'), 'node_modules/uplot/dist/uPlot.min.css', 'src/cli/report/page.css'],
  },
]);
