import type { Attributes } from '@opentelemetry/api';
import type { TrafficGauge } from '../retry/options.ts';

const MOST_NAMES = 100;
const LONGEST_NAME = 128;
/** OpenTelemetry's word for the values that did not fit. */
const OVERFLOW = '_OTHER';

type Totals = TrafficGauge['totals'];

/** Everything that is reported under one name. */
export class Series {
  readonly attributes: Attributes;
  /**
   * These stay set when the traffic is gone. An SDK repeats the last value of a series that stops
   * being observed, so a forgotten breaker would look open for ever.
   */
  hasQueue = false;
  hasBreaker = false;
  readonly hadLimit: Record<keyof TrafficGauge['limit'], boolean> = {
    rate: false,
    concurrency: false,
  };
  private readonly watched = new Map<WeakRef<TrafficGauge>, Totals>();
  /** The totals of the traffic that is gone, as a counter must never fall. */
  private readonly past = { refusals: 0, hedges: 0, held: 0 };
  private readonly reaper = new FinalizationRegistry<WeakRef<TrafficGauge>>((reference) => {
    const totals = this.watched.get(reference) as Totals;
    for (const kind of Object.keys(totals) as (keyof Totals)[]) this.past[kind] += totals[kind];
    this.watched.delete(reference);
  });

  constructor(name: string | undefined) {
    this.attributes = name === undefined ? {} : { 'dasi.name': name };
  }

  /** Follows `gauge` for as long as something else keeps it alive. */
  watch(gauge: TrafficGauge): void {
    const reference = new WeakRef(gauge);
    this.watched.set(reference, gauge.totals);
    this.reaper.register(gauge, reference);
    this.hasQueue = true;
    this.hasBreaker ||= gauge.breakerState !== undefined;
  }

  gauges(): TrafficGauge[] {
    return [...this.watched.keys()].flatMap((reference) => reference.deref() ?? []);
  }

  total(kind: keyof Totals): number {
    return [...this.watched.values()].reduce((sum, totals) => sum + totals[kind], this.past[kind]);
  }
}

/** A series for each of the first names seen, and one for all the rest. */
export class SeriesTable {
  private readonly byName = new Map<string | undefined, Series>();

  get(name: string | undefined): Series {
    const label = name?.slice(0, LONGEST_NAME);
    return this.byName.get(label) ?? this.open(this.byName.size < MOST_NAMES ? label : OVERFLOW);
  }

  all(): Iterable<Series> {
    return this.byName.values();
  }

  private open(label: string | undefined): Series {
    const series = this.byName.get(label) ?? new Series(label);
    this.byName.set(label, series);
    return series;
  }
}
