// What it costs to have scopes follow `await`. Nothing here loads an entry that would switch them on.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createRetrier, withScope } from 'dasi';
import { type Comparison, cpuPerCall, cpuTime, type Figures, type Suite } from '../harness.ts';
import { startHttpServer } from '../support/start-http-server.ts';

const succeed = async (): Promise<number> => 1;

/** Scopes are on from the first use of one. */
const switchOn = (): Promise<unknown> => withScope({}, succeed);

function offAndOn(
  title: string,
  measure: (origin: string) => Promise<Figures>,
): Comparison<string> {
  return {
    title,
    rounds: 3,
    contenders: { off: measure, on: (origin) => switchOn().then(() => measure(origin)) },
  };
}

/** The CPU time that a server spends on each request, when `handle` makes its answer. */
async function serve(handle: () => Promise<unknown>, count: number): Promise<Figures> {
  const server = createServer(async (_, response) => {
    // As a framework's middleware would.
    for (let layer = 0; layer < 10; layer++) await succeed();
    response.end(JSON.stringify(await handle()));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  const client = fork(new URL('../support/load.ts', import.meta.url));
  const load = (): Promise<unknown> => {
    client.send({ port, count });
    return once(client, 'message');
  };
  await load();
  return { 'CPU µs per request': ((await cpuTime(load)) * 1000) / count };
}

export default {
  setUp: startHttpServer,
  comparisons: [
    offAndOn('A bare await', () => cpuPerCall(2_000_000, succeed)),
    offAndOn('A success through a retrier', () => {
      const retrier = createRetrier();
      return cpuPerCall(2_000_000, () => retrier.run(succeed));
    }),
    offAndOn('A service that answers from memory', () => {
      const retrier = createRetrier();
      return serve(() => retrier.run(succeed), 20_000);
    }),
    offAndOn('A service that calls another', (origin) => {
      const retrier = createRetrier();
      return serve(() => retrier.run(async () => (await fetch(`${origin}/small`)).json()), 4000);
    }),
  ],
} satisfies Suite<string>;
