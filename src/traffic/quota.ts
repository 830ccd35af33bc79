import type { Cost } from '../retry/limiter.ts';
import { Queue } from './queue.ts';

/** No span of `per` holds more than `limit`, counted when attempts start. */
export interface RateLimit {
  /** The most attempts, or with a `unit` the most of that unit. */
  limit: number;
  /** The span, in milliseconds. */
  per: number;
  /**
   * The name under which calls give their `cost`.
   * @default none: each attempt costs 1
   */
  unit?: string | undefined;
}

/**
 * This many starts are remembered one by one. Later ones are grouped into as many slices of `per`,
 * so the history has at most about twice this length, and a start counts for 0.1% too long at worst.
 */
const EXACT_STARTS = 1024;

/** What one rate limit has been charged in the last `per` milliseconds. */
export class Quota {
  readonly limit: number;
  readonly per: number;
  readonly unit: string | undefined;
  private readonly history = new Queue<{ time: number; amount: number }>();
  private latest = { time: -Infinity, amount: 0 };
  private spent = 0;
  /** What is set aside for attempts that are about to start, and how many those are. */
  private reserved = 0;
  private reservations = 0;

  constructor({ limit, per, unit }: RateLimit) {
    this.limit = limit;
    this.per = per;
    this.unit = unit;
  }

  amountOf(cost: Cost | undefined): number {
    return this.unit ? Number(cost?.[this.unit]) || 0 : 1;
  }

  /** What counts against the limit at `now`. */
  used(now: number): number {
    const { history } = this;
    while (history.first && history.first.time + this.per <= now) {
      this.spent -= history.first.amount;
      history.shift();
    }
    // Sums of fractions drift, and a cost of the whole limit must still fit.
    if (!history.size) this.spent = 0;
    return this.spent + this.reserved;
  }

  /** 0 if `amount` fits under `limit` now, or else the milliseconds until there is more room. */
  wait(amount: number, now: number, limit: number = this.limit): number {
    if (this.used(now) + amount <= limit || !amount) return 0;
    return (this.history.first?.time ?? now) + this.per - now;
  }

  reserve(amount: number): void {
    this.reserved += amount;
    this.reservations++;
  }

  /** Ends a reservation, whose attempt started at `time` or never will. */
  settle(amount: number, time: number | undefined): void {
    this.reserved = --this.reservations && this.reserved - amount;
    if (amount && time !== undefined) this.record(amount, time);
  }

  record(amount: number, time: number): void {
    const { history, latest } = this;
    const slice = this.per / EXACT_STARTS;
    const isGrouped =
      history.size >= EXACT_STARTS && Math.floor(time / slice) === Math.floor(latest.time / slice);
    if (!history.size || (time > latest.time && !isGrouped)) {
      this.latest = { time, amount };
      history.push(this.latest);
    } else {
      latest.time = Math.max(latest.time, time);
      latest.amount += amount;
    }
    this.spent += amount;
  }
}
