import { defineConfig } from 'tsdown';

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
    // The command. It is CommonJS because that starts sooner.
    entry: { dasi: 'src/cli/main.ts' },
    outDir: 'dist/cli',
    format: 'cjs',
    platform: 'node',
    target: 'node20.19',
    deps: { onlyBundle: ['commander'] },
    copy: [
      { from: 'node_modules/commander/LICENSE', to: 'dist/cli/licenses', rename: 'commander.txt' },
    ],
    checks: { legacyCjs: false },
    minify: true,
    dts: false,
    hash: false,
    clean: false,
    logLevel: 'warn',
  },
]);
