import { drawLatency, spreadAround } from './latency.ts';
import type { Dependency } from './scenario.ts';
import { Slots } from './slots.ts';
import { phaseOf, Timeline } from './timeline.ts';

/** A dependency's `queue`: first in, first out, to the first worker that is free. */
export class WorkQueue {
  private readonly model: NonNullable<Dependency['queue']>;
  /** Its own, since work starts later than requests arrive. */
  private readonly timeline: Timeline;
  private readonly workers = new Slots();
  private lastStart = 0;

  constructor(model: NonNullable<Dependency['queue']>, changes: Dependency['changes']) {
    this.model = model;
    this.timeline = new Timeline({ queue: model, changes });
  }

  /** When work would start on a request that arrives `now`. */
  startOf(now: number): number {
    const { workers = 1, stalls = [] } = this.model;
    let start = this.workers.freeAt(Math.max(now, this.lastStart), workers);
    for (;;) {
      const stall = stalls.find((period) => phaseOf(period, start).on);
      if (!stall) return start;
      start = stall.to ?? Infinity;
    }
  }

  /** Takes a request, and gives the time at which it is done. With no `random`, work never varies. */
  add(now: number, random?: () => number): number {
    const start = this.startOf(now);
    if (start === Infinity) return start;
    const { rate, workers = 1, spread = 1 } = this.timeline.at(start).queue ?? this.model;
    const mean = (1000 * workers) / rate;
    const end = start + (random ? drawLatency(spreadAround(mean, spread), random) : mean);
    this.lastStart = start;
    this.workers.hold(end);
    return end;
  }
}
