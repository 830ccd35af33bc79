/** The number changes whenever two releases could not use each other's state. */
const KEY = Symbol.for('dasi.1');

/**
 * State that all copies of dasi in a process have in common. A bundle can hold two, one for each
 * module format, and calls through them must still know each other.
 */
export function shared<T>(name: string, create: () => T): T {
  const realm = globalThis as { [KEY]?: Record<string, unknown> };
  realm[KEY] ??= {};
  realm[KEY][name] ??= create();
  return realm[KEY][name] as T;
}
