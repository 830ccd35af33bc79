// What a call costs when it has to wait for a rate limit, in a short queue and in a long one.
import Bottleneck from 'bottleneck';
import { createRetrier } from 'dasi';
import PQueue from 'p-queue';
import {
  type Comparison,
  cpuPerCall,
  cpuTime,
  type Figures,
  liveHeap,
  type Suite,
} from '../harness.ts';

/** Each queue takes this many spans to drain, so nearly all of its calls wait. */
const SPANS = 20;
/** Bottleneck looks at its reservoir only this often, in milliseconds. */
const PER = 250;

type Limited = (limit: number) => () => Promise<unknown>;

const succeed = async (): Promise<number> => 1;

const dasi: Limited = (limit) => {
  const retrier = createRetrier({ rateLimit: { limit, per: PER } });
  return () => retrier.run(succeed);
};
const pQueue =
  (strict: boolean): Limited =>
  (limit) => {
    const queue = new PQueue({ intervalCap: limit, interval: PER, strict });
    return () => queue.add(succeed);
  };
const bottleneck: Limited = (limit) => {
  const limiter = new Bottleneck({
    reservoir: limit,
    reservoirRefreshAmount: limit,
    reservoirRefreshInterval: PER,
  });
  return () => limiter.schedule(succeed);
};

async function backlog(count: number, limited: Limited): Promise<Figures> {
  const call = limited(count / SPANS);
  const before = liveHeap();
  let calls: Promise<unknown>[] = [];
  const adding = await cpuTime(async () => {
    calls = Array.from({ length: count }, call);
  });
  const heap = liveHeap() - before;
  const draining = await cpuTime(() => Promise.all(calls));
  return { 'CPU ns per call': ((adding + draining) * 1e6) / count, 'bytes per call': heap / count };
}

function waiting(count: number, peers: Record<string, Limited>): Comparison {
  const contenders = Object.entries({
    dasi,
    'p-queue': pQueue(false),
    'p-queue, strict': pQueue(true),
    ...peers,
  }).map(([name, limited]) => [name, () => backlog(count, limited)]);
  return {
    title: `${count.toLocaleString('en-US')} calls waiting`,
    contenders: Object.fromEntries(contenders),
    rounds: 3,
  };
}

export default {
  comparisons: [
    {
      title: 'Under the limit',
      contenders: {
        dasi: () => cpuPerCall(500_000, dasi(1e9)),
        'p-queue': () => cpuPerCall(500_000, pQueue(false)(1e9)),
        bottleneck: () => cpuPerCall(500, bottleneck(1e9)),
      },
      rounds: 3,
    },
    waiting(10_000, { bottleneck }),
    // Bottleneck would need minutes of CPU for each round.
    waiting(1_000_000, {}),
  ],
} satisfies Suite;
