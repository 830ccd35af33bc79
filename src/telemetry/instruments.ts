import type { Counter, Histogram, MeterProvider, ObservableResult } from '@opentelemetry/api';
import type { Series, SeriesTable } from './series.ts';

/** In seconds: from a transaction's rerun to a message's longest redelivery. */
const DELAY_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900];

const BREAKER_STATES = ['closed', 'open', 'half-open'];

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
  }
}

function observeQueue(series: Series, result: ObservableResult): void {
  const queued = series.gauges().reduce((sum, gauge) => sum + gauge.queued, 0);
  result.observe(queued, series.attributes);
}

function observeBreakers(series: Series, result: ObservableResult): void {
  const states = series.gauges().map((gauge) => gauge.breakerState);
  for (const state of BREAKER_STATES) {
    const count = states.filter((each) => each === state).length;
    result.observe(count, { ...series.attributes, 'dasi.breaker.state': state });
  }
}
