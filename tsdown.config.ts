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

const PROGRAM = {
  ...COMMAND,
  // CommonJS starts sooner.
  format: 'cjs',
  checks: { legacyCjs: false },
  platform: 'node',
  target: 'node20.19',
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
    // No comment to mark where each source file begins.
    inputOptions: { experimental: { attachDebugInfo: 'none' } },
    outputOptions: (options, format) => ({
      ...options,
      chunkFileNames: `chunks/[name].${format === 'cjs' ? 'cjs' : 'js'}`,
      // Editors read the TSDoc from the declarations, so the code need not carry it twice more.
      comments: { jsdoc: false },
    }),
    logLevel: 'warn',
  },
  {
    ...PROGRAM,
    entry: { dasi: 'src/cli/main.ts' },
    // Each further file that `dasi run` has to load costs it a millisecond, so it shares none.
    plugins: {
      name: 'subcommands-apart',
      resolveDynamicImport: (path) => ({ id: path.replace('/command.ts', '.cjs'), external: true }),
    },
    outputOptions: { dynamicImportInCjs: false },
    deps: { onlyBundle: ['commander'] },
    copy: [licenseOf('commander')],
  },
  {
    ...PROGRAM,
    entry: { plan: 'src/cli/plan/command.ts', simulate: 'src/cli/simulate/command.ts' },
    outputOptions: { chunkFileNames: 'common.cjs' },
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
