import type { Attempt } from './attempt.ts';
import { FEW, RUN, SAMPLE } from './constants.ts';

/** A run of refusals shows a limit if chance would give it less often than this. */
const UNLIKELY = 0.0001;

/** No greater share of attempts is put down to chance, so that a run is never over 18 long. */
const MOST = 0.6;

/** The kinds of refusal. Each has its own chance, so that stray 503s do not blur a rate limit. */
export type Kind = 'throttled' | 'failing';

/** A refusal that has not been part of a run, and the part of one that it would make. */
interface Stray {
  readonly attempt: Attempt;
  readonly part: number;
}

/**
 * Tells a limit from chance. A limit refuses attempts that were sent one after another, and chance
 * refuses one here and one there. The more it has refused, the longer a run must be.
 */
export class Chance {
  /** Recent first attempts, and how many of them chance has refused. */
  private readonly tally = { sent: RUN, throttled: 0, failing: 0 };
  /** By their attempts' numbers, as answers come out of order. */
  private readonly strays = new Map<number, Stray>();

  /** So many first attempts have been sent. */
  sent(count: number, inFlight: number): void {
    this.tally.sent += count;
    this.keep(SAMPLE + inFlight);
  }

  /** Puts a refusal down to chance, until it turns out to be part of a run. */
  blame({ health, failures }: Attempt): void {
    if (!failures) this.tally[health as Kind]++;
  }

  /** Notes a refusal. Gives how many more would make a run, which is at least `shortest` long. */
  refused(attempt: Attempt, shortest: number, inFlight: number): number {
    const { strays, tally } = this;
    const kind = attempt.health as Kind;
    const before = this.scan(attempt, -1);
    const after = this.scan(attempt, 1);
    // The refusals right beside it are what is in question.
    const share = Math.max(tally[kind] - before.inRow - after.inRow, 0) / tally.sent;
    const length = Math.max(Math.log(UNLIKELY) / Math.log(Math.min(share, MOST)), shortest);
    strays.set(attempt.number, { attempt, part: 1 / length });
    if (strays.size > 2 * (SAMPLE + inFlight)) {
      for (const number of [...strays.keys()].slice(0, -SAMPLE - inFlight)) strays.delete(number);
    }
    return length < Infinity ? Math.round((1 - before.part - after.part) * length) - 1 : length;
  }

  /** Gives the run that `attempt` has completed, with all that was refused about then. */
  takeRun(now: number, attempt: Attempt): Attempt[] {
    const { strays, tally } = this;
    const since = this.scan(attempt, -1).since - (now - attempt.at);
    const run = [...strays.values()].map((stray) => stray.attempt).filter(({ at }) => at >= since);
    strays.clear();
    for (const { health, failures } of run) {
      if (failures) continue;
      tally[health as Kind] = Math.max(tally[health as Kind] - 1, 0);
      tally.sent = Math.max(tally.sent - 1, RUN);
    }
    // If this is a mistake, the next refusals are to show that soon.
    this.keep(FEW);
    return run;
  }

  /** The most that the refusals on one side add to a run. Each attempt among them takes a quarter away. */
  private scan(from: Attempt, step: 1 | -1): { part: number; since: number; inRow: number } {
    const best = { part: 0, since: from.at, inRow: 0 };
    let part = 0;
    let isInRow = true;
    for (let number = from.number + step; part > best.part - 1 && part < 1; number += step) {
      const stray = this.strays.get(number);
      // Among retries that are expected to fail, one more is no news.
      if (!stray || (from.failures && !stray.part)) {
        part -= 1 / RUN;
        isInRow = false;
      } else if (stray.attempt.health === from.health) {
        part += stray.part;
        if (isInRow && !stray.attempt.failures) best.inRow++;
        if (part < best.part) continue;
        best.part = part;
        best.since = Math.min(best.since, stray.attempt.at);
      }
    }
    return best;
  }

  /** Scales the tally down to so many attempts. */
  private keep(most: number): void {
    const { tally } = this;
    const part = most / tally.sent;
    if (part >= 1) return;
    tally.sent = most;
    tally.throttled *= part;
    tally.failing *= part;
  }
}
