import type { Dependency, Recurring } from './scenario.ts';

/** Whether a period is on at `time`, and when that next changes. */
export function phaseOf(
  { from, to = Infinity, every }: Recurring,
  time: number,
): { on: boolean; until: number } {
  if (time < from) return { on: false, until: from };
  const shift = every ? every * Math.floor((time - from) / every) : 0;
  if (time < to + shift) return { on: true, until: to + shift };
  return { on: false, until: from + shift + (every ?? Infinity) };
}

/** A dependency as it is for a while, with the `changes` of that time applied. */
export interface Conditions extends Dependency {
  /** During an outage, when it ends. */
  downUntil?: number;
  /** When any of this next changes. */
  until: number;
}

/** A dependency's conditions over time, which must not go backwards. */
export class Timeline {
  private readonly model: Dependency;
  private current: Conditions = { until: 0 };

  constructor(model: Dependency) {
    this.model = model;
  }

  at(time: number): Conditions {
    if (time < this.current.until) return this.current;
    const next: Conditions = { ...this.model, until: Infinity };
    for (const outage of this.model.outages ?? []) {
      const { on, until } = phaseOf(outage, time);
      next.until = Math.min(next.until, until);
      if (on) next.downUntil = Math.max(next.downUntil ?? 0, until);
    }
    for (const change of this.model.changes ?? []) {
      const { on, until } = phaseOf(change, time);
      next.until = Math.min(next.until, until);
      if (!on) continue;
      next.latency = change.latency ?? next.latency;
      next.failureShare = change.failureShare ?? next.failureShare;
      next.rateLimit = change.rateLimit ?? next.rateLimit;
      next.quota = change.quota ?? next.quota;
      next.connections = change.connections ?? next.connections;
      next.queue &&= { ...next.queue, ...change.queue };
    }
    this.current = next;
    return next;
  }
}
