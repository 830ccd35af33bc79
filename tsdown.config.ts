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
]);
