export { type OtelOptions, otel } from './telemetry/otel.ts';
