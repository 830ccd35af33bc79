// The rest of the core, each at a usual size and at ten times that.
import * as cockatiel from 'cockatiel';
import { createRetrier, delays, retryStream } from 'dasi';
import { createVirtualClock } from 'dasi/testing';
import { from, lastValueFrom, retry as rxRetry } from 'rxjs';
import { type Comparison, cpuTime, type Figures, type Suite } from '../harness.ts';

async function per(count: number, work: () => unknown): Promise<Figures> {
  return { 'CPU ns each': ((await cpuTime(async () => work())) * 1e6) / count };
}

async function* numbers(count: number): AsyncGenerator<number> {
  for (let item = 0; item < count; item++) yield item;
}

async function drain(items: AsyncIterable<number>): Promise<number> {
  let sum = 0;
  for await (const item of items) sum += item;
  return sum;
}

function stream(count: number): Comparison {
  return {
    title: `retryStream over ${count.toLocaleString('en-US')} items`,
    contenders: {
      dasi: () => per(count, () => drain(retryStream(() => numbers(count)))),
      'RxJS retry': () => per(count, () => lastValueFrom(from(numbers(count)).pipe(rxRetry(5)))),
      'bare generator': () => per(count, () => drain(numbers(count))),
    },
  };
}

function schedule(count: number): Comparison {
  return {
    title: `${count.toLocaleString('en-US')} delays`,
    contenders: {
      dasi: () =>
        per(count, () => {
          let sum = 0;
          for (const delay of delays({ maxAttempts: count + 1 })) sum += delay;
          return sum;
        }),
      cockatiel: () =>
        per(count, () => {
          let backoff = new cockatiel.ExponentialBackoff({
            generator: cockatiel.fullJitterGenerator,
          }).next();
          for (let drawn = 1; drawn < count; drawn++) backoff = backoff.next(undefined);
          return backoff.duration;
        }),
    },
  };
}

function limited(count: number): Comparison {
  const all = (call: () => Promise<unknown>) =>
    per(count, () => Promise.all(Array.from({ length: count }, call)));
  const succeed = async (): Promise<number> => 1;
  return {
    title: `${count.toLocaleString('en-US')} calls at once under a concurrency of 20`,
    rounds: 3,
    contenders: {
      dasi() {
        const retrier = createRetrier({ concurrency: 20 });
        return all(() => retrier.run(succeed));
      },
      cockatiel() {
        const retrying = cockatiel.retry(cockatiel.handleAll, { maxAttempts: 7 });
        const policy = cockatiel.wrap(cockatiel.bulkhead(20, count), retrying);
        return all(() => policy.execute(succeed));
      },
    },
  };
}

function held(count: number): () => Promise<Figures> {
  return () => {
    const clock = createVirtualClock();
    const retrier = createRetrier({ clock, pacing: { maxQueued: count } });
    const failure = { status: 503 };
    const operation = async (): Promise<void> => {
      if (clock.now() < 1000) throw failure;
    };
    return per(count, () =>
      clock.run(Promise.all(Array.from({ length: count }, () => retrier.run(operation)))),
    );
  };
}

export default {
  comparisons: [
    ...[100_000, 1_000_000].map(stream),
    ...[100_000, 1_000_000].map(schedule),
    ...[10_000, 100_000].map(limited),
    {
      title: 'Calls held by the pacer and let go, on the virtual clock',
      rounds: 3,
      contenders: { '10,000': held(10_000), '100,000': held(100_000) },
    },
  ],
} satisfies Suite;
