import { PATIENCE, RUN, SAMPLE, SECOND } from './constants.ts';

/** Until there is a limit, this share of attempts may be refused without setting one. */
const STRAY_SHARE = 0.2;

/** No more is put down to chance, or processes that share a limit would outbid each other. */
const MOST_SHARE = 0.5;

/**
 * Sending less has not helped if what is accepted falls to this part and as many are refused. Bulk
 * needs more proof, as its rate swings widely where processes share a limit.
 */
const FALL = { steady: 0.5, bulk: 0.25 };

/** Each cut keeps this part of the share, so that a real limit wears a mistaken share away. */
const DECAY = 0.9;

/** Learns the share of attempts that are refused whatever this client sends, and excuses it. */
export class Background {
  private share = 0;
  /** Refusals beyond those that the share explains. */
  private excess = 0;
  /** What has happened since a time. A trial lasts for two cuts. */
  private trial = { since: 0, accepted: 0, refused: 0, cuts: 0 };
  /** The trial to compare with: what was accepted each millisecond, and the share refused. */
  private best = { rate: 0, share: 0 };

  private readonly isOftenChance: boolean;
  /** Some refusals came singly, before the limit was set. */
  private hadStrays = false;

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
    this.trial.accepted += count;
    if (!isLimited) this.share *= (1 - 1 / SAMPLE) ** count;
  }

  /** Counts a refusal, and says whether chance explains it. */
  excuses(sentAt: number, isLimited: boolean, isBulk: boolean): boolean {
    const strays = this.isLikelyLimit(isBulk) ? 2 : 3;
    // The spread of a count grows as its root.
    const isChance = this.excess + 1 <= (isLimited ? 0 : strays) + 5 * Math.sqrt(this.share);
    if (isChance || sentAt > this.trial.since) this.trial.accepted--;
    if (!isChance) return false;
    this.excess++;
    this.trial.refused++;
    if (!isLimited) this.share += (1 - this.share) / SAMPLE;
    return true;
  }

  /** A limit has been set, so the latest refusals were not chance. Trials are to match `rate`. */
  beginTrials(now: number, rate: number, isBulk: boolean): void {
    this.share = Math.max(this.share - (this.excess + 1) / SAMPLE, 0);
    this.hadStrays = this.share > 1 / SAMPLE;
    // What a burst got from a full quota is no rate to go back to.
    this.best = { rate: this.isLikelyLimit(isBulk) ? 0 : rate, share: STRAY_SHARE + this.share };
    this.beginTrial(now);
  }

  /** A long run, or any run of 429s, is a quota that is spent, and no sample of chance. */
  probeRefused(inRow: number): void {
    if (this.isOftenChance && inRow < RUN) this.trial.refused++;
  }

  /** Counts a cut. If cutting has not helped, gives the rate to go back to. */
  judgeCut(now: number, isBulk: boolean): number | undefined {
    const { best, trial } = this;
    const isLikelyLimit = this.isLikelyLimit(isBulk);
    const length = now - trial.since;
    this.share *= DECAY;
    trial.refused++;
    // The more of a likely limit is excused already, the longer it takes to excuse more.
    if (++trial.cuts < 2 || (isLikelyLimit && length < this.share * PATIENCE)) return undefined;
    this.beginTrial(now);
    const accepted = Math.max(trial.accepted, 1);
    const rate = accepted / Math.max(length, SECOND);
    const share = trial.refused / (accepted + trial.refused);
    if (rate > best.rate || share < best.share / 2) {
      this.best = { rate: Math.max(rate, best.rate / 2), share };
      return undefined;
    }
    if (rate > best.rate * (isBulk ? FALL.bulk : FALL.steady)) return undefined;
    // Below a few a second, other processes on the same limit look just like chance.
    if (isBulk && best.rate < RUN / SECOND) return undefined;
    // Far more than was refused at the best of times is their doing too.
    this.raise(Math.min(share, best.share + STRAY_SHARE / (isLikelyLimit ? RUN : 1)));
    // Where chance is common, one undoing may not have learnt enough.
    this.best = { rate: isBulk && !isLikelyLimit ? best.rate / 2 : 0, share: best.share };
    return best.rate / (1 - this.share);
  }

  /** Refusals have proved not to be this client's doing. */
  raise(share = this.share + STRAY_SHARE / 2): void {
    this.share = Math.min(Math.max(this.share, share), MOST_SHARE);
    this.excess = 0;
  }

  private isLikelyLimit(isBulk: boolean): boolean {
    return isBulk && !this.isOftenChance && !this.hadStrays;
  }

  private beginTrial(since: number): void {
    this.trial = { since, accepted: 0, refused: 0, cuts: 0 };
  }
}
