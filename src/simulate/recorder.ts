import type { Clock } from '../retry/clock.ts';

/** What happened over time. Entry i of each list is about the step that begins at i × `step`. */
export interface Series {
  /** Milliseconds: 100, or more for arrivals of over ten minutes or a run of over half an hour. */
  step: number;
  /** Requests sent during the step. */
  requests: number[];
  /** Calls that succeeded during the step. */
  successes: number[];
  /** Requests in the dependency's queue when the step ends. */
  queued: number[];
  /** Calls that have arrived and not yet settled when the step ends. */
  pending: number[];
}

/** What one run came to. */
export interface SimulationResult {
  calls: number;
  requests: number;
  /** The share of calls, from 0 to 1, with no success in time. Poison calls are left out. */
  lost: number;
  /** Requests per call. */
  load: number;
  /** Milliseconds from arrival to success, over the calls that were not lost; none if all were. */
  latency: { mean: number; p50: number; p90: number; p99: number; max: number } | undefined;
  /** The mean milliseconds from a call's arrival to its first request, over those that sent one. */
  held: number;
  /** The most retries sent in 100 ms (more past ten minutes of arrivals), as a rate per second. */
  peak: number;
  /** Milliseconds until the last call settled, or the run was cut off: a job's time to finish. */
  duration: number;
  /**
   * The milliseconds that a job would take a client that knew the dependency's limits. None for a
   * stream, a `contended` dependency, or a job that cannot be finished.
   */
  ideal: number | undefined;
  /** Calls that had not settled when the run was cut off, and count as lost. 0 if it was not. */
  unfinished: number;
  series: Series;
}

/** When a run outgrows this many steps, they are merged in pairs. */
const MOST_STEPS = 18_002;

/** Counts what happens in a run. */
export class Recorder {
  calls = 0;
  settled = 0;
  requests = 0;
  private poisoned = 0;
  private readonly latencies: number[] = [];
  private readonly clock: Clock;
  private starts = 0;
  private timeHeld = 0;
  private step: number;
  /** Counts by step. `queued` and `pending` hold changes, to be summed. */
  private readonly counts: Record<Exclude<keyof Series, 'step'>, Int32Array>;
  /** When each queued request is done, which may be long after the run. */
  private readonly dequeued: number[] = [];
  /** Counted apart from the series, so that merging its steps does not flatten the peak. */
  private readonly retries: { step: number; index: number; count: number; most: number };

  constructor(clock: Clock, arrivalSpan: number) {
    this.clock = clock;
    this.step = 100 * Math.max(1, Math.ceil(arrivalSpan / 600_000));
    this.retries = { step: this.step, index: 0, count: 0, most: 0 };
    const list = (): Int32Array => new Int32Array(MOST_STEPS);
    this.counts = { requests: list(), successes: list(), queued: list(), pending: list() };
  }

  arrived(poisoned: boolean): void {
    this.calls++;
    if (poisoned) this.poisoned++;
    this.add('pending', 1);
  }

  /** A call sends its first request, `held` milliseconds after it arrived. */
  started(held: number): void {
    this.starts++;
    this.timeHeld += held;
  }

  requested(isRetry: boolean): void {
    this.requests++;
    this.add('requests', 1);
    if (!isRetry) return;
    const { retries } = this;
    const index = Math.floor(this.clock.now() / retries.step);
    retries.count = index === retries.index ? retries.count + 1 : 1;
    retries.index = index;
    retries.most = Math.max(retries.most, retries.count);
  }

  queued(until: number): void {
    this.add('queued', 1);
    this.dequeued.push(until);
  }

  /** `latency` is left out for a success that came too late. */
  succeeded(latency: number | undefined): void {
    this.add('successes', 1);
    if (latency !== undefined) this.latencies.push(latency);
  }

  ended(): void {
    this.settled++;
    this.add('pending', -1);
  }

  result(ideal: number | undefined): SimulationResult {
    const duration = this.clock.now();
    const steps = this.indexOf(duration) + 1;
    const { calls, requests, counts, step, retries } = this;
    for (const time of this.dequeued.splice(0)) {
      if (Math.floor(time / step) < steps) this.add('queued', -1, time);
    }
    const values = (list: Int32Array): number[] => [...list.subarray(0, steps)];
    const sorted = Float64Array.from(this.latencies).sort();
    const percentile = (share: number): number =>
      sorted[Math.ceil(share * sorted.length) - 1] as number;
    const savable = calls - this.poisoned;
    return {
      calls,
      requests,
      lost: savable && (savable - sorted.length) / savable,
      load: calls && requests / calls,
      latency: sorted.length
        ? {
            mean: sorted.reduce((sum, each) => sum + each) / sorted.length,
            p50: percentile(0.5),
            p90: percentile(0.9),
            p99: percentile(0.99),
            max: percentile(1),
          }
        : undefined,
      held: this.starts && this.timeHeld / this.starts,
      peak: (retries.most * 1000) / retries.step,
      duration,
      ideal,
      unfinished: calls - this.settled,
      series: {
        step,
        requests: values(counts.requests),
        successes: values(counts.successes),
        queued: runningTotals(values(counts.queued)),
        pending: runningTotals(values(counts.pending)),
      },
    };
  }

  private add(name: keyof Recorder['counts'], amount: number, time = this.clock.now()): void {
    const index = this.indexOf(time);
    this.counts[name][index] = (this.counts[name][index] ?? 0) + amount;
  }

  private indexOf(time: number): number {
    for (; time / this.step >= MOST_STEPS; this.step *= 2) {
      for (const list of Object.values(this.counts)) {
        list.set(list.map((_, at) => (list[2 * at] ?? 0) + (list[2 * at + 1] ?? 0)));
      }
    }
    return Math.floor(time / this.step);
  }
}

function runningTotals(changes: number[]): number[] {
  let total = 0;
  return changes.map((change) => {
    total += change;
    return total;
  });
}
