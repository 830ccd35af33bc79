// What `observer: otel()` adds to a call, with the real SDK recording.
import { context, metrics, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import {
  AggregationTemporality,
  InMemoryMetricExporter,
  MeterProvider,
  PeriodicExportingMetricReader,
} from '@opentelemetry/sdk-metrics';
import { BasicTracerProvider } from '@opentelemetry/sdk-trace-base';
import { createRetrier, type Observer, type Retrier } from 'dasi';
import { otel } from 'dasi/otel';
import { type Comparison, cpuPerCall, cpuTime, type Figures, type Suite } from '../harness.ts';

type Measure = (retrier: Retrier) => Promise<Figures>;

function recordMetrics(): void {
  const exporter = new InMemoryMetricExporter(AggregationTemporality.CUMULATIVE);
  const readers = [new PeriodicExportingMetricReader({ exporter })];
  metrics.setGlobalMeterProvider(new MeterProvider({ readers }));
}

function recordSpans(): void {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(new BasicTracerProvider());
}

/** The SDK is registered on both sides, so that the difference is dasi's alone. */
function offAndOn(title: string, measure: Measure): Comparison {
  const contender = (observer?: Observer): Promise<Figures> => {
    recordMetrics();
    return measure(createRetrier({ name: 'inventory', baseDelay: 10, pacing: false, observer }));
  };
  return { title, contenders: { off: () => contender(), on: () => contender(otel()) } };
}

function failTwice(retrier: Retrier): Promise<number> {
  return retrier.run(async ({ attempt }) => {
    if (attempt < 3) throw new Error('down');
    return attempt;
  });
}

async function cpuPerCallAtOnce(count: number, call: () => Promise<unknown>): Promise<Figures> {
  const launch = (length: number) => Promise.all(Array.from({ length }, call));
  await launch(count / 5);
  return { 'CPU ns per call': ((await cpuTime(() => launch(count))) * 1e6) / count };
}

export default {
  comparisons: [
    offAndOn('A call that succeeds', (retrier) =>
      cpuPerCall(2_000_000, () => retrier.run(async () => 1)),
    ),
    offAndOn('A call that fails twice, 20,000 at once', (retrier) =>
      cpuPerCallAtOnce(20_000, () => failTwice(retrier)),
    ),
    offAndOn('A call that fails twice in a sampled span, 20,000 at once', (retrier) => {
      recordSpans();
      const tracer = trace.getTracer('bench');
      return cpuPerCallAtOnce(20_000, () =>
        tracer.startActiveSpan('request', (span) => failTwice(retrier).finally(() => span.end())),
      );
    }),
  ],
} satisfies Suite;
