import { context, metrics, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import {
  AggregationTemporality,
  InMemoryMetricExporter,
  MeterProvider,
  PeriodicExportingMetricReader,
} from '@opentelemetry/sdk-metrics';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import { otel } from 'dasi/otel';
import { onTestFinished } from 'vitest';

/** A real SDK that exports to memory until the test ends. Its meter provider is not the global. */
export function startSdk() {
  const metricExporter = new InMemoryMetricExporter(AggregationTemporality.CUMULATIVE);
  const meterProvider = new MeterProvider({
    readers: [new PeriodicExportingMetricReader({ exporter: metricExporter })],
  });
  const spanExporter = new InMemorySpanExporter();
  const tracerProvider = new BasicTracerProvider({
    spanProcessors: [new SimpleSpanProcessor(spanExporter)],
  });
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(tracerProvider);
  onTestFinished(async () => {
    for (const api of [context, metrics, trace]) api.disable();
    await Promise.all([meterProvider.shutdown(), tracerProvider.shutdown()]);
  });

  async function collect() {
    metricExporter.reset();
    await meterProvider.forceFlush();
    const scopes = metricExporter.getMetrics().at(-1)?.scopeMetrics ?? [];
    return scopes.flatMap((scope) => scope.metrics);
  }

  return {
    meterProvider,
    observer: otel({ meterProvider }),
    collect,
    /** One metric's values, each under its attributes' values joined by spaces. */
    async read(name: string) {
      const metric = (await collect()).find(({ descriptor }) => descriptor.name === name);
      return Object.fromEntries(
        (metric?.dataPoints ?? []).map(({ attributes, value }) => [
          Object.values(attributes).join(' '),
          value,
        ]),
      );
    },
    /** Runs `work` in a span, whether or not it fails, and gives the span's events. */
    eventsOf: (work: () => Promise<unknown>) =>
      trace.getTracer('test').startActiveSpan('request', async (span) => {
        await work().catch(() => {});
        span.end();
        await tracerProvider.forceFlush();
        const { events } = spanExporter
          .getFinishedSpans()
          .find((finished) => finished.spanContext().spanId === span.spanContext().spanId);
        return events.map(({ name, attributes }) => ({ name, ...attributes }));
      }),
  };
}

/** An operation that throws `error` so many times, and then gives `'done'`. */
export function failing(times: number, error: unknown = new Error('down')) {
  let failures = 0;
  return async () => {
    if (failures++ < times) throw error;
    return 'done';
  };
}
