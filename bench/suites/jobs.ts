// Bulk jobs: in generated worlds beside other limiters, and what an item costs.
import { AdaptiveRetryStrategy, DefaultRateLimiter } from '@smithy/util-retry';
import Bottleneck from 'bottleneck';
import * as cockatiel from 'cockatiel';
import { createRetrier } from 'dasi';
import { type Dependency, type SimulateOptions, type Strategy, simulate } from 'dasi/simulate';
import { createVirtualClock } from 'dasi/testing';
import pMap from 'p-map';
import PQueue from 'p-queue';
import pRetry from 'p-retry';
import { meanLatency } from '../../src/simulate/latency.ts';
import { type FamilyName, seeds, world } from '../../test/simulate/worlds.ts';
import { cpuTime, type Figures, liveHeap, printTable, type Suite } from '../harness.ts';
import { awsStrategy } from '../support/aws.ts';

const SEEDS = seeds(101, 103);
const FAMILIES: FamilyName[] = [
  'job, rate limit',
  'job, limit per minute',
  'job, worker pool',
  'job, connection limit',
  'job, limit falls',
  'job, limit rises',
];

/** A world's limit at its start: so many in a span, or so many at once. */
type Limit = { count: number; per: number } | { count: number; per?: undefined };

function limitOf({ rateLimit, quota, connections, queue }: Dependency): Limit {
  if (rateLimit) return { count: rateLimit.burst, per: (1000 * rateLimit.burst) / rateLimit.rate };
  if (quota) return { count: quota.limit, per: quota.per };
  // One more than the workers keeps them busy while an answer is on its way.
  return { count: connections ?? (queue?.workers ?? 1) + 1 };
}

/** Hands a job's calls, which all arrive in one turn, to p-map. */
function throughPMap(concurrency: number, retrying: Strategy): Strategy {
  const calls: (() => PromiseLike<unknown>)[] = [];
  void Promise.resolve().then(() => pMap(calls, (call) => call(), { concurrency }));
  return (operation) =>
    new Promise((resolve, reject) => calls.push(() => retrying(operation).then(resolve, reject)));
}

function peer(create: (limit: Limit, dependency: Dependency) => Strategy) {
  return (dependency: Dependency): SimulateOptions => ({
    createStrategy: () => create(limitOf(dependency), dependency),
  });
}

// It asks for waits of a nanosecond, which a real timer rounds up and a virtual one does not.
Reflect.set(DefaultRateLimiter, 'setTimeoutFn', (callback: () => void, delay: number) =>
  setTimeout(callback, Math.max(delay, 1)),
);

const contenders: Record<string, (dependency: Dependency) => SimulateOptions> = {
  'dasi, `mapSettled`': () => ({ map: true }),
  'dasi, `run`': () => ({}),
  'AWS adaptive': peer(() =>
    throughPMap(50, awsStrategy(new AdaptiveRetryStrategy(async () => 11))),
  ),
  'p-map': peer(({ count, per }, { latency = 20 }) => {
    const concurrency = per ? Math.ceil((count / per) * meanLatency(latency)) : count;
    return throughPMap(concurrency, (operation) => pRetry(operation));
  }),
  'p-queue': peer(({ count, per }) => {
    const queue = new PQueue(
      per ? { intervalCap: count, interval: Math.ceil(per), strict: true } : { concurrency: count },
    );
    // While `Date.now()` is 0, as when virtual time starts, p-queue sets timers of 0 ms without end.
    const started = new Promise((resolve) => setTimeout(resolve, 1));
    return (operation) => started.then(() => pRetry(() => queue.add(operation)));
  }),
  Bottleneck: peer(({ count, per }) => {
    const limiter = new Bottleneck(per ? { minTime: per / count } : { maxConcurrent: count });
    return (operation) => pRetry(() => limiter.schedule(operation));
  }),
};

async function cell(family: FamilyName, client: (typeof contenders)[string]): Promise<string> {
  let [lost, load, time] = [0, 0, 0];
  for (const seed of SEEDS) {
    // The peers cannot share a limit between processes.
    const scenario = { ...world(family, seed), processes: 1 };
    const result = await simulate(scenario, { ...client(scenario.dependency), seed });
    lost += result.lost / SEEDS.length;
    load += result.load / SEEDS.length;
    time += (result.latency?.max ?? 0) / (result.ideal as number) / SEEDS.length;
  }
  return `${(100 * lost).toFixed(1)}%, ${load.toFixed(2)}, ${time.toFixed(2)}`;
}

const succeed = async (item: number): Promise<number> => item;

async function cpuPerItem(job: (items: number[]) => Promise<unknown>): Promise<Figures> {
  const time = async (length: number): Promise<number> => {
    const items = Array.from({ length }, (_, index) => index);
    return ((await cpuTime(() => job(items))) * 1e6) / length;
  };
  await time(200_000);
  return { 'CPU ns per item, of 1,000,000': await time(1e6), 'of 100,000': await time(1e5) };
}

function* upTo(count: number): Generator<number> {
  for (let item = 0; item < count; item++) yield item;
}

async function heapOfLongJob(count: number): Promise<Figures> {
  let peak = 0;
  for await (const { index } of createRetrier().mapSettled(upTo(count), succeed))
    if (index % (count / 10) === count / 20) peak = Math.max(peak, liveHeap());
  return { 'most live heap, MB': peak / 1e6 };
}

/** Bursts of `count` calls that the pacer holds and lets go, 1,000,000 calls in all. */
async function waiting(count: number): Promise<Figures> {
  const total = 1_000_000;
  let [cpu, heap] = [0, 0];
  for (let done = 0; done < total; done += count) {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock });
    const opening = clock.sleep(100);
    const operation = (): Promise<void> => opening;
    const before = done ? 0 : liveHeap();
    let calls: Promise<void>[] = [];
    cpu += await cpuTime(async () => {
      calls = Array.from({ length: count }, () => retrier.run(operation));
    });
    if (!done) heap = liveHeap() - before;
    cpu += await cpuTime(() => clock.run(Promise.all(calls)));
  }
  return { 'CPU ns per call': (cpu * 1e6) / total, 'bytes per call': heap / count };
}

export default {
  comparisons: [
    {
      title: 'An item that succeeds at once',
      contenders: {
        map: () => cpuPerItem((items) => createRetrier().map(items, succeed)),
        mapSettled: () =>
          cpuPerItem(async (items) => {
            for await (const _ of createRetrier().mapSettled(items, succeed));
          }),
        'p-map with cockatiel'() {
          const backoff = new cockatiel.ExponentialBackoff();
          const policy = cockatiel.retry(cockatiel.handleAll, { maxAttempts: 7, backoff });
          const retried = (item: number): Promise<number> => policy.execute(() => succeed(item));
          return cpuPerItem((items) => pMap(items, retried, { concurrency: 100 }));
        },
      },
      rounds: 3,
    },
    {
      title: 'The memory of mapSettled',
      contenders: {
        '100,000 items': () => heapOfLongJob(100_000),
        '10,000,000 items': () => heapOfLongJob(10_000_000),
      },
      rounds: 1,
    },
    {
      title: 'Calls that wait in the pacer',
      contenders: { '10,000': () => waiting(10_000), '1,000,000': () => waiting(1_000_000) },
      rounds: 1,
    },
  ],
  async report() {
    const rows = [['', ...Object.keys(contenders)]];
    for (const family of FAMILIES) {
      const row = [family.slice('job, '.length)];
      for (const client of Object.values(contenders)) row.push(await cell(family, client));
      rows.push(row);
    }
    printTable('Items lost, requests per item, and time over the ideal', rows);
  },
} satisfies Suite;
