import { randomUUID } from 'node:crypto';
import type { Clock } from '../retry/clock.ts';
import { TimeoutError } from '../retry/errors.ts';
import type { Cost, Sample } from '../retry/limiter.ts';
import { within } from '../retry/within.ts';
import type { Budget } from '../traffic/budget.ts';
import type { Membership } from '../traffic/share.ts';
import type { Portion, Team } from './portion.ts';
import { ABSENCE, type Answer, HEARTBEAT, LEASE, type Report } from './share-script.ts';

// Durations are in milliseconds.

/** How long Redis has to answer, before the member goes on alone. */
const ANSWER_LIMIT = 1000;

/** Longer, since the client may be connecting, and a member that knows of no others takes it all. */
const FIRST_ANSWER_LIMIT = 2000;

/** The pause between reports while Redis is away, or the other members are not back yet. */
const RETRY_EVERY = 250;

/** With no limits, a call goes by an answer up to this old. From half of it, a new one is fetched. */
const FRESH = 200;

/** A member stops reporting this long after its last call, so that it can be collected. */
const LINGER = 60_000;

/** The longest refusal that is passed on, which bounds the life of the keys. */
const LONGEST_REFUSAL = 3_600_000;

/** The most calls that one report asks for. */
const LARGEST_BATCH = 1000;

/** A member's way to Redis. */
export interface Link {
  send(report: Report): Promise<Answer>;
  /** Its timers keep no process alive. */
  readonly clock: Clock;
  onLost(error: unknown): void;
}

/**
 * The budget of one member of a share. It has one report under way at a time, which says what has
 * started and asks for the calls that are waiting. If one is not answered in time, the
 * member keeps to its own part of the limits.
 */
export class SharedBudget implements Budget {
  private readonly portions: readonly Portion[];
  private readonly link: Link;
  private readonly membership: Membership;
  private readonly member = randomUUID();
  private team: Team = { members: 1, rank: 0 };
  private epoch: number | undefined;
  private serial = 0;
  /** Whether Redis is taken to be away. */
  private isAlone = false;
  /** The member keeps to its own part of the limits from and until these times. */
  private aloneFrom = -Infinity;
  private aloneUntil = -Infinity;
  /** Whether a call is waiting for Redis, and when Redis said to ask again. */
  private asks = false;
  private askAt = -Infinity;
  /** Permits whose attempts have yet to start. A report must not overtake them. */
  private unsettled = 0;
  private lastCallAt: number;
  private lastStartAt = -Infinity;
  private lastAnswerAt = -Infinity;
  private refusedUntil = -Infinity;
  private lastRefusalHeard: number | undefined;
  private hasNews = false;
  /** While a report is unanswered: when to stop expecting that it ever will be. */
  private busyUntil = -Infinity;
  /** Doubles, so that reports do not pile up in a driver that is holding them. */
  private patience = ABSENCE;
  private cancelHeartbeat: (() => void) | undefined;

  constructor(portions: readonly Portion[], link: Link, membership: Membership) {
    this.portions = portions;
    this.link = link;
    this.membership = membership;
    this.lastCallAt = link.clock.now();
    this.reportSoon();
  }

  take(cost: Cost | undefined, now: number): number {
    const { portions, team } = this;
    const keepsToPart = this.isAlone || now < this.aloneUntil;
    this.lastCallAt = now;
    if (!this.cancelHeartbeat) {
      this.beatIn(HEARTBEAT);
      this.reportSoon();
    }
    const waits = keepsToPart
      ? portions.map((portion) => portion.waitAlone(cost, now, team, this.aloneFrom))
      : [];
    const wait = Math.max(0, ...waits) || (this.isAlone ? 0 : this.waitForGrant(cost, now));
    if (wait) return wait;
    for (const portion of portions) {
      portion.grant -= portion.amountOf(cost);
      portion.reserve(portion.amountOf(cost));
      if (keepsToPart) portion.borrow(cost, now, team);
    }
    this.unsettled++;
    return 0;
  }

  settle(cost: Cost | undefined, time: number | undefined): void {
    for (const portion of this.portions) {
      portion.settle(portion.amountOf(cost), time);
      if (time !== undefined) portion.unreported += portion.amountOf(cost);
    }
    this.lastStartAt = time ?? this.lastStartAt;
    if (this.portions.length) this.hasNews = true;
    if (!--this.unsettled && !this.isAlone) this.flush();
  }

  learn({ health, after }: Sample): void {
    if (health !== 'throttled' || !after) return;
    const until = this.link.clock.now() + Math.min(after, LONGEST_REFUSAL);
    this.refusedUntil = Math.max(this.refusedUntil, until);
    if (!this.isAlone) this.reportSoon();
  }

  isBlank(now: number): boolean {
    return !this.cancelHeartbeat && this.portions.every((portion) => !portion.used(now));
  }

  private waitForGrant(cost: Cost | undefined, now: number): number {
    const { portions } = this;
    const age = now - this.lastAnswerAt;
    if (portions.length) {
      if (portions.every((portion) => portion.amountOf(cost) <= Math.max(portion.grant, 0)))
        return 0;
    } else if (age < FRESH) {
      if (age > FRESH / 2 && now >= this.busyUntil && !this.hasNews) this.reportSoon();
      return 0;
    }
    this.asks = true;
    if (now < this.askAt) return this.askAt - now;
    if (now >= this.busyUntil && !this.hasNews) this.reportSoon();
    return ANSWER_LIMIT;
  }

  /** After the caller's code has run out, so that one report serves all the calls that it makes. */
  private reportSoon(): void {
    queueMicrotask(() => this.flush());
    this.hasNews = true;
  }

  private flush(): void {
    const now = this.link.clock.now();
    if (!this.hasNews || this.unsettled || now < this.busyUntil) return;
    this.hasNews = false;
    this.busyUntil = now + this.patience;
    this.patience *= 2;
    this.beatIn(HEARTBEAT);
    void this.exchange(this.compose(now), now);
  }

  private async exchange(report: Report, sentAt: number): Promise<void> {
    const { link, refusedUntil } = this;
    const reply = link.send(report);
    try {
      const answer = await within(
        reply,
        this.epoch ? ANSWER_LIMIT : FIRST_ANSWER_LIMIT,
        link.clock,
      );
      if (report.serial === this.serial) this.accept(report, answer, sentAt);
    } catch (error) {
      // A first report that nobody is waiting for may only have come before the client connected.
      const isEarly = !this.epoch && !report.asks && !(error instanceof TimeoutError);
      if (isEarly) this.hasNews = this.asks && this.membership.waiting().size > 0;
      else if (report.serial === this.serial) this.goAlone(error);
    }
    // Even an answer that comes too late to be used says that the report was recorded.
    const wasRecorded = await reply.then(Boolean, () => false);
    if (report.serial !== this.serial) return;
    if (wasRecorded) {
      for (const [at, portion] of this.portions.entries())
        portion.unreported -= report.limits[at]?.spent ?? 0;
      if (this.refusedUntil === refusedUntil) this.refusedUntil = -Infinity;
    }
    this.busyUntil = -Infinity;
    this.patience = ABSENCE;
    if (this.isAlone || link.clock.now() < this.aloneUntil) this.beatIn(RETRY_EVERY);
    if (!this.isAlone) this.flush();
  }

  private compose(now: number): Report {
    const { portions, team } = this;
    const limits = portions.map((portion) => {
      const { id, limit, per, unreported } = portion;
      const used = portion.used(now);
      return { id, limit, per, spent: Math.min(unreported, used), used, least: 0, most: 0 };
    });
    let calls = 0;
    for (const { cost } of this.asks ? this.membership.waiting() : []) {
      const amounts = portions.map((portion) => portion.amountOf(cost));
      // Half of an equal part at a time, so that every member has a turn in every span.
      const fits = limits.every(
        ({ most, limit }, at) => most + (amounts[at] as number) <= limit / team.members / 2,
      );
      if (calls && !fits) break;
      for (const [at, entry] of limits.entries()) {
        entry.most += amounts[at] as number;
        if (!calls) entry.least = entry.most;
      }
      if (++calls === LARGEST_BATCH) break;
    }
    for (const [at, portion] of portions.entries()) portion.unreported = limits[at]?.spent ?? 0;
    return {
      member: this.member,
      serial: ++this.serial,
      epoch: this.epoch,
      age: this.lastStartAt > -Infinity ? Math.floor(now - this.lastStartAt) : 0,
      refusal: Math.ceil(Math.max(this.refusedUntil - now, 0)),
      asks: calls > 0,
      limits,
    };
  }

  private accept(report: Report, answer: Answer, sentAt: number): void {
    const { portions, membership } = this;
    const now = this.link.clock.now();
    // A new epoch after a long silence only means that the keys have expired.
    const hasLostData = this.epoch !== answer.epoch && now - this.lastAnswerAt < ABSENCE;
    // The others may still be on their own, or Redis may not know yet what they have used.
    if (this.isAlone || hasLostData) {
      if (!this.isAlone) this.inherit(now);
      this.aloneUntil = now + ABSENCE;
    }
    if (answer.members >= this.team.members || now >= this.aloneUntil) {
      this.team = answer;
      // A member is counted as soon as a report that was held up arrives, but takes longer to return.
      this.aloneUntil = Math.min(this.aloneUntil, now + HEARTBEAT);
    }
    this.epoch = answer.epoch;
    this.isAlone = this.asks = false;
    this.lastAnswerAt = now;
    this.askAt = now + Math.min(answer.wait, HEARTBEAT);

    const isGranted = report.asks && !answer.wait && portions.length > 0;
    const isUsable = isGranted && now - sentAt < LEASE;
    for (const [at, portion] of portions.entries()) {
      const { grant, used, age } = answer.limits[at] as Answer['limits'][number];
      portion.seen = { used, time: now - age };
      // Lua writes 14 digits, which can be a little less than the cost that was granted.
      portion.grant = isUsable ? Math.max(grant, report.limits[at]?.least ?? 0) : 0;
    }
    if (answer.refusal && answer.refusal.ends !== this.lastRefusalHeard) {
      this.lastRefusalHeard = answer.refusal.ends;
      membership.onRefusal(answer.refusal.left);
    }
    membership.onRoom();
    // What the waiting calls did not take goes back with the next report.
    for (const portion of portions) portion.grant = 0;
    if (isGranted || (this.asks && !answer.wait)) this.hasNews = true;
  }

  private goAlone(error: unknown): void {
    if (this.isAlone) return;
    this.isAlone = true;
    this.inherit(this.link.clock.now());
    this.membership.onRoom();
    this.link.onLost(error);
  }

  private inherit(now: number): void {
    const { members } = this.team;
    if (members === 1) return;
    for (const portion of this.portions) portion.inherit(members, now);
    // What the others were granted since the last answer is unknown. A short span can be waited out.
    const longest = Math.max(0, ...this.portions.map(({ per }) => (per <= LEASE ? per : 0)));
    this.aloneFrom = now + longest;
  }

  private beatIn(delay: number): void {
    const { clock } = this.link;
    this.cancelHeartbeat?.();
    this.cancelHeartbeat = clock.schedule(() => {
      this.cancelHeartbeat = undefined;
      if (clock.now() - this.lastCallAt > LINGER && !this.membership.waiting().size) {
        // By the next call Redis may be back, so that call asks it first.
        if (clock.now() >= this.busyUntil) this.isAlone = false;
        return;
      }
      this.beatIn(HEARTBEAT);
      this.reportSoon();
    }, delay);
  }
}
