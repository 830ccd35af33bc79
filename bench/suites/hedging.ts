// What hedging gains where a few replies are very slow, and that it does no harm in an overload.
import { createServer } from 'node:http';
import { createRetrier } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { seeds, survey } from '../../test/simulate/worlds.ts';
import { listen } from '../../test/support/process.ts';
import { printTable, type Suite } from '../harness.ts';

const CALLS = 5000;
const CALLERS = 10;
const SLOW_SHARE = 0.02;

/** Replies take 10 to 20 ms, and a few a hundred times that. */
class ReplyTimes {
  requests = 0;
  readonly #random = seededRandom(1);

  next(): number {
    this.requests++;
    return (10 + 10 * this.#random()) * (this.#random() < SLOW_SHARE ? 100 : 1);
  }
}

/** The median and the 99th percentile in milliseconds, and the extra requests in per cent. */
async function measure(
  call: () => Promise<unknown>,
  now: () => number,
  replies: ReplyTimes,
): Promise<number[]> {
  const times: number[] = [];
  let started = 0;
  const caller = async (): Promise<void> => {
    while (started++ < CALLS) {
      const start = now();
      await call();
      times.push(now() - start);
    }
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
  times.sort((a, b) => a - b);
  const percentiles = [0.5, 0.99].map((share) => times[share * CALLS] as number);
  return [...percentiles, 100 * (replies.requests / CALLS - 1)];
}

function simulated(hedge: boolean): Promise<number[]> {
  const clock = createVirtualClock();
  const replies = new ReplyTimes();
  const retrier = createRetrier({ clock, hedge, idempotent: true });
  const call = (): Promise<void> => retrier.run(() => clock.sleep(replies.next()));
  return clock.run(measure(call, clock.now, replies));
}

async function onSockets(hedge: boolean): Promise<number[]> {
  const replies = new ReplyTimes();
  const server = createServer((_request, response) => {
    const timer = setTimeout(() => response.end('ok'), replies.next());
    response.on('close', () => clearTimeout(timer));
  });
  const url = `http://127.0.0.1:${await listen(server)}`;
  const fetch = createFetch({ hedge });
  try {
    return await measure(
      async () => (await fetch(url)).text(),
      () => performance.now(),
      replies,
    );
  } finally {
    server.close().closeAllConnections();
  }
}

export default {
  async report() {
    printTable('2% of replies are a hundred times slower', [
      ['', 'median, ms', 'p99, ms', 'extra requests, %'],
      ['simulated', ...(await simulated(false))],
      ['simulated, hedged', ...(await simulated(true))],
      ['real sockets', ...(await onSockets(false))],
      ['real sockets, hedged', ...(await onSockets(true))],
    ]);

    const rows: (string | number)[][] = [['', '% lost', 'requests per call', 'mean time, s']];
    for (const family of ['stall', 'surge'] as const) {
      for (const hedge of [false, true]) {
        const strategy = { hedge, idempotent: true };
        const { lost, load, time } = await survey(family, seeds(101, 110), { strategy });
        rows.push([hedge ? `${family}, hedged` : family, 100 * lost, load, time]);
      }
    }
    printTable('An overloaded dependency', rows);
  },
} satisfies Suite;
