import type { Clock } from '../retry/clock.ts';

/** What happened over time. Entry i of each list is about the step that begins at i × `step`. */
export interface Series {
  /** Milliseconds: 100, or more for arrivals that last over ten minutes. */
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
  latency: { p50: number; p90: number; p99: number; max: number } | undefined;
  /** The most retries sent in one step of the series, as a rate per second. */
  peak: number;
  /** Milliseconds until the last call settled, or the run was cut off. */
  duration: number;
  series: Series;
}

/** Counts what happens in a run. */
export class Recorder {
  calls = 0;
  settled = 0;
  requests = 0;
  private poisoned = 0;
  private readonly latencies: number[] = [];
  private readonly clock: Clock;
  private readonly step: number;
  private readonly horizon: number;
  /** Counts by step. `queued` and `pending` hold changes, to be summed. */
  private readonly counts: Record<Exclude<keyof Series, 'step'> | 'retries', Int32Array>;

  constructor(clock: Clock, arrivalSpan: number, horizon: number) {
    this.clock = clock;
    this.horizon = horizon;
    this.step = 100 * Math.max(1, Math.ceil(arrivalSpan / 600_000));
    const list = (): Int32Array => new Int32Array(Math.floor(horizon / this.step) + 1);
    this.counts = {
      requests: list(),
      retries: list(),
      successes: list(),
      queued: list(),
      pending: list(),
    };
  }

  arrived(poisoned: boolean): void {
    this.calls++;
    if (poisoned) this.poisoned++;
    this.add('pending', 1);
  }

  requested(isRetry: boolean): void {
    this.requests++;
    this.add('requests', 1);
    if (isRetry) this.add('retries', 1);
  }

  queued(until: number): void {
    this.add('queued', 1);
    if (until <= this.horizon) this.add('queued', -1, until);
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

  result(): SimulationResult {
    const { calls, requests, counts, step } = this;
    const duration = this.clock.now();
    const values = (list: Int32Array): number[] => [...list.subarray(0, duration / step + 1)];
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
        ? { p50: percentile(0.5), p90: percentile(0.9), p99: percentile(0.99), max: percentile(1) }
        : undefined,
      peak: (counts.retries.reduce((most, count) => Math.max(most, count)) * 1000) / step,
      duration,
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
    const index = Math.floor(time / this.step);
    this.counts[name][index] = (this.counts[name][index] ?? 0) + amount;
  }
}

function runningTotals(changes: number[]): number[] {
  let total = 0;
  return changes.map((change) => {
    total += change;
    return total;
  });
}
