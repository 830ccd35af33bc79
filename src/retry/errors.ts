import { isObject } from '../classify/foreign.ts';
import { shared } from './shared.ts';

/** `attemptTimeout` or `totalTimeout` ran out. For the latter, `cause` is the last error. */
export class TimeoutError extends Error {
  override name = 'TimeoutError';
}

/** `until` did not accept a value. */
export class NotReadyError<T = unknown> extends Error {
  override name = 'NotReadyError';
  /** The value that was not accepted. */
  value: T;

  constructor(value: T) {
    super('The value is not ready');
    this.value = value;
  }
}

/** The wrappers that `permanent` has made. `instanceof` would miss those of another copy of dasi. */
const permanents = shared('permanents', () => new WeakSet<object>());

/**
 * `throw permanent(error)` ends the call at once, whatever `shouldRetry` says. The caller gets
 * `error` itself. If that is an object, every dasi call around this one ends too.
 */
export function permanent(error: unknown): Error {
  if (isPermanent(error)) return error;
  const wrapper = new Error('Not to be retried', { cause: error });
  wrapper.name = 'PermanentError';
  permanents.add(wrapper);
  return wrapper;
}

export function isPermanent(error: unknown): error is Error {
  return permanents.has(error as object);
}

/**
 * An error of one call's own, in place of one that other calls may fail with too. It has the same
 * class and fields. With `asCause`, or for a thrown primitive, its `cause` is the original.
 */
export function copyError(error: unknown, asCause?: boolean): Error {
  if (!isObject(error)) return new Error('The call failed', { cause: error });
  const fields = Object.getOwnPropertyDescriptors(error) as PropertyDescriptorMap;
  const keep = (name: string, value: unknown): void => {
    const enumerable = !!fields[name]?.enumerable;
    fields[name] = { value, enumerable, writable: true, configurable: true };
  };
  // Getters may work on the original only, as a DOMException's and those of private fields do.
  for (let link = error; link && link !== Object.prototype; link = Object.getPrototypeOf(link)) {
    for (const [name, { get }] of Object.entries(Object.getOwnPropertyDescriptors(link))) {
      try {
        if (get) keep(name, Reflect.get(error, name));
      } catch {
        // It throws on the copy too.
      }
    }
  }
  if (asCause) keep('cause', error);
  // The class comes last, because replacing `stack` can first read the name and the message.
  const copy = Object.defineProperties(new Error(), fields);
  return Object.setPrototypeOf(copy, Object.getPrototypeOf(error));
}
