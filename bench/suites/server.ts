// What `requestScope` costs a minimal Fastify route. A server has one thread, so its throughput is
// the inverse of its CPU time for each request.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { printTable, type Suite } from '../harness.ts';

const CONNECTIONS = 50;
const BURST = 2000;
const [WARM_UP_BURSTS, BURSTS, ROUNDS] = [15, 20, 5];

const CONTENDERS = [
  { name: 'no middleware', mode: 'plain', header: '' },
  { name: 'no middleware, again', mode: 'plain', header: '' },
  { name: 'AsyncLocalStorage alone', mode: 'storage', header: '' },
  { name: 'requestScope', mode: 'scoped', header: '' },
  { name: 'with request-timeout-ms', mode: 'scoped', header: 'request-timeout-ms: 2000\r\n' },
];

async function startServer({ mode, header }: (typeof CONTENDERS)[number]) {
  const server = fork(new URL('../support/fastify-server.ts', import.meta.url), [mode]);
  const [port] = await once(server, 'message');
  const request = Buffer.from(`GET / HTTP/1.1\r\nhost: bench\r\n${header}\r\n`);
  const sockets = Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1'));

  async function cpu(): Promise<number> {
    server.send('');
    return (await once(server, 'message'))[0];
  }

  /** The server's CPU microseconds for each request of a burst. Each connection has one in flight. */
  async function burst(): Promise<number> {
    const before = await cpu();
    let [unsent, unanswered] = [BURST - CONNECTIONS, BURST];
    await new Promise<void>((done) => {
      for (const socket of sockets) {
        // An answer this small comes in one piece.
        socket.removeAllListeners('data').on('data', () => {
          if (unsent-- > 0) socket.write(request);
          if (!--unanswered) done();
        });
        socket.write(request);
      }
    });
    return ((await cpu()) - before) / BURST;
  }

  function stop(): void {
    for (const socket of sockets) socket.destroy();
    server.kill();
  }
  return { burst, stop };
}

/** Fresh servers take short bursts in turn, so that a noisy second falls on all of them. */
async function round(): Promise<number[]> {
  const servers = await Promise.all(CONTENDERS.map(startServer));
  const means = servers.map(() => 0);
  for (let burst = -WARM_UP_BURSTS; burst < BURSTS; burst++) {
    for (let turn = 0; turn < servers.length; turn++) {
      // Each burst begins with another server.
      const at = (turn + burst + WARM_UP_BURSTS) % servers.length;
      const cost = (await servers[at]?.burst()) as number;
      if (burst >= 0) means[at] = (means[at] as number) + cost / BURSTS;
    }
  }
  for (const { stop } of servers) stop();
  return means;
}

const median = (values: number[]): number =>
  values.toSorted((a, b) => a - b)[values.length >> 1] as number;

export default {
  async report() {
    const rounds: number[][] = [];
    while (rounds.length < ROUNDS) rounds.push(await round());
    const rows = CONTENDERS.map(({ name }, at) => {
      const costs = rounds.map((means) => means[at] as number);
      const lost = rounds.map(([plain = NaN], each) => 100 * (1 - plain / (costs[each] as number)));
      return [name, median(costs), median(lost), Math.min(...lost), Math.max(...lost)];
    });
    const headings = ['', 'CPU µs per request', 'throughput lost, %', 'least', 'most'];
    printTable('A minimal Fastify route', [headings, ...rows]);
  },
} satisfies Suite;
