import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

/** What an example prints. It has to exit by itself, which shows that nothing is left open. */
export async function runExample(name: string, env: Record<string, string>): Promise<string> {
  const args = ['--import', 'tsx', `examples/${name}.ts`];
  const options = { env: { ...process.env, ...env }, timeout: 120_000 };
  return (await promisify(execFile)(process.execPath, args, options)).stdout;
}
