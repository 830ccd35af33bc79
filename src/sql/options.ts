import type { RetryOptions } from '../retry/options.ts';
import { RETRY_RULES } from '../retry/policy.ts';
import { BOOLEAN, isAtLeast, NAME, type Rule, type Rules, without } from '../retry/rules.ts';
import { TRAFFIC_RULES, type TrafficOptions } from '../traffic/options.ts';
import type { TrafficPolicy } from '../traffic/traffic.ts';

export type IsolationLevel =
  'read uncommitted' | 'read committed' | 'repeatable read' | 'serializable';

/** How a transaction begins. */
export interface TransactionMode {
  /**
   * The isolation level.
   * @default the server's
   */
  isolation?: IsolationLevel | undefined;
  /**
   * The server refuses writes, so the transaction is safe to rerun even after an unanswered COMMIT.
   * @default false
   */
  readOnly?: boolean | undefined;
}

/** `until` is left out because polling would repeat work that has been committed. */
export type CallOptions<F> = Omit<RetryOptions<unknown, F>, 'until'>;

/** A string, or a list such as `[tenant, route, key]`. Keys are compared exactly. */
export type TransactionKey = string | readonly (string | number)[];

/** Makes a transaction apply exactly once. */
export interface KeyOptions {
  /**
   * Stored with the result, in the same transaction. A later or concurrent call with this key, from
   * any process, gets that result without running the work.
   * @default none
   */
  key?: TransactionKey | undefined;
  /**
   * What the key stands for, such as a request's body: anything that JSON can hold. A call whose
   * fingerprint differs from the stored one, property order aside, gets a `KeyReusedError`.
   * @default none
   */
  fingerprint?: unknown;
  /**
   * How long a key is kept, in milliseconds.
   * @default 86_400_000, which is 24 hours
   */
  keyTtl?: number | undefined;
}

/** Options of one transaction with no key. `F` is the result of `fallback`. */
export interface TransactionOptions<F = never> extends CallOptions<F>, TransactionMode {}

/** Options of one transaction that may have a key. `F` is the result of `fallback`. */
export interface KeyedTransactionOptions<F = never> extends TransactionOptions<F>, KeyOptions {}

/** Options of one statement. `F` is the result of `fallback`. */
export interface QueryOptions<F = never> extends CallOptions<F> {
  /**
   * The statement is safe to run twice, so it is also retried when it may have run.
   * @default false
   */
  idempotent?: boolean | undefined;
}

/** The options of every call through a wrapped pool, and of the traffic that they share. */
export interface WrapPoolOptions<F = never>
  extends CallOptions<F>,
    TrafficOptions,
    Pick<TransactionMode, 'isolation'>,
    Pick<KeyOptions, 'keyTtl'> {}

export type SqlPolicy = TrafficPolicy & Readonly<TransactionMode & KeyOptions>;

/** The level is written into SQL, so nothing else may pass. */
const ISOLATION: Rule = [
  (value) =>
    typeof value === 'string' && /^(read (un)?committed|repeatable read|serializable)$/.test(value),
  'read uncommitted, read committed, repeatable read or serializable',
];

/** An `undefined` in a list is a missing header or tenant, which every such request would share. */
const KEY: Rule = [
  (key) =>
    Array.isArray(key)
      ? key.length > 0 && [...key].every((part) => NAME[0](part) || Number.isFinite(part))
      : NAME[0](key),
  'a string, or a list of strings and numbers, with none of them empty',
];

const CENTURY = 100 * 365 * 86_400_000;
const KEY_TTL: Rule = [
  (ttl) => isAtLeast(ttl, 1) && ttl <= CENTURY,
  'milliseconds, from 1 to 100 years',
];

function extend(rules: Rules, own: Rules): Rules {
  return { ...without(rules, 'until'), ...own };
}

export const POOL_RULES: Rules = /* @__PURE__ */ extend(TRAFFIC_RULES, {
  isolation: ISOLATION,
  keyTtl: KEY_TTL,
});
export const QUERY_RULES: Rules = /* @__PURE__ */ extend(RETRY_RULES, {});
export const TRANSACTION_RULES: Rules = /* @__PURE__ */ extend(RETRY_RULES, {
  isolation: ISOLATION,
  readOnly: BOOLEAN,
  key: KEY,
  fingerprint: [() => true, 'anything'],
  keyTtl: KEY_TTL,
});
