import { PATIENCE, RUN, SAMPLE } from './constants.ts';

/** Until there is a limit, this share of attempts may be refused without setting one. */
const STRAY_SHARE = 0.2;

/** No more is put down to chance, or processes that share a limit would outbid each other. */
const MOST_SHARE = 0.5;

/**
 * Sending less has not helped if what is accepted falls to this part and as many are refused. Bulk
 * needs more proof, as its rate swings widely where processes share a limit.
 */
const FALL = { steady: 0.5, bulk: 0.125 };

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

  /** Counts a refusal, and says whether chance explains it, if so many `strays` may come together. */
  excuses(sentAt: number, isLimited: boolean, strays: number): boolean {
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
  beginTrials(now: number, rate: number): void {
    this.share = Math.max(this.share - (this.excess + 1) / SAMPLE, 0);
    this.best = { rate, share: STRAY_SHARE + this.share };
    this.beginTrial(now);
  }

  /** A longer run is a quota that is spent, and no sample of chance. */
  probeRefused(inRow: number): void {
    if (inRow < RUN) this.trial.refused++;
  }

  /** Counts a cut. If cutting has not helped, gives the rate to go back to. */
  judgeCut(now: number, isBulk: boolean, isOftenChance: boolean): number | undefined {
    const { best, trial } = this;
    this.share *= DECAY;
    trial.refused++;
    // Where chance is unlikely, the more is excused already, the longer it takes to excuse more.
    const shortest = isOftenChance || !isBulk ? 0 : this.share * PATIENCE;
    if (++trial.cuts < 2 || now - trial.since < shortest) return undefined;
    this.beginTrial(now);
    const accepted = Math.max(trial.accepted, 1);
    const rate = accepted / Math.max(now - trial.since, 1);
    const share = trial.refused / (accepted + trial.refused);
    const hasHelped = rate > best.rate || share < best.share / 2;
    if (hasHelped) this.best = { rate: Math.max(rate, best.rate / 2), share };
    if (hasHelped || rate > best.rate * (isBulk ? FALL.bulk : FALL.steady)) return undefined;
    // Far more than was refused at the best of times is the doing of other processes.
    const margin = isBulk && !isOftenChance ? STRAY_SHARE / RUN : STRAY_SHARE;
    this.raise(Math.min(share, best.share + margin));
    this.best = { rate: isOftenChance ? best.rate / 2 : 0, share: best.share };
    return best.rate / (1 - this.share);
  }

  /** Refusals have proved not to be this client's doing. */
  raise(share = this.share + STRAY_SHARE / 2): void {
    this.share = Math.min(Math.max(this.share, share), MOST_SHARE);
    this.excess = 0;
  }

  private beginTrial(since: number): void {
    this.trial = { since, accepted: 0, refused: 0, cuts: 0 };
  }
}
