import { type Attributes, trace } from '@opentelemetry/api';
import { isObject } from '../classify/foreign.ts';
import { statusOf } from '../classify/status.ts';
import type { FailureEvent } from '../retry/options.ts';

/** Notes a failure on the caller's span, if there is one and it is sampled. */
export function addFailureEvent(name: string, failure: FailureEvent, attributes: Attributes): void {
  const span = trace.getActiveSpan();
  if (!span?.isRecording()) return;
  span.addEvent(name, {
    'dasi.attempt': failure.attempt,
    'error.type': typeOf(failure.error),
    ...attributes,
  });
}

/** The HTTP status, or else the class. An error's own `name` and `code` could hold anything. */
function typeOf(error: unknown): string {
  if (!isObject(error)) return typeof error;
  return String(statusOf(error) ?? (Object.getPrototypeOf(error)?.constructor?.name || 'object'));
}
