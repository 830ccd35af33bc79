import { LatencyWatch } from './latency.ts';

/** How things stood when an attempt began. */
export interface Start {
  time: number;
  /** The dependency's count of successes. */
  successes: number;
  /** Whether retries were down to a trickle. */
  heldBack: boolean;
}

/** The credit to begin with, which covers a lone call's whole default schedule. */
const SPARE = 10;

/** What a success earns, at least and at most. They allow one failure in six, and six in seven. */
const LEAST_GAIN = 0.2;
const MOST_GAIN = 6;

/** A success earns this many times the failures that come with it when retries are held back. */
const MARGIN = 3;
/** Failures per success assumed of a dependency until it shows otherwise. */
const USUAL_FLAKINESS = 0.2;
/** Flakiness is learnt over about this many successes, and forgotten over this many. */
const LEARNING = 10;
const FORGETTING = 256;

/** This many failures in a row are an outage; more where failures are known to be common. */
const OUTAGE = 10;

/** Milliseconds between retries: while anything succeeds, at the longest, and under overload. */
const TRICKLE_GAP = 200;
const LONGEST_GAP = 1000;
const OVERLOAD_GAP = 5000;
/** Retries count as held back up to this many times the rate of a trickle. */
const NEAR = 1.25;

/**
 * How many retries may be in flight, much as TCP's congestion window: a failure costs one credit
 * and a success earns some back. From 1 up the credit is the window. Below that each credit halves
 * the window, and a window of 1/n means one retry in the time of n attempts.
 */
export class RetryWindow {
  /** Successes so far. */
  successes = 0;
  private credit = SPARE;
  /** Failures per success that are not the retries' doing. */
  private flakiness = USUAL_FLAKINESS;
  private failuresInARow = 0;
  /** Whether any of those failures was a retry's. */
  private retryFailed = false;
  private failuresHeldBack = 0;
  private lastSuccessWasRetry = false;
  private readonly latency = new LatencyWatch();

  hasRoom(inFlight: number): boolean {
    return inFlight + 1 <= this.credit;
  }

  /** Milliseconds from one retry to the next when the window has no room. */
  get gap(): number {
    const size = this.credit >= 1 ? this.trickleSize : this.size;
    return Math.min(this.roundTrip / size, this.longestGap);
  }

  /** Whether it is plainly down, so that a retry would show little that a first attempt does not. */
  get down(): boolean {
    return this.inOutage || (this.failuresInARow > 0 && this.latency.overloaded);
  }

  /** Whether a crowd of retries would knock it down again. */
  get nearTimeout(): boolean {
    return this.latency.nearTimeout;
  }

  start(time: number): Start {
    const { latest, latestReply } = this.latency;
    const heldBack = this.size <= (NEAR * Math.max(latest, latestReply)) / TRICKLE_GAP;
    return { time, successes: this.successes, heldBack };
  }

  /** `start` and `end` are known only for an attempt that was timed. */
  succeeded(start: Start | undefined, end: number, isRetry: boolean): void {
    const { latency } = this;
    // Where first attempts all fail and retries all succeed, it was no outage.
    const inOutage = this.inOutage && (this.retryFailed || !isRetry);
    const onlyRetries = isRetry && this.lastSuccessWasRetry;
    const slow = start && latency.succeeded(start.time, end, onlyRetries && start.heldBack);
    if (slow) {
      if (isRetry) this.spend(0.5, true);
    } else {
      // Failures that persist while retries are held back are not cured by holding them back.
      if (start?.heldBack && !inOutage) this.learn(this.failuresHeldBack, LEARNING);
      else if (this.flakiness > USUAL_FLAKINESS) this.learn(USUAL_FLAKINESS, FORGETTING);

      if (start && !latency.overloaded)
        this.credit = Math.max(this.credit, creditFor(this.trickleSize));
      // Under overload, first attempts widen the window fast enough wherever there are any.
      const boosted = start && (latency.overloaded ? onlyRetries : isRetry);
      this.credit += Math.max(this.gain, boosted ? this.retryGain : 0);
    }
    this.lastSuccessWasRetry = isRetry;
    if (start?.heldBack || inOutage) this.failuresHeldBack = 0;
    this.failuresInARow = 0;
    this.retryFailed = false;
    this.successes++;
  }

  failed(start: Start | undefined, end: number, isRetry: boolean, timedOut = false): void {
    const overload =
      start && this.latency.failed(start.time, end, start.successes === this.successes, timedOut);
    this.failuresInARow++;
    this.retryFailed ||= isRetry;
    if (start?.heldBack) this.failuresHeldBack++;
    this.spend(1, isRetry || (this.down && !!start?.heldBack));
    if (overload) this.credit = Math.min(this.credit, creditFor(this.trickleSize));
    // What comes back from an outage meets a backlog, and is easily knocked down again.
    if (overload || this.inOutage) this.flakiness = 0;
  }

  /** Drops credit that the calls in progress could not use. Returns whether the window is full. */
  limitTo(callsInProgress: number): boolean {
    this.credit = Math.min(this.credit, SPARE + callsInProgress);
    return this.credit === SPARE + callsInProgress;
  }

  recovered(): void {
    this.latency.recovered();
    this.flakiness = Math.max(this.flakiness, USUAL_FLAKINESS);
  }

  /** Only probes narrow the window below a trickle: a crowd's failures are one piece of news. */
  private spend(cost: number, isProbe: boolean): void {
    const least = creditFor(isProbe ? this.roundTrip / this.longestGap : this.trickleSize);
    this.credit = Math.max(this.credit - cost, Math.min(this.credit, least));
  }

  private learn(failuresPerSuccess: number, span: number): void {
    this.flakiness += (failuresPerSuccess - this.flakiness) / span;
  }

  private get gain(): number {
    return Math.min(Math.max(MARGIN * this.flakiness, LEAST_GAIN), MOST_GAIN);
  }

  /** Growth comes once per round trip or probe, so rare ones must earn more to keep up. */
  private get retryGain(): number {
    const { latest, overloaded } = this.latency;
    return overloaded && this.credit < 1 ? 1 : Math.min(latest / LONGEST_GAP, 1);
  }

  private get inOutage(): boolean {
    return this.failuresInARow >= OUTAGE && this.failuresInARow >= OUTAGE * this.gain;
  }

  private get size(): number {
    return this.credit >= 1 ? this.credit : 2 ** (this.credit - 1);
  }

  private get trickleSize(): number {
    return Math.min(this.roundTrip / TRICKLE_GAP, 0.5);
  }

  /** The time of one attempt, for spacing retries. Slow replies stretch it only under overload. */
  private get roundTrip(): number {
    const { latest, overloaded } = this.latency;
    return Math.min(latest, (overloaded ? OVERLOAD_GAP : TRICKLE_GAP) / 2);
  }

  private get longestGap(): number {
    return this.latency.overloaded ? OVERLOAD_GAP : LONGEST_GAP;
  }
}

function creditFor(size: number): number {
  return 1 + Math.log2(size);
}
