import { findInCauses, isObject, withoutSecrets } from '../classify/foreign.ts';
import { statusOf } from '../classify/status.ts';
import type { Call } from './call.ts';
import type { ErrorSummary, FailureEvent } from './options.ts';

const EVENT = {
  toJSON(this: { failure: ErrorSummary }): object {
    const { failure, ...fields } = this;
    return { ...fields, error: failure };
  },
};

/**
 * `fields` as an event that loggers can print. They see its error only as plain data: an `Error` would
 * come out as `{}`, and some clients' errors as their secret headers.
 */
export function createEvent<E extends { error: unknown }>(
  fields: E,
): E & { failure: ErrorSummary } {
  const event = Object.create(EVENT, { error: { writable: true, configurable: true } });
  return Object.assign(event, fields, { failure: summarize(fields.error) });
}

/** The event for the latest failure of `call`, with the fields of its `own` kind. */
export function eventOf<E>(call: Call, own: E): FailureEvent & E {
  const { policy, adapter, admission, error, attempts: attempt, waited } = call;
  const held = admission?.timeHeld ?? 0;
  return createEvent({
    name: policy.name,
    ...adapter.describe?.(),
    error,
    attempt,
    waited,
    held,
    ...own,
  });
}

function summarize(error: unknown): ErrorSummary {
  if (!isObject(error)) return { message: withoutSecrets(String(error)) };
  const text = (value: unknown): string | undefined =>
    typeof value === 'string' || typeof value === 'number' ? `${value}` : undefined;
  return {
    name: text(error.name),
    message: withoutSecrets(text(error.message) ?? ''),
    code: findInCauses(error, ({ code }) => text(code)),
    status: statusOf(error),
  };
}
