import type { Cost } from '../retry/limiter.ts';
import type { RateLimit } from '../traffic/quota.ts';
import { Quota } from '../traffic/quota.ts';

/** One member's view of one shared limit. */
export class Portion extends Quota {
  /** The same in every process, even while a deployment changes `limit`. */
  readonly id: string;
  /** What Redis has allowed, and no attempt has taken yet. */
  grant = 0;
  /** What has been spent, and Redis has not acknowledged. */
  unreported = 0;
  /** What all members had used at the last answer, and when the latest of that was. */
  seen: { used: number; time: number } = { used: 0, time: -Infinity };
  /** Until when a cost above the member's part of the limit is being paid off. */
  private inDebtUntil = -Infinity;

  constructor(limit: RateLimit) {
    super(limit);
    this.id = `${limit.per}:${encodeURIComponent(limit.unit ?? '')}`;
  }

  /** Charges the member with its part of what the others had used, since that still counts. */
  inherit(members: number, now: number): void {
    const amount = this.seen.used / members - this.used(now);
    if (amount > 0 && this.seen.time + this.per > now) this.record(amount, this.seen.time);
  }

  /**
   * `wait`, for a member that keeps to its own part of the limit from `since` on. A cost above that
   * part takes it for several spans, and the members begin those one after another.
   */
  waitAlone(cost: Cost | undefined, now: number, team: Team, since: number): number {
    const amount = this.amountOf(cost);
    const part = this.limit / team.members;
    if (!amount) return 0;
    const turn = amount > part ? (this.per * amount * team.rank) / this.limit : 0;
    const wait = Math.max(this.inDebtUntil, since + turn) - now;
    return wait > 0 ? wait : this.wait(amount, now, Math.max(part, amount));
  }

  /** Follows a `waitAlone` of 0 if the attempt goes ahead. */
  borrow(cost: Cost | undefined, now: number, { members }: Team): void {
    const spans = (this.amountOf(cost) * members) / this.limit;
    if (spans > 1) this.inDebtUntil = now + spans * this.per;
  }
}

/** How many members were last seen, and this one's place among them, from 0. */
export interface Team {
  readonly members: number;
  readonly rank: number;
}
