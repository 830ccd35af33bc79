import { linkSignals } from '../retry/abort.ts';
import { type Attempt, signalsAround, withLazySignal } from '../retry/attempt.ts';
import type { JobControl } from '../retry/limiter.ts';
import { executeOperation } from '../retry/loop.ts';
import type { RetryInfo } from '../retry/options.ts';
import { retryInfo } from '../retry/outcome.ts';
import type { Policy } from '../retry/policy.ts';
import type { ItemFunction, JobPolicy, Settled } from './map-options.ts';
import { JOB_MAX_RETRY_AFTER } from './pacing/patience.ts';
import type { Traffic } from './traffic.ts';

/** The most items under way at once, whatever the dependency would take. */
const MOST_RUNNING = 10_000;

/** After so many starts, items that are already done get to end. Thousands at once cost more each. */
const BATCH = 16;

/** The reasons for which every later item would give up too. */
const DOOMED = /^(no-credit|circuit-open|stopped)$/;

/** So many items in a row that give up as `'paced'` show a dead dependency. Fewer may be bad items. */
const MOST_PACED = 32;

/** Where a job's outcomes go. */
export interface Sink<I, T> {
  accept(outcome: Settled<I, T>): void;
  /** Whether item number `index` may start, or too many outcomes are waiting to be taken. */
  hasRoom(index: number): boolean;
}

/** Makes one call for each item. It pulls the next only once the last has started. */
export class Job<I, T> implements JobControl {
  /** Why the job has ended early, if it has. */
  failure: { error: unknown } | undefined;
  private startsItems = true;
  private retriesItems = true;
  private readonly fn: ItemFunction<I, T>;
  private readonly options: JobPolicy<I>;
  private readonly policy: Policy;
  private readonly traffic: Traffic;
  private readonly sink: Sink<I, T>;
  private readonly signals: AbortSignal[];
  /** The items of a job begun after `stopRetrying` get one attempt each, as any later call does. */
  private readonly cameAfterStop: boolean;
  private total: number | undefined;
  private pulled = 0;
  private done = 0;
  /** Those of the items done that have an outcome, and those that failed. */
  private reported = 0;
  private failed = 0;
  /** The index of the item that has been pulled, but is yet to make its first attempt. */
  private unstarted = -1;
  /** Items that have given up as `'paced'` since the dependency last answered, and the last error. */
  private readonly paced = { count: 0, error: undefined as unknown };
  private wasAnswered = false;
  private isPulling = true;
  /** Whether an async source has been asked for an item, and may never give it. */
  private awaitsSource = false;
  private closeSource: (() => Promise<void>) | undefined;
  private resume: (() => void) | undefined;
  private finish: (() => void) | undefined;

  constructor(fn: ItemFunction<I, T>, options: JobPolicy<I>, traffic: Traffic, sink: Sink<I, T>) {
    const { fallback, maxRetryAfter = options.totalTimeout ?? JOB_MAX_RETRY_AFTER } = options;
    // A fallback answers for one item, and must not use up all the rest.
    const watchedFallback: Policy['fallback'] = (error, info) => {
      this.gaveUp(error, info);
      return fallback?.(error, info);
    };
    this.fn = fn;
    this.options = options;
    this.policy = { ...options, maxRetryAfter, fallback: fallback && watchedFallback, job: this };
    this.traffic = traffic;
    this.sink = sink;
    this.signals = signalsAround(options);
    this.cameAfterStop = traffic.isStopped;
  }

  /** Resolves when no item is left running. Never rejects: `failure` says how it ended. */
  run(items: Iterable<I> | AsyncIterable<I>): Promise<void> {
    const { length, size } = items as { length?: unknown; size?: unknown };
    this.total = [length, size].find((count) => typeof count === 'number');
    const finished = new Promise<void>((resolve) => {
      this.finish = resolve;
    });
    const unlink = linkSignals(this.signals, (reason) => this.fail(reason, true));
    this.pull(items)
      .catch((error) => this.fail(error, false))
      .then(() => {
        this.isPulling = false;
        this.wake();
      });
    return finished.then(() => {
      if (this.paced.count && !this.wasAnswered) this.fail(this.paced.error, true);
      unlink();
    });
  }

  /** Starts no more items. With `atOnce`, those under way also make no more retries. */
  stop(atOnce: boolean): void {
    if (this.startsItems && this.isPulling && this.awaitsSource)
      this.closeSource?.().catch(() => {});
    this.startsItems = false;
    if (atOnce) this.retriesItems = false;
    this.traffic.wakeAll();
    this.wake();
  }

  fail(error: unknown, atOnce: boolean): void {
    if (this.failure) return;
    this.failure = { error };
    this.stop(atOnce);
  }

  refusal(attempts: number): 'aborted' | 'stopped' | undefined {
    if (attempts) return this.retriesItems ? undefined : 'stopped';
    if (!this.startsItems) return 'aborted';
    return this.traffic.isStopped && !this.cameAfterStop ? 'stopped' : undefined;
  }

  /** Has the job look again at whether it may go on. */
  wake(): void {
    this.resume?.();
    this.resume = undefined;
    const hasStopped = !this.isPulling || (this.awaitsSource && !this.startsItems);
    if (hasStopped && this.done === this.pulled) this.finish?.();
  }

  private async pull(items: Iterable<I> | AsyncIterable<I>): Promise<void> {
    if (!this.startsItems) return;
    if (Symbol.asyncIterator in items) {
      const iterator = items[Symbol.asyncIterator]();
      this.closeSource = async () => {
        // A Node stream's iterator would put `return` off until the next item.
        (items as { destroy?(): void }).destroy?.();
        await iterator.return?.();
      };
      this.awaitsSource = true;
      for await (const item of { [Symbol.asyncIterator]: () => iterator }) {
        this.awaitsSource = false;
        if (this.startsItems) this.start(item);
        while (this.mustWait) await this.change();
        if (!this.startsItems) break;
        this.awaitsSource = true;
      }
    } else {
      for (const item of items) {
        this.start(item);
        if (this.pulled % BATCH === 0) await undefined;
        while (this.mustWait) await this.change();
        if (!this.startsItems) break;
      }
    }
  }

  private get mustWait(): boolean {
    const most = this.options.concurrency ?? MOST_RUNNING;
    const isFull = this.pulled - this.done >= most || !this.sink.hasRoom(this.pulled);
    return this.startsItems && (this.unstarted >= 0 || isFull);
  }

  private change(): Promise<void> {
    return new Promise((resolve) => {
      this.resume = resolve;
    });
  }

  private start(item: I): void {
    const { fn } = this;
    const index = this.pulled++;
    this.unstarted = index;
    const operation = (attempt: Attempt): T | PromiseLike<T> => {
      this.started(index);
      return fn(item, withLazySignal({ attempt: attempt.number, index, signal: attempt }));
    };
    this.call(item, operation).then(
      (value) => this.settle({ item, index, status: 'fulfilled', value }),
      (reason) => this.settle({ item, index, status: 'rejected', reason }),
    );
  }

  private call(item: I, operation: (attempt: Attempt) => T | PromiseLike<T>): Promise<T> {
    const { costOf } = this.options;
    try {
      const own = costOf && !this.refusal(0) ? ({ cost: costOf(item) } as object) : undefined;
      return executeOperation(operation as never, this.policy, this.traffic, own);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private started(index: number): void {
    if (this.unstarted !== index) return;
    this.unstarted = -1;
    this.wake();
  }

  private gaveUp(
    error: unknown,
    { reason, attempts }: Pick<RetryInfo, 'reason' | 'attempts'>,
  ): void {
    const { paced } = this;
    if (reason === 'paced') paced.error = error;
    const isDown = reason === 'paced' && (++paced.count >= MOST_PACED || !attempts);
    if (isDown || DOOMED.test(reason)) this.fail(error, true);
  }

  private settle(outcome: Settled<I, T>): void {
    const wasWithdrawn =
      !this.startsItems && this.unstarted === outcome.index && outcome.status === 'rejected';
    this.done++;
    if (this.unstarted === outcome.index) this.unstarted = -1;
    this.wake();
    if (wasWithdrawn) return;
    this.reported++;
    if (outcome.status === 'rejected') {
      this.failed++;
      const info = retryInfo(outcome.reason);
      if (info?.attempts === 0) this.fail(outcome.reason, true);
      // One that was paced has been counted on its way to the fallback.
      else if (info && !(info.reason === 'paced' && this.policy.fallback))
        this.gaveUp(outcome.reason, info);
    } else if (this.traffic.failure === undefined) {
      this.paced.count = 0;
      this.wasAnswered = true;
    }
    this.sink.accept(outcome);
    if (this.options.onProgress) void this.report();
  }

  /** Async only to catch a rejection too. What is thrown at once ends the job at once. */
  private async report(): Promise<void> {
    const { reported: done, failed, total } = this;
    try {
      await this.options.onProgress?.({ done, failed, total });
    } catch (error) {
      this.fail(error, false);
    }
  }
}
