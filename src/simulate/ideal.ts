import { DEFAULT_LATENCY, meanLatency } from './latency.ts';
import { Limits } from './limits.ts';
import { WorkQueue } from './queue.ts';
import { LONGEST_RUN, MOST_REQUESTS, type Scenario } from './scenario.ts';
import { Timeline } from './timeline.ts';

/** A wait shorter than this, in milliseconds, could be lost in rounding, and time stand still. */
const LEAST_WAIT = 0.001;
/** Bounds the search through periods that recur and never leave a gap. */
const MOST_CHANGES = 100_000;

/**
 * How long a job takes a client that knows the dependency: it sends each request at the first
 * moment that it would be served, and has average luck. `undefined` if there is no such time.
 */
export function idealTime({ arrivals, dependency }: Scenario): number | undefined {
  if (!('count' in arrivals) || dependency.contended) return undefined;
  const { poisonShare = 0, timeout = Infinity } = dependency;
  const timeline = new Timeline(dependency);
  const limits = new Limits(dependency);
  const queue = dependency.queue && new WorkQueue(dependency.queue, dependency.changes);
  let [now, end, requests, changes] = [0, 0, 0, 0];

  for (let left = arrivals.count; left > 1e-6; ) {
    if (!(now <= LONGEST_RUN) || requests > MOST_REQUESTS || changes > MOST_CHANGES) {
      return undefined;
    }
    const conditions = timeline.at(now);
    const { failureShare = 0, downUntil, until } = conditions;
    const latency = meanLatency(conditions.latency ?? DEFAULT_LATENCY);
    const isHopeless = downUntil !== undefined || failureShare === 1 || latency > timeout;
    const wait = isHopeless
      ? Infinity
      : Math.max(limits.wait(conditions, now), (queue?.startOf(now) ?? now) - now);
    if (wait) {
      if (now + wait >= until) changes++;
      now += Math.max(Math.min(wait, until - now), LEAST_WAIT);
      continue;
    }
    const done = (queue?.add(now) ?? now) + latency;
    limits.accept(conditions, done);
    end = Math.max(end, done);
    requests++;
    // A poison call takes one request, and any other as many as it needs on average.
    left -= 1 / (poisonShare + (1 - poisonShare) / (1 - failureShare));
  }
  return end <= LONGEST_RUN ? end : undefined;
}
