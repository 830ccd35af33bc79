// A real server stalls under steady load, behind dasi and behind p-retry, beside the simulator's forecast.
import { fork } from 'node:child_process';
import { once, setMaxListeners } from 'node:events';
import { Agent, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { createRetrier } from 'dasi';
import { type SimulateOptions, simulate } from 'dasi/simulate';
import { seededRandom } from 'dasi/testing';
import pRetry from 'p-retry';
import { printTable, type Suite } from '../harness.ts';

const RATE = 100;
const DURATION = 50_000;
const LOST_AFTER = 40_000;
const END = DURATION + LOST_AFTER;
const TIMEOUT = 1000;
const WORKERS = 8;
const WORK_TIME = 50;
const STALL = { from: 5000, to: 10_000 };

type Caller = (operation: () => Promise<unknown>, signal: AbortSignal) => Promise<unknown>;

function request(port: number, agent: Agent): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const options = { host: '127.0.0.1', port, agent, signal: AbortSignal.timeout(TIMEOUT) };
    get(options, (response) => resolve(response.resume())).on('error', (cause) =>
      reject(new Error('The request failed', { cause })),
    );
  });
}

async function measure(caller: Caller): Promise<number[]> {
  const server = fork(new URL('../support/stalling-server.ts', import.meta.url), [
    `${WORKERS}`,
    `${WORK_TIME}`,
  ]);
  const [port] = await once(server, 'message');
  const agent = new Agent({ keepAlive: true });
  const signal = AbortSignal.timeout(END);
  setMaxListeners(0, signal);
  const random = seededRandom(1);
  const start = performance.now();
  setTimeout(() => server.send(STALL.to - STALL.from), STALL.from);

  let requests = 0;
  const calls: Promise<boolean>[] = [];
  for (let time = 0; time < DURATION; time += (-1000 * Math.log(1 - random())) / RATE) {
    const early = start + time - performance.now();
    if (early > 0) await sleep(early);
    const call = caller(() => {
      requests++;
      return request(port, agent);
    }, signal);
    calls.push(
      call.then(
        () => performance.now() - start - time <= LOST_AFTER,
        () => false,
      ),
    );
  }
  const lost = (await Promise.all(calls)).filter((saved) => !saved).length;
  agent.destroy();
  server.disconnect();
  return [(100 * lost) / calls.length, requests / calls.length];
}

async function forecast(options: SimulateOptions): Promise<number[]> {
  const queue = { rate: (1000 * WORKERS) / WORK_TIME, workers: WORKERS, stalls: [STALL] };
  const { lost, calls, series } = await simulate(
    {
      arrivals: { rate: RATE, duration: DURATION },
      lostAfter: LOST_AFTER,
      dependency: { latency: 1, timeout: TIMEOUT, queue },
    },
    options,
  );
  const requests = series.requests.slice(0, END / series.step).reduce((sum, count) => sum + count);
  return [100 * lost, requests / calls];
}

export default {
  async report() {
    const retrier = createRetrier();
    printTable('A real server that stalls for five seconds', [
      ['', '% lost', 'load', '% lost, simulated', 'load, simulated'],
      [
        'dasi',
        ...(await measure((operation, signal) => retrier.run(operation, { signal }))),
        ...(await forecast({})),
      ],
      [
        'p-retry',
        ...(await measure((operation, signal) => pRetry(operation, { signal }))),
        ...(await forecast({ strategy: (operation) => pRetry(operation) })),
      ],
    ]);
  },
} satisfies Suite;
