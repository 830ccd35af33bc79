import { fork } from 'node:child_process';
import { once } from 'node:events';

/** A suite's `setUp`, whose context is the server's origin. */
export async function startHttpServer(): Promise<{ context: string; tearDown(): unknown }> {
  const server = fork(new URL('./http-server.ts', import.meta.url));
  const [port] = await once(server, 'message');
  return { context: `http://127.0.0.1:${port}`, tearDown: () => server.kill() };
}
