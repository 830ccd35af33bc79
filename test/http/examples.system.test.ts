import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

async function run(...args: string[]): Promise<string> {
  return (await promisify(execFile)(process.execPath, ['--import', 'tsx', ...args])).stdout;
}

test.each([[[]], [['--no-retry-after']]])('examples/start.ts %j', async (flags) => {
  const output = await run('examples/start.ts', ...flags);
  expect(output).toMatch(/attempt 2: The server answered 503; waiting \d+ ms/);
  expect(output).toContain('attempt 4: 42 in stock');

  const rowOf = (name: string) => {
    const [, completed, sent] = new RegExp(`^  ${name} +(\\d+) +(\\d+) `, 'm').exec(output);
    return { completed: Number(completed), sent: Number(sent) };
  };
  expect(rowOf('plain fetch').sent).toBe(600);
  expect(rowOf('dasi').completed).toBe(600);
  expect(rowOf('dasi, concurrency 20').completed).toBe(600);
  expect(rowOf('dasi, concurrency 20').sent).toBeLessThanOrEqual(800);
});

test('examples/services.ts', async () => {
  const [flaky, stalled, busy, down] = (await run('examples/services.ts')).match(/^ {2}.*/gm);
  expect(flaky).toMatch(/200 42 in stock, .*: 3$/);
  expect(stalled).toMatch(/200 40 in stock an hour ago, .*: 1$/);
  expect(busy).toMatch(/hung up, .*: 1$/);
  expect(down).toMatch(/502 .*: [1-4]$/);
});
