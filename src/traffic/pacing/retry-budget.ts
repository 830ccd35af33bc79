import type { Attempt } from './attempt.ts';
import { FEW, LONGEST_GAP, PATIENCE, RUN, SAMPLE, SHORTEST_GAP } from './constants.ts';

/** Retries that may be in flight at first, and the most that one success earns. */
const INITIAL = 10;

/** What a success earns where nothing fails by chance. A failure costs 1, so few are refused. */
const REWARD = 0.15;

/** Limits the retries in flight, so that they cannot multiply the load on a failing dependency. */
export class RetryBudget {
  private size = INITIAL;
  /** First attempts that have failed since one succeeded, and those of them that went at a usual load. */
  private readonly run = { all: 0, usual: 0 };
  /** The mean of the latter, and the successes that it covers. */
  private odds = REWARD;
  private successes = RUN;
  /** The mean number in flight beside an attempt that succeeds. */
  private load = 0;
  private failingSince = Infinity;
  /** When the latest outage ended, and the fewest retries that have been held since. */
  private readonly outage = { endedAt: -Infinity, backlog: 0 };

  get isFull(): boolean {
    return this.size >= INITIAL;
  }

  /** When a retry may go, with `retries` among the attempts `inFlight`, the latest sent at `sentAt`. */
  readyAt(retries: number, sentAt: number, inFlight: number): number {
    if (retries + 1 <= this.size) return 0;
    // First attempts serve as probes too, and probes slow down as an outage goes on.
    const gap = Math.max((sentAt - this.failingSince) / RUN, SHORTEST_GAP);
    return sentAt + (inFlight > retries ? LONGEST_GAP : Math.min(gap, LONGEST_GAP));
  }

  /** `calls` are in flight or waiting, and `held` of them wait for a retry. */
  succeeded(now: number, attempt: Attempt | undefined, calls: number, held: number): void {
    this.failingSince = Infinity;
    this.outage.backlog = Math.min(this.outage.backlog, held);
    if (attempt) this.load += (attempt.beside - this.load) / FEW;
    if (!attempt?.failures) this.endRun(now, held, !attempt || this.isUsual(attempt) ? 1 : 0);
    // It pays for the first attempts that usually fail, and for as many retries.
    const reward = Math.min(REWARD + 2 * this.odds, INITIAL);
    // Saving up more than the calls could use would hide an outage.
    this.size = Math.min(this.size + reward, INITIAL + calls);
  }

  failed(now: number, attempt: Attempt, retries: number): void {
    const { at, failures } = attempt;
    this.failingSince = Math.min(this.failingSince, now);
    if (at < this.outage.endedAt) {
      this.outage.backlog++;
    } else if (!failures) {
      this.run.all++;
      if (this.isUsual(attempt)) this.run.usual++;
    }
    // A failed retry shows that room to spare is not to be used.
    this.size = Math.max(Math.min(this.size - 1, failures ? retries + 2 : Infinity), -1);
  }

  /** With more than usual in flight, a failure may be a connection limit's, which retries feed. */
  private isUsual({ beside }: Attempt): boolean {
    return beside <= Math.round(this.load);
  }

  /** Only failures that sending less would not have prevented count towards the odds. */
  private endRun(now: number, held: number, successes: 0 | 1): void {
    const { run, outage } = this;
    const isOutage = run.all > FEW + RUN * this.odds;
    // One outage is no habit, and what is refused while its backlog shrinks is that backlog's doing.
    const isDraining = outage.backlog > 0 && held <= outage.backlog + FEW;
    if (isOutage ? now < outage.endedAt + PATIENCE : !isDraining) {
      this.successes = Math.min(this.successes + successes, SAMPLE);
      this.odds += (run.usual - successes * this.odds) / this.successes;
    }
    if (isOutage) Object.assign(outage, { endedAt: now, backlog: held });
    run.all = run.usual = 0;
  }
}
