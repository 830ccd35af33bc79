import type { Clock } from '../retry/clock.ts';
import type { Scenario, Stream } from './scenario.ts';
import { phaseOf } from './timeline.ts';

/** Calls a second at `time`, and until when. */
function rateAt(stream: Stream, time: number): { rate: number; until: number } {
  const stretch = { rate: stream.rate, until: stream.duration };
  for (const surge of stream.surges ?? []) {
    const { on, until } = phaseOf(surge, time);
    stretch.until = Math.min(stretch.until, until);
    if (on) stretch.rate = surge.rate;
  }
  return stretch;
}

/** How many calls a scenario makes, on average. */
export function expectedCalls({ arrivals }: Scenario): number {
  if ('count' in arrivals) return arrivals.count;
  let calls = 0;
  for (let time = 0; time < arrivals.duration; ) {
    const { rate, until } = rateAt(arrivals, time);
    calls += (rate * (until - time)) / 1000;
    time = until;
  }
  return calls;
}

/** When the last call may arrive. */
export function arrivalSpan({ arrivals }: Scenario): number {
  return 'count' in arrivals ? 0 : arrivals.duration;
}

/** Calls `arrive` at the times of a Poisson stream, and then `done`. */
export function scheduleArrivals(
  stream: Stream,
  clock: Clock,
  random: () => number,
  arrive: () => void,
  done: () => void,
): void {
  const scheduleNext = (): void => {
    // The stream has no memory, so a gap that crosses a change of rate is drawn again from there.
    for (let time = clock.now(); time < stream.duration; ) {
      const { rate, until } = rateAt(stream, time);
      const gap = (-1000 * Math.log(1 - random())) / rate;
      if (time + gap < until) {
        clock.schedule(arriveAndGoOn, time - clock.now() + gap);
        return;
      }
      time = until;
    }
    done();
  };
  const arriveAndGoOn = (): void => {
    arrive();
    scheduleNext();
  };
  scheduleNext();
}
