import { hash } from 'node:crypto';
import { refuse } from '../../retry/rules.ts';

// biome-ignore lint/suspicious/noConfusingVoidType: a callback that returns nothing has this type.
type Dropped = undefined | void | symbol | ((...args: never[]) => unknown);

/** What `T` is after `JSON.stringify` and `JSON.parse`: a `Date` is a string, and methods are gone. */
export type Jsonified<T> = unknown extends T
  ? T
  : T extends { toJSON(): infer Json }
    ? Json extends { toJSON(): unknown }
      ? unknown
      : Jsonified<Json>
    : T extends string | number | boolean | null
      ? T
      : T extends Dropped
        ? undefined
        : T extends bigint
          ? never
          : T extends readonly unknown[]
            ? { -readonly [At in keyof T]: Item<T[At]> }
            : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
              ? Record<string, never>
              : { -readonly [Name in keyof T as Kept<Name, T[Name]>]: Jsonified<T[Name]> };

type Item<T> = unknown extends T ? T : T extends Dropped ? null : Jsonified<T>;
type Kept<Name, T> = Name extends symbol
  ? never
  : unknown extends T
    ? Name
    : [T] extends [Dropped]
      ? never
      : Name;

/** JSON in ASCII, which no connection's character set can spoil. `undefined` is empty text. */
export function encodeResult(value: unknown): string {
  const escapeUnit = (unit: string): string =>
    `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return (toJson('the result of a keyed transaction', value) ?? '').replace(
    /[\u007f-\uffff]/g,
    escapeUnit,
  );
}

export function decodeResult(text: string): unknown {
  return text ? JSON.parse(text) : undefined;
}

/** The SHA-256 of `value` as JSON with its properties in order. Empty text for `undefined`. */
export function digestOf(name: string, value: unknown): string {
  const json = toJson(name, value, refuseOpaque);
  return json ? hash('sha256', canonical(JSON.parse(json))) : '';
}

function canonical(value: unknown): string {
  if (typeof value !== 'object' || !value) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  const entries = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return `{${entries.map(([name, item]) => `${JSON.stringify(name)}:${canonical(item)}`)}}`;
}

/** JSON makes `{}` of every Map, FormData, stream or promise, so all of them would match. */
function refuseOpaque(_name: string, value: unknown): unknown {
  const isOpaque =
    typeof value === 'object' && value && Symbol.toStringTag in value && !Object.keys(value).length;
  return isOpaque && !ArrayBuffer.isView(value) ? refuse('it hides its content') : value;
}

function toJson(name: string, value: unknown, replacer?: typeof refuseOpaque): string | undefined {
  try {
    return JSON.stringify(value, replacer);
  } catch (cause) {
    throw new TypeError(`dasi: ${name} must be something that JSON can hold`, { cause });
  }
}
