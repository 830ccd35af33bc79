// What calls cost while they fail and wait.
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import * as cockatiel from 'cockatiel';
import { createRetrier, retry } from 'dasi';
import { retry as esRetry } from 'es-toolkit';
import pRetry from 'p-retry';
import { type Comparison, cpuTime, type Figures, liveHeap, type Suite } from '../harness.ts';

type Run = (operation: () => Promise<number>) => Promise<unknown>;
type Library = (delay: number, signal?: AbortSignal) => Run;

/** Each library, set to five attempts with a fixed delay. */
const libraries = {
  dasi(baseDelay, signal) {
    const retrier = createRetrier({
      maxAttempts: 5,
      baseDelay,
      factor: 1,
      jitter: 'none',
      signal,
      pacing: false,
    });
    return (operation) => retrier.run(operation);
  },
  'dasi retry()': (baseDelay, signal) => (operation) =>
    retry(operation, { maxAttempts: 5, baseDelay, factor: 1, jitter: 'none', signal }),
  cockatiel(delay, signal) {
    const backoff = new cockatiel.ConstantBackoff(delay);
    const policy = cockatiel.retry(cockatiel.handleAll, { maxAttempts: 4, backoff });
    return (operation) => policy.execute(operation, signal);
  },
  'es-toolkit': (delay, signal) => (operation) => esRetry(operation, { retries: 4, delay, signal }),
  'p-retry': (minTimeout, signal) => (operation) =>
    pRetry(operation, { retries: 4, minTimeout, factor: 1, signal }),
  // The least that any retry costs: it keeps no error, and has no limits.
  'a bare loop': (delay) => async (operation) => {
    for (;;) {
      try {
        return await operation();
      } catch {}
      await new Promise((resolve) => setTimeout(resolve, delay));
    }
  },
} satisfies Record<string, Library>;

const SHARED_ERROR = new Error('down');

function failing(times: number): () => Promise<number> {
  let failures = 0;
  return async () => {
    if (failures++ < times) throw new Error('down');
    return failures;
  };
}

function launch(count: number, run: Run, failures: number): Promise<unknown>[] {
  return Array.from({ length: count }, () => run(failing(failures)));
}

function among(
  names: (keyof typeof libraries)[],
  measure: (library: Library) => Promise<Figures>,
): Comparison['contenders'] {
  return Object.fromEntries(names.map((name) => [name, () => measure(libraries[name])]));
}

const EVERY = Object.keys(libraries) as (keyof typeof libraries)[];

function failTwice(count: number, rounds: number): Comparison {
  return {
    title: `${count.toLocaleString('en-US')} calls at once, each failing twice`,
    rounds,
    contenders: among(EVERY, async (library) => ({
      'CPU ms': await cpuTime(() => Promise.all(launch(count, library(10), 2))),
    })),
  };
}

function heapAsleep(kind: string, makeOperation: () => () => Promise<number>): Comparison {
  return {
    title: `Heap of a sleeping call, ${kind}`,
    rounds: 1,
    contenders: among(EVERY, async (library) => {
      const run = library(3_600_000);
      const before = liveHeap();
      const calls = Array.from({ length: 100_000 }, () => run(makeOperation()));
      await sleep(100);
      return { bytes: (liveHeap() - before) / calls.length };
    }),
  };
}

function sleepOnOneSignal(count: number, names: (keyof typeof libraries)[]): Comparison {
  return {
    title: `${count.toLocaleString('en-US')} calls asleep on one signal, then aborted`,
    rounds: 1,
    contenders: among(names, async (library) => {
      const controller = new AbortController();
      setMaxListeners(0, controller.signal);
      const work = async (): Promise<void> => {
        const calls = Promise.allSettled(launch(count, library(3_600_000, controller.signal), 1));
        await sleep(0);
        controller.abort();
        await calls;
      };
      return { 'CPU ms': await cpuTime(work) };
    }),
  };
}

export default {
  comparisons: [
    failTwice(10_000, 5),
    failTwice(100_000, 5),
    heapAsleep('its error included', () => failing(1)),
    heapAsleep('all with one error', () => () => Promise.reject(SHARED_ERROR)),
    // cockatiel is absent because an abort does not end its waits.
    sleepOnOneSignal(10_000, ['dasi', 'es-toolkit', 'p-retry']),
    sleepOnOneSignal(100_000, ['dasi', 'es-toolkit', 'p-retry']),
  ],
} satisfies Suite;
