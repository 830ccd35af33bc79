import type { Dependency } from './scenario.ts';
import { Slots } from './slots.ts';

/** What has been used of a dependency's `rateLimit`, `quota` and `connections`. */
export class Limits {
  private tokens = Infinity;
  private refilledAt = 0;
  private refillRate = 0;
  private windowEnd = 0;
  private usedInWindow = 0;
  /** Requests in progress, kept only if a limit will ever ask. */
  private readonly open: Slots | undefined;

  constructor(model: Dependency) {
    const isCounted = [model, ...(model.changes ?? [])].some(({ connections }) => connections);
    this.open = isCounted ? new Slots() : undefined;
  }

  /** Milliseconds until a request may pass; 0 if it may now. Call it before `accept` or `refuse`. */
  wait({ rateLimit, quota, connections }: Dependency, now: number): number {
    let wait = this.open ? this.open.freeAt(now, connections ?? Infinity) - now : 0;
    if (rateLimit) {
      const refill = ((now - this.refilledAt) * this.refillRate) / 1000;
      this.tokens = Math.min(rateLimit.burst, this.tokens + refill);
      this.refilledAt = now;
      this.refillRate = rateLimit.rate;
      if (this.tokens < 1) wait = Math.max(wait, this.tokenWait(), Number.MIN_VALUE);
    }
    if (quota) {
      if (now >= this.windowEnd) {
        this.windowEnd = (Math.floor(now / quota.per) + 1) * quota.per;
        this.usedInWindow = 0;
      }
      if (this.usedInWindow >= quota.limit) wait = Math.max(wait, this.windowEnd - now);
    }
    return wait;
  }

  /** Counts a request that is served until `end`. */
  accept({ rateLimit, quota }: Dependency, end: number): void {
    if (rateLimit) this.tokens--;
    if (quota) this.usedInWindow++;
    this.open?.hold(end);
  }

  /** Counts a request that had to `wait`, and gives the wait as it is after that. */
  refuse({ rateLimit }: Dependency, wait: number): number {
    if (!rateLimit?.refusalsCount) return wait;
    this.tokens = Math.max(this.tokens - 1, -rateLimit.rate);
    return Math.max(wait, this.tokenWait());
  }

  private tokenWait(): number {
    return ((1 - this.tokens) * 1000) / this.refillRate;
  }
}
