import type { Sample } from '../../retry/limiter.ts';
import type { Sent } from './chance.ts';
import { RUN } from './constants.ts';
import { Pause } from './pause.ts';
import { Rate } from './rate.ts';

/** How things stand as an attempt ends. */
export interface Load {
  readonly inFlight: number;
  /** A burst or a job is draining, so this client can choose how much it sends. */
  readonly isBulk: boolean;
  /** Some are waiting. */
  readonly hasFirstAttempts: boolean;
}

/** Says which failures are refusals, and keeps to the limits and waits that those show. */
export class Refusals {
  readonly pause: Pause = new Pause();
  /** First attempts that have been sent. */
  firstsSent = 0;
  /** Each kind has a limit of its own, so that stray 503s do not blur a rate limit. */
  private readonly throttled: Rate;
  private readonly failing: Rate;
  private failuresInRow = 0;
  private readonly random: () => number;

  constructor(now: number, random: () => number) {
    this.throttled = new Rate(now, 'throttled');
    this.failing = new Rate(now, 'failing');
    this.random = random;
  }

  get isLimited(): boolean {
    return this.throttled.isLimited || this.failing.isLimited;
  }

  get isTesting(): boolean {
    return this.throttled.isTesting || this.failing.isTesting;
  }

  get limits(): Rate['limits'] {
    const [a, b] = [this.throttled.limits, this.failing.limits];
    return { rate: Math.min(a.rate, b.rate), window: Math.min(a.window, b.window) };
  }

  rateFor(health: Sample['health']): Rate {
    return health === 'throttled' ? this.throttled : this.failing;
  }

  readyAt(inFlight: number, isRetry: boolean): number {
    return Math.max(
      this.throttled.readyAt(inFlight, isRetry),
      this.failing.readyAt(inFlight, isRetry),
    );
  }

  restart(now: number, inFlight: number): void {
    this.throttled.restart(now, inFlight);
    this.failing.restart(now, inFlight);
  }

  sent(now: number, count: number, isRetry: boolean, inFlight: number, late: number): void {
    if (!isRetry) this.firstsSent += count;
    this.throttled.sent(now, count, isRetry, inFlight, late);
    this.failing.sent(now, count, isRetry, inFlight, late);
  }

  /** True if the success has ended an outage. */
  succeeded(now: number, sentAt: number, isBulk: boolean): boolean {
    this.failuresInRow = 0;
    this.pause.succeeded(now, sentAt);
    this.throttled.succeeded(sentAt, isBulk);
    if (!this.failing.succeeded(sentAt, isBulk)) return false;
    this.failing.restart(now, 0);
    return true;
  }

  relax(): void {
    this.throttled.relax();
    this.failing.relax();
  }

  /** Whether the failure of an attempt, after so many of its call's, was taken as a sign of a limit. */
  failed(now: number, sent: Sent, failures: number, sample: Sample, load: Load): boolean {
    const { health, after = 0 } = sample;
    const { inFlight, isBulk } = load;
    this.failuresInRow++;
    if (health === 'timed-out' || (health === 'failing' && !isBulk)) return false;
    const rate = this.rateFor(health);
    if (failures && !this.trustsRetry(rate, failures, load)) {
      rate.discount();
      return false;
    }
    const isLimit = rate.refused(now, { sent, after, inFlight, isBulk, draw: this.random() });
    // Under a known limit, a lone refusal is tested before its wait is believed.
    const isNews = isLimit || !(failures || rate.isLimited);
    if (after && isNews) this.pause.begin(now, after, rate.refusals >= RUN);
    return isLimit;
  }

  /** A retry's refusal may say more about its call than about the dependency. */
  private trustsRetry(rate: Rate, failures: number, load: Load): boolean {
    const hasNoStrays = rate.isLimited && rate.chance.isNil && failures <= 2;
    if (load.hasFirstAttempts) return hasNoStrays;
    // With only retries left, failures may all be their own; but a quota may be spent.
    const isSpent = rate.refusals >= RUN || (load.isBulk && this.failuresInRow >= RUN);
    return rate === this.throttled && (hasNoStrays || isSpent);
  }
}
