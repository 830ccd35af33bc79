import type { Cost, Sample } from '../retry/limiter.ts';
import type { RateLimit } from './quota.ts';
import { Quota } from './quota.ts';

/** The accounts of a rate limiter: whether a cost fits now. */
export interface Budget {
  /** Sets `cost` aside and gives 0, or gives the milliseconds after which to ask again. */
  take(cost: Cost | undefined, now: number): number;
  /** Follows each `take` that gave 0: the attempt started at `time`, or never will. */
  settle(cost: Cost | undefined, time: number | undefined): void;
  /** Hears how an attempt went. */
  learn?(sample: Sample): void;
  /** Whether a new budget would do as well. */
  isBlank(now: number): boolean;
}

/** The budget of a process that has the limits to itself. */
export class LocalBudget implements Budget {
  private readonly quotas: Quota[];

  constructor(limits: readonly RateLimit[]) {
    this.quotas = limits.map((limit) => new Quota(limit));
  }

  take(cost: Cost | undefined, now: number): number {
    let wait = 0;
    for (const quota of this.quotas) wait = Math.max(wait, quota.wait(quota.amountOf(cost), now));
    if (!wait) for (const quota of this.quotas) quota.reserve(quota.amountOf(cost));
    return wait;
  }

  settle(cost: Cost | undefined, time: number | undefined): void {
    for (const quota of this.quotas) quota.settle(quota.amountOf(cost), time);
  }

  isBlank(now: number): boolean {
    return this.quotas.every((quota) => !quota.used(now));
  }
}
