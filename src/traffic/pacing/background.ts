import { LEAST_RATE } from './times.ts';

/** Until there is a limit, this share of attempts may be refused without setting one. */
const STRAY_SHARE = 0.2;

/** And so many refusals may come together on top of that share, and a little more if steady. */
const STRAY_RUN = 2;

/** The share is a mean over about this many attempts. */
const MEMORY = 200;

/** Sending less has not helped if what is accepted falls to this part and as many are refused. */
const FALL = 0.125;

/** A share above this is far more than the search for a real limit causes. */
const HIGH_SHARE = 0.35;

/** No more is put down to chance, or processes that share a low limit would outbid each other. */
const MOST_SHARE = 0.5;

/** Each cut keeps this part of the share, so that a real limit wears a mistaken share away. */
const DECAY = 0.95;

/** What happened to the attempts since a time. `sent` leaves out refusals that were not excused. */
interface Trial {
  readonly since: number;
  sent: number;
  excused: number;
  cuts: number;
  probes: number;
}

function trialFrom(since: number): Trial {
  return { since, sent: 0, excused: 0, cuts: 0, probes: 0 };
}

/** Learns the share of attempts that are refused whatever this client sends, and excuses it. */
export class Background {
  private share = 0;
  /** Refusals beyond those that the share explains. */
  private excess = 0;
  private trial = trialFrom(0);
  /** The trial to compare with: what was accepted each millisecond, and the share refused. */
  private best = { rate: 0, share: 0 };

  private readonly isOftenChance: boolean;

  /** `isOftenChance` holds for errors such as 503, which seldom mean a limit. */
  constructor(isOftenChance: boolean) {
    this.isOftenChance = isOftenChance;
  }

  get isCalm(): boolean {
    return this.excess <= 0;
  }

  sent(count: number, inFlight: number, isLimited: boolean): void {
    // Half as many again as the share are let pass, as chance often gives that many.
    const expected = 1 - (isLimited ? 1 : 1 - STRAY_SHARE) * (1 - this.share) ** 1.5;
    this.excess = Math.max(this.excess - expected * count, -this.share * inFlight);
    this.trial.sent += count;
    if (!isLimited) this.share *= (1 - 1 / MEMORY) ** count;
  }

  /** Counts a refusal, and says whether chance explains it. */
  excuses(sentAt: number, isLimited: boolean, isBulk: boolean): boolean {
    const stray = isBulk ? STRAY_RUN : STRAY_RUN + 0.5;
    // The spread of a count grows as its root.
    const run = (isLimited ? 0 : stray) + 5 * Math.sqrt(this.share);
    if (this.excess + 1 > run) {
      if (sentAt > this.trial.since) this.trial.sent--;
      return false;
    }
    this.excess++;
    this.trial.excused++;
    if (!isLimited) this.share += (1 - this.share) / MEMORY;
    return true;
  }

  /** A limit has been set, so the latest refusals were not chance after all. */
  beginTrials(now: number): void {
    this.share = Math.max(this.share - (this.excess + 1) / MEMORY, 0);
    this.trial = trialFrom(now);
    this.best = { rate: 0, share: 0 };
  }

  /** Counts a cut, two to a trial. If cutting has not helped, gives the rate to go back to. */
  judgeCut(now: number, isBulk: boolean): number | undefined {
    this.share *= DECAY;
    // One cut will do if the earlier rate would have got far more done by now.
    const isOverdue = this.isOftenChance && this.best.rate * (now - this.trial.since) > MEMORY / 2;
    if (++this.trial.cuts < 2 && !isOverdue) return undefined;
    const { best } = this;
    const { since, sent, excused, cuts, probes } = this.trial;
    const accepted = Math.max(sent - excused, 1);
    const rate = accepted / Math.max(now - since, 1);
    const refused = excused + cuts + probes;
    const share = refused / (accepted + refused);
    this.trial = trialFrom(now);
    const hasHelped = rate > best.rate || share < best.share / 2;
    if (hasHelped) this.best = { rate: Math.max(rate, best.rate / 2), share };
    // So slow a rate has no further to fall, so chance gets the benefit of the doubt.
    if (this.isOftenChance && rate < 2 * LEAST_RATE) {
      this.share = Math.max(this.share, Math.min(share, STRAY_SHARE));
    }
    // Less proof will do where chance is likely, or traffic is steady and cannot wait for more.
    const fall = this.isOftenChance || !isBulk ? 2 * FALL : FALL;
    if (hasHelped || rate > best.rate * fall) return undefined;
    this.share = Math.max(this.share, Math.min((share + best.share) / 2, MOST_SHARE));
    this.excess = 0;
    this.best = { rate: 0, share: 0 };
    return this.share > HIGH_SHARE && best.rate > 4 * LEAST_RATE
      ? Infinity
      : best.rate / (1 - this.share);
  }

  probeRefused(): void {
    this.trial.probes++;
  }

  /** A refusal has proved to concern others only. */
  raise(): void {
    this.share = Math.max(this.share, Math.min(this.share + STRAY_SHARE / 2, MOST_SHARE));
    this.excess = 0;
  }
}
