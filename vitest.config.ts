import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const src = fileURLToPath(new URL('src', import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^dasi$/, replacement: `${src}/index.ts` },
      { find: /^dasi\/(\w+)$/, replacement: `${src}/$1.ts` },
    ],
  },
  test: {
    execArgv: ['--expose-gc'],
    // The system tests mostly wait, so even two cores have room for four files.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    projects: [
      {
        extends: true,
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: ['**/*.system.test.ts', '**/node_modules/**'],
          testTimeout: 60_000,
        },
      },
      {
        // These take minutes, or install or start something: a database, a broker, a browser.
        extends: true,
        test: {
          name: 'system',
          include: ['test/**/*.system.test.ts'],
          testTimeout: 300_000,
          hookTimeout: 900_000,
          globalSetup: 'test/support/setup.ts',
        },
      },
    ],
  },
});
