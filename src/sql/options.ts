import type { RetryOptions } from '../retry/options.ts';
import { RETRY_RULES } from '../retry/policy.ts';
import { BOOLEAN, type Rule, type Rules, without } from '../retry/rules.ts';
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

/** Options of one transaction. `F` is the result of `fallback`. */
export interface TransactionOptions<F = never> extends CallOptions<F>, TransactionMode {}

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
    Pick<TransactionMode, 'isolation'> {}

export type SqlPolicy = TrafficPolicy & Readonly<TransactionMode>;

/** The level is written into SQL, so nothing else may pass. */
const ISOLATION: Rule = [
  (value) =>
    typeof value === 'string' && /^(read (un)?committed|repeatable read|serializable)$/.test(value),
  'read uncommitted, read committed, repeatable read or serializable',
];

function extend(rules: Rules, own: Rules): Rules {
  return { ...without(rules, 'until'), ...own };
}

export const POOL_RULES: Rules = /* @__PURE__ */ extend(TRAFFIC_RULES, { isolation: ISOLATION });
export const QUERY_RULES: Rules = /* @__PURE__ */ extend(RETRY_RULES, {});
export const TRANSACTION_RULES: Rules = /* @__PURE__ */ extend(RETRY_RULES, {
  isolation: ISOLATION,
  readOnly: BOOLEAN,
});
