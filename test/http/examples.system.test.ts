import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

async function run(...args: string[]): Promise<string> {
  return (await promisify(execFile)(process.execPath, ['--import', 'tsx', ...args])).stdout;
}

test('examples/start.ts', async () => {
  const output = await run('examples/start.ts');
  const lastRowOf = (name: string) => {
    const rows = output.matchAll(new RegExp(`^  ${name} .* (\\d+) done +(\\d+) requests`, 'gm'));
    const [, done, sent] = [...rows].at(-1);
    return { done: Number(done), sent: Number(sent) };
  };
  expect(lastRowOf('dasi, no options').done).toBe(3000);
  expect(lastRowOf('dasi, no options').sent).toBeLessThan(1.25 * 3000);
  expect(lastRowOf('p-map, 20 at once').done).toBe(3000);
  expect(lastRowOf('p-map, 500 at once').sent).toBeGreaterThan(3000);
});

test('examples/services.ts', async () => {
  const [flaky, stalled, busy, down] = (await run('examples/services.ts')).match(/^ {2}.*/gm);
  expect(flaky).toMatch(/200 42 in stock, .*: 3$/);
  expect(stalled).toMatch(/200 40 in stock an hour ago, .*: 1$/);
  expect(busy).toMatch(/hung up, .*: 1$/);
  expect(down).toMatch(/502 .*: [1-4]$/);
});
