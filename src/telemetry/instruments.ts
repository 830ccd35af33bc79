import type { Counter, Histogram, MeterProvider, ObservableResult } from '@opentelemetry/api';
import { sumOfLimits } from '../retry/limiter.ts';
import type { Series, SeriesTable } from './series.ts';

/** In seconds: from a transaction's rerun to a message's longest redelivery. */
const DELAY_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900];

const BREAKER_STATES = ['closed', 'open', 'half-open'];

/** The name, unit and description of each total, and what to divide it by to get that unit. */
const TOTALS = [
  ['refusals', 'dasi.refusals', '{attempt}', 'Attempts that were throttled', 1],
  ['hedges', 'dasi.hedges', '{attempt}', 'Second attempts begun beside slow ones', 1],
  ['held', 'dasi.held.time', 's', 'Time for which calls were held', 1000],
] as const;

const LIMITS = [
  ['rate', '{attempt}/s', 'The rate that pacing keeps to, or 0 for no limit'],
  ['concurrency', '{attempt}', 'The attempts in flight that pacing keeps to, or 0 for no limit'],
] as const;

/** dasi's metrics, on one provider. Dashboards depend on these names. */
export class Instruments {
  readonly provider: MeterProvider;
  readonly retries: Counter;
  readonly giveUps: Counter;
  readonly delays: Histogram;

  constructor(provider: MeterProvider, table: SeriesTable) {
    const meter = provider.getMeter('dasi');
    this.provider = provider;
    this.retries = meter.createCounter('dasi.retries', {
      description: 'Failures for which a retry was scheduled',
      unit: '{retry}',
    });
    this.giveUps = meter.createCounter('dasi.give_ups', {
      description: 'Calls that gave up, by reason',
      unit: '{call}',
    });
    this.delays = meter.createHistogram('dasi.retry.delay', {
      description: 'The backoff before each retry',
      unit: 's',
      advice: { explicitBucketBoundaries: DELAY_BUCKETS },
    });
    meter
      .createObservableUpDownCounter('dasi.queued', {
        description: 'Calls held by the pacer or the concurrency limit',
        unit: '{call}',
      })
      .addCallback((result) => {
        for (const series of table.all()) if (series.hasQueue) observeQueue(series, result);
      });
    meter
      .createObservableUpDownCounter('dasi.breakers', {
        description: 'Circuit breakers in each state',
        unit: '{breaker}',
      })
      .addCallback((result) => {
        for (const series of table.all()) if (series.hasBreaker) observeBreakers(series, result);
      });
    for (const [kind, name, unit, description, divisor] of TOTALS) {
      meter.createObservableCounter(name, { description, unit }).addCallback((result) => {
        for (const series of table.all()) {
          const total = series.total(kind);
          if (total) result.observe(total / divisor, series.attributes);
        }
      });
    }
    for (const [kind, unit, description] of LIMITS) {
      const gauge = meter.createObservableGauge(`dasi.limit.${kind}`, { description, unit });
      gauge.addCallback((result) => {
        for (const series of table.all()) observeLimit(series, kind, result);
      });
    }
  }
}

function observeQueue(series: Series, result: ObservableResult): void {
  const queued = series.gauges().reduce((sum, gauge) => sum + gauge.queued, 0);
  result.observe(queued, series.attributes);
}

function observeLimit(
  series: Series,
  kind: 'rate' | 'concurrency',
  result: ObservableResult,
): void {
  const limits = series.gauges().map((gauge) => gauge.limit);
  const limit = sumOfLimits(limits, kind);
  series.hadLimit[kind] ||= limit > 0;
  if (series.hadLimit[kind]) result.observe(limit, series.attributes);
}

function observeBreakers(series: Series, result: ObservableResult): void {
  const states = series.gauges().map((gauge) => gauge.breakerState);
  for (const state of BREAKER_STATES) {
    const count = states.filter((each) => each === state).length;
    result.observe(count, { ...series.attributes, 'dasi.breaker.state': state });
  }
}
