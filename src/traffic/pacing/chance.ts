import { RUN, SAMPLE } from './constants.ts';

/** A run of refusals shows a limit if chance would give it less often than this. */
const UNLIKELY = 0.001;

/** Until a limit is found, the share that is put down to chance. A 503 seldom means a limit. */
const PRIOR = { throttled: 0.025, failing: 0.6 };

/**
 * What is added to that share by any cut, so that a long series is tested; by a cut though less was
 * being sent than had been accepted; by a trial in steady traffic; and by proof that a refusal
 * concerned one tenant.
 */
const DOUBT = { cut: 0.0001, early: 0.001, trial: 0.02, tenant: 0.1 };

/** What is known of an attempt that was timed. */
export interface Sent {
  at: number;
  /** Attempts that were in flight before it. */
  readonly beside: number;
  /** The first attempts that had been sent, itself included. */
  readonly place: number;
}

/**
 * Tells a limit from chance. A limit refuses attempts that were sent one after another, and chance
 * refuses one here and one there. The more it has refused, the longer the run must be.
 */
export class Chance {
  private share = 0;
  private inRow = 0;
  /** The latest refusals. Answers come out of order, so these are a few times the longest run. */
  private readonly recent: Sent[] = [];
  private readonly prior: number;

  constructor(kind: keyof typeof PRIOR) {
    this.prior = PRIOR[kind];
  }

  /** No refusal has lately been shown to be chance, though some may be suspected. */
  get isNil(): boolean {
    return this.share < 0.5 / SAMPLE;
  }

  /** So many attempts, sent at once, get a run of refusals from a known limit that is spent. */
  get trialSize(): number {
    return spanOf(this.runLength(true), true) + 1;
  }

  sent(count: number): void {
    if (this.share) this.share *= (1 - 1 / SAMPLE) ** count;
  }

  succeeded(): void {
    this.inRow = 0;
  }

  suspect(reason: keyof typeof DOUBT): void {
    this.raise(DOUBT[reason]);
  }

  /**
   * Counts a refusal. If it completes a run, gives all those sent about then and after `since`,
   * which are not chance after all. `since` is when the last wait ended, if a limit is known.
   */
  refused(
    now: number,
    sent: Sent,
    inFlight: number,
    since: number | undefined,
  ): Sent[] | undefined {
    const { recent } = this;
    if (recent.push(sent) > SAMPLE / RUN) recent.shift();
    const isLimited = since !== undefined;
    const length = this.runLength(isLimited);
    const span = spanOf(length, isLimited);
    const near = recent.filter(({ place }) => Math.abs(place - sent.place) < span);
    near.sort((a, b) => a.place - b.place);
    const first = near.find(
      ({ place }, i) => (near[i + length - 1]?.place ?? Infinity) - place < span,
    );
    // Slow failures may be too far out of order for that, but then nothing succeeds at all.
    if (++this.inRow < length + RUN + inFlight && !first) {
      this.raise((1 - this.share) / SAMPLE);
      return undefined;
    }
    const from = Math.max((first ?? sent).at - (now - sent.at), since ?? -Infinity);
    const run = recent.filter((each) => each === sent || each.at >= from);
    this.share = Math.max(this.share - (run.length - 1) / SAMPLE, 0);
    return run;
  }

  private raise(by: number): void {
    this.share = Math.min(this.share + by, PRIOR.failing);
  }

  private runLength(isLimited: boolean): number {
    const share = Math.min(this.share + (isLimited ? 0 : this.prior), PRIOR.failing);
    return Math.max(Math.ceil(Math.log(UNLIKELY) / Math.log(share)), 1);
  }
}

/** The attempts that a run may cover. A limit that is being kept to lets a few of them through. */
function spanOf(length: number, isLimited: boolean): number {
  return isLimited ? Math.floor(1.5 * length) : length;
}
