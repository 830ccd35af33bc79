import type { Attempt } from './attempt.ts';
import { FEW, LONGEST_GAP, PATIENCE, RUN, SAMPLE, SHORTEST_GAP } from './constants.ts';

/** Retries that may be in flight at first, and the most that one success earns. */
const INITIAL = 10;

/** What a success earns where nothing fails by chance. A failure costs 1, so few are refused. */
const REWARD = 0.15;

/** Limits the retries in flight, so that they cannot multiply the load on a failing dependency. */
export class RetryBudget {
  private size = INITIAL;
  /** First attempts that have failed since one succeeded. */
  private run = 0;
  private blamed = 0;
  private usual = 0;
  /** The mean of that, and the successes that it covers. */
  private odds = REWARD;
  private successes = RUN;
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
    if (attempt) this.usual += (attempt.beside - this.usual) / FEW;
    if (!attempt?.failures) this.endRun(now, held, !attempt || attempt.beside <= this.usual + 0.5);
    // It pays for the first attempts that usually fail, and for as many retries.
    const reward = Math.min(REWARD + 2 * this.odds, INITIAL);
    // Saving up more than the calls could use would hide an outage.
    this.size = Math.min(this.size + reward, INITIAL + calls);
  }

  failed(now: number, { at, failures, beside }: Attempt, retries: number): void {
    this.failingSince = Math.min(this.failingSince, now);
    if (at < this.outage.endedAt) this.outage.backlog++;
    else if (!failures) { this.run++; if (beside <= this.usual + 0.5) this.blamed++; }
    // A failed retry shows that room to spare is not to be used.
    this.size = Math.max(Math.min(this.size - 1, failures ? retries + 2 : Infinity), -1);
  }

  /** Only failures that sending less would not have prevented count towards the odds. */
  private endRun(now: number, held: number, isLight: boolean): void {
    const { run, outage } = this;
    const isOutage = run > FEW + RUN * this.odds;
    // One outage is no habit, and what is refused while its backlog shrinks is that backlog's doing.
    const isDraining = outage.backlog > 0 && held <= outage.backlog + FEW;
    if (isOutage ? now < outage.endedAt + PATIENCE : !isDraining) {
      this.successes = Math.min(this.successes + +isLight, SAMPLE);
      this.odds += (this.blamed - +isLight * this.odds) / this.successes;
    }
    if (isOutage) Object.assign(outage, { endedAt: now, backlog: held });
    this.run = this.blamed = 0;
  }
}
