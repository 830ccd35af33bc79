import { diag, type MeterProvider, metrics } from '@opentelemetry/api';
import type { Observer } from '../retry/options.ts';
import { assignOptions, type Rules } from '../retry/rules.ts';
import { Instruments } from './instruments.ts';
import { SeriesTable } from './series.ts';
import { addFailureEvent } from './span-events.ts';

/** Options of `otel`. */
export interface OtelOptions {
  /**
   * Where the metrics go.
   * @default the global provider, which may be registered later
   */
  meterProvider?: MeterProvider | undefined;
}

const RULES: Rules = {
  meterProvider: [(value) => !!(value as MeterProvider | null)?.getMeter, 'a MeterProvider'],
};

/** One observer for each destination, so that calling `otel()` again and again costs nothing. */
const observers = /* @__PURE__ */ new WeakMap<object, Observer>();

/**
 * An `observer` that reports to OpenTelemetry: counts of retries and give-ups, the waits, the
 * length of the queue, the state of the breaker, and an event on the active span for each retry.
 *
 * @example
 * const inventory = createRetrier({ name: 'inventory', observer: otel() });
 */
export function otel(options: OtelOptions = {}): Observer {
  const { meterProvider } = assignOptions<OtelOptions>({}, options, RULES);
  const destination = meterProvider ?? metrics;
  const observer =
    observers.get(destination) ?? createObserver(() => meterProvider ?? metrics.getMeterProvider());
  observers.set(destination, observer);
  return observer;
}

function createObserver(currentProvider: () => MeterProvider): Observer {
  const table = new SeriesTable();
  let bound: Instruments | undefined;

  // Instruments made before the SDK is registered stay silent for ever, so each event checks.
  function instruments(): Instruments {
    const provider = currentProvider();
    if (bound?.provider !== provider) bound = new Instruments(provider, table);
    return bound;
  }

  return {
    onRetry: guarded((event) => {
      const { attributes } = table.get(event.name);
      const { retries, delays } = instruments();
      const seconds = event.delay / 1000;
      retries.add(1, attributes);
      delays.record(seconds, attributes);
      addFailureEvent('dasi.retry', event, { ...attributes, 'dasi.retry.delay': seconds });
    }),
    onGiveUp: guarded((event) => {
      const attributes = { ...table.get(event.name).attributes, 'dasi.reason': event.reason };
      instruments().giveUps.add(1, attributes);
      addFailureEvent('dasi.give_up', event, attributes);
    }),
    onTraffic: guarded((gauge) => {
      table.get(gauge.name).watch(gauge);
      instruments();
    }),
  };
}

/** A fault in telemetry goes to OpenTelemetry's own log, and never into the call. */
function guarded<E>(record: (event: E) => void): (event: E) => void {
  return (event) => {
    try {
      record(event);
    } catch (fault) {
      diag.error('dasi could not record telemetry', fault);
    }
  };
}
