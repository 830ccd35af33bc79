import { scheduleLength } from '../../backoff/delay.ts';
import type { Health } from '../../classify/diagnosis.ts';
import { longestHint } from '../../retry/decision.ts';
import type { PermitRequest, Sample } from '../../retry/limiter.ts';
import { FEW, LONG_PATIENCE, LONGEST_GAP, PATIENCE, SECOND } from './constants.ts';
import type { Pace } from './pace.ts';

/** The longest wait asked by a server that a job sits out. */
export const JOB_MAX_RETRY_AFTER = 3_600_000;

/** A call that is being held. */
export interface Held {
  readonly request: PermitRequest;
  /** When it began to wait, by `Patience.awake`. */
  readonly since: number;
  /** The length of its schedule, once that has been needed. */
  schedule: number | undefined;
}

/** Says when a held call gives up. Time in which the process was frozen is left out. */
export class Patience {
  succeededAt = -Infinity;
  /** When the latest outage ended. Its backlog gets time of its own to drain. */
  private recoveredAt = -Infinity;
  private frozen = 0;
  /** When the failures since the last success began, or the server's first wait in them ends. */
  private downSince = Infinity;
  private hasWaited = false;
  private hasTimedOut = false;
  private health: Health = 'well';
  private period = { since: -Infinity, growth: 0, hasNewCalls: false };
  private periodsGrowing = 0;

  /** A server goes on working through requests that have timed out, which takes longer still. */
  private get longPatience(): number {
    return this.hasTimedOut ? 5 * LONG_PATIENCE : LONG_PATIENCE;
  }

  awake(now: number): number {
    return now - this.frozen;
  }

  /** So many milliseconds have passed that are not to count. */
  skip(time: number): void {
    this.frozen += time;
  }

  isDown(now: number): boolean {
    return this.awake(now) - this.downSince >= this.longPatience;
  }

  ended(now: number, { health, after = 0 }: Sample): void {
    if (health === 'unknown') return;
    this.health = health;
    this.hasTimedOut = health === 'timed-out' || (this.hasTimedOut && health !== 'well');
    if (health === 'well') {
      this.succeededAt = this.awake(now);
      if (this.succeededAt - this.downSince > 2 * LONGEST_GAP) this.recoveredAt = this.succeededAt;
      this.downSince = Infinity;
      this.hasWaited = false;
    } else if (after > 0 && after <= JOB_MAX_RETRY_AFTER && !this.hasWaited) {
      this.downSince = this.awake(now) + after;
      this.hasWaited = true;
    } else if (this.downSince === Infinity) {
      this.downSince = this.awake(now);
    }
  }

  /** A call joined the backlog (1) or was sent from it (-1). */
  changed(now: number, change: 1 | -1, isNewCall: boolean): void {
    const { since, growth, hasNewCalls } = this.period;
    const age = this.awake(now) - since;
    if (age >= PATIENCE) {
      const hasGrown = growth > FEW && hasNewCalls && age < 2 * PATIENCE;
      this.periodsGrowing = hasGrown ? this.periodsGrowing + 1 : 0;
      this.period = { since: this.awake(now), growth: 0, hasNewCalls: false };
    }
    this.period.growth += change;
    this.period.hasNewCalls ||= isNewCall;
  }

  /** The milliseconds for which `held` may still be held, as things stand. */
  left(now: number, held: Held, pace: Pace): number {
    const { attempts, policy, held: before } = held.request;
    const isJob = !!policy.job;
    const awake = this.awake(now);
    const waited = awake - held.since + before;
    // A schedule is costly to sum, and only matters to those who have waited long.
    const down = awake - this.downSince;
    const isLong = Math.max(waited, down) >= PATIENCE;
    const patience = isLong ? Math.max(scheduleOf(held), PATIENCE) : PATIENCE;
    const isPatient = isJob || pace.isBulk || this.health === 'throttled';
    const untilDown = Math.max(patience, isPatient ? this.longPatience : 0) - down;
    // An item gets time for one attempt, which may show that the dependency is back.
    if (isJob) return attempts ? untilDown : Math.max(untilDown, PATIENCE - waited);
    // One period of growth may be a burst, which then drains.
    const isGrowing = this.periodsGrowing >= 2 && this.period.growth > 0;
    const isRationed = attempts > 0 && !pace.isBulk && !pace.isSlowed && !pace.retries.areSound;
    const untilRationed = isRationed ? this.recoveredAt + PATIENCE - awake : Infinity;
    const left = Math.max(patience - waited, isGrowing ? 0 : Math.min(untilDown, untilRationed));
    if (!policy.fallback || down < 0) return left;
    return Math.min(left, fallbackWait(held) - Math.min(waited, down));
  }

  /** The same, where it is the server's wait that holds it. */
  leftOfServerWait(now: number, { request, since }: Held, pace: Pace): number {
    const wait = pace.serverWait(now);
    const maxRetryAfter = longestHint(request.policy);
    const left = maxRetryAfter - Math.min(this.awake(now) - since, now - wait.since);
    return wait.until - now > Math.max(left, 0) + SECOND ? left : Infinity;
  }
}

function scheduleOf(held: Held): number {
  held.schedule ??= scheduleLength(held.request.policy);
  return held.schedule;
}

/** A call with a fallback is held for half its schedule, as its own waits take the other half. */
export function fallbackWait(held: Held): number {
  return scheduleOf(held) / 2;
}
