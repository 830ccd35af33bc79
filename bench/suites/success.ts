// What a call costs when nothing fails.
import * as cockatiel from 'cockatiel';
import { createRetrier, retry } from 'dasi';
import { retry as esRetry } from 'es-toolkit';
import pRetry from 'p-retry';
import { cpuPerCall, type Suite } from '../harness.ts';

const CALLS = 3_000_000;
const SLOW_CALLS = 100_000;

const succeed = async (): Promise<number> => 1;
const readSignal = async ({ signal }: { signal: AbortSignal }): Promise<boolean> => signal.aborted;

const cockatielRetry = (): cockatiel.RetryPolicy =>
  cockatiel.retry(cockatiel.handleAll, {
    maxAttempts: 4,
    backoff: new cockatiel.ExponentialBackoff(),
  });
const cockatielTimeout = (): cockatiel.TimeoutPolicy =>
  cockatiel.timeout(5000, cockatiel.TimeoutStrategy.Aggressive);

export default {
  comparisons: [
    {
      title: 'Success through a reused retrier',
      contenders: {
        dasi() {
          const retrier = createRetrier({ maxAttempts: 5 });
          return cpuPerCall(CALLS, () => retrier.run(succeed));
        },
        'dasi wrap': () => cpuPerCall(CALLS, createRetrier({ maxAttempts: 5 }).wrap(succeed)),
        cockatiel() {
          const policy = cockatielRetry();
          return cpuPerCall(CALLS, () => policy.execute(succeed));
        },
        'es-toolkit'() {
          const options = { retries: 4, delay: 200 };
          return cpuPerCall(CALLS, () => esRetry(succeed, options));
        },
        'one .then': () => cpuPerCall(CALLS, () => succeed().then((value) => value)),
        'bare await': () => cpuPerCall(CALLS, succeed),
      },
    },
    {
      title: 'Success through retry(fn, options)',
      contenders: {
        dasi: () => cpuPerCall(CALLS, () => retry(succeed, { maxAttempts: 5, baseDelay: 100 })),
        cockatiel: () => cpuPerCall(CALLS, () => cockatielRetry().execute(succeed)),
        'p-retry': () =>
          cpuPerCall(SLOW_CALLS, () => pRetry(succeed, { retries: 4, minTimeout: 100 })),
      },
    },
    {
      title: "Success with the caller's signal",
      contenders: {
        dasi() {
          const retrier = createRetrier({ maxAttempts: 5 });
          const { signal } = new AbortController();
          return cpuPerCall(CALLS, () => retrier.run(succeed, { signal }));
        },
        cockatiel() {
          const policy = cockatielRetry();
          const { signal } = new AbortController();
          return cpuPerCall(CALLS, () => policy.execute(succeed, signal));
        },
      },
    },
    {
      title: 'Success with no timeout, signal read',
      contenders: {
        dasi() {
          const retrier = createRetrier({ maxAttempts: 5 });
          return cpuPerCall(SLOW_CALLS, () => retrier.run(readSignal));
        },
        cockatiel() {
          const policy = cockatielRetry();
          return cpuPerCall(CALLS, () => policy.execute(readSignal));
        },
      },
    },
    {
      title: 'Success of a poll, and of a call that needs no hedge',
      contenders: {
        until: () => cpuPerCall(CALLS / 3, createRetrier({ until: Boolean }).wrap(succeed)),
        'cockatiel, by result'() {
          const policy = cockatiel.retry(
            cockatiel.handleWhenResult((ready) => !ready),
            { maxAttempts: 4 },
          );
          return cpuPerCall(CALLS / 3, () => policy.execute(succeed));
        },
        hedge: () =>
          cpuPerCall(SLOW_CALLS, createRetrier({ hedge: true, idempotent: true }).wrap(succeed)),
      },
    },
    {
      title: 'Success with attemptTimeout, signal read',
      contenders: {
        dasi() {
          const retrier = createRetrier({ attemptTimeout: 5000 });
          return cpuPerCall(SLOW_CALLS, () => retrier.run(readSignal));
        },
        cockatiel() {
          const policy = cockatiel.wrap(cockatielRetry(), cockatielTimeout());
          return cpuPerCall(SLOW_CALLS, () => policy.execute(readSignal));
        },
      },
    },
    {
      title: 'Success with retry, breaker and attemptTimeout',
      contenders: {
        dasi() {
          const retrier = createRetrier({ attemptTimeout: 5000, breaker: true });
          return cpuPerCall(CALLS / 3, () => retrier.run(succeed));
        },
        cockatiel() {
          const breaker = cockatiel.circuitBreaker(cockatiel.handleAll, {
            halfOpenAfter: 10_000,
            breaker: new cockatiel.ConsecutiveBreaker(5),
          });
          const policy = cockatiel.wrap(cockatielRetry(), breaker, cockatielTimeout());
          return cpuPerCall(SLOW_CALLS, () => policy.execute(succeed));
        },
      },
    },
  ],
} satisfies Suite;
