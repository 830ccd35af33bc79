import type { RetryOptions } from '../retry/options.ts';
import { RETRY_RULES } from '../retry/policy.ts';
import { BOOLEAN, FUNCTION, type Rules } from '../retry/rules.ts';
import {
  HEDGE,
  type HedgeOptions,
  TRAFFIC_RULES,
  type TrafficOptions,
} from '../traffic/options.ts';
import type { TrafficControls, TrafficPolicy } from '../traffic/traffic.ts';

/** Retry (`true`), retry no sooner than `after` milliseconds, stop, or follow the status rules. */
export type ResponseVerdict = boolean | { after: number } | undefined;

/** What can be set for all requests and overridden for one. */
interface SharedOptions<F> extends RetryOptions<Response, F> {
  /**
   * Whether a request is safe to apply twice.
   * @default true for GET, HEAD, OPTIONS, QUERY, PUT and DELETE, or with an `Idempotency-Key` header
   */
  idempotent?: boolean | undefined;
  /**
   * Overrides the status rules, for any response. To look at the body, read a clone. Given to one
   * request, it can resend a POST after any status; given to `createFetch`, only after a 4xx.
   * @default none
   */
  shouldRetryResponse?:
    | ((response: Response) => ResponseVerdict | PromiseLike<ResponseVerdict>)
    | undefined;
  /**
   * Tells the server, in a `request-timeout-ms` header, how long each attempt will still be waited
   * for, and passes on the hang-up of a caller that only reads. For services that use `dasi/server`.
   * @default false
   */
  sendTimeout?: boolean | undefined;
}

/** Options of `createFetch`. `F` is the result of `fallback`. */
export interface FetchOptions<F = never> extends SharedOptions<F>, TrafficOptions, HedgeOptions {
  /**
   * Makes each attempt.
   * @default the global `fetch`, looked up when it is used
   */
  fetch?: typeof fetch | undefined;
  /**
   * Requests with the same key share a pacer, a breaker, `concurrency` and `rateLimit`.
   * @default the URL's origin
   */
  key?: ((url: URL) => string) | undefined;
}

/** Options of one request. Each overrides the one given to `createFetch`; a signal adds to it. */
export interface RequestRetryOptions<F = never> extends SharedOptions<F> {
  /**
   * Sends one new `Idempotency-Key` on all attempts, unless the request has one. Only for servers
   * that honour that header.
   * @default false
   */
  idempotencyKey?: boolean | undefined;
  /**
   * Makes the body anew for each attempt, so that a streamed upload can be repeated.
   * @default none
   */
  body?: (() => FreshBody | PromiseLike<FreshBody>) | undefined;
  /**
   * Reads the whole response into memory inside the attempt, so that a cut download is retried.
   * @default false
   */
  buffer?: boolean | undefined;
}

/** Spelt without `BodyInit`, which only the DOM's types have as a global. */
export type FreshBody = NonNullable<RequestInit['body']> | AsyncIterable<Uint8Array>;

/** `fetch`'s second argument, with one more member. */
export interface RetryingRequestInit<F = never> extends RequestInit {
  /**
   * Options for this request, or `false` for a single attempt.
   * @default those of `createFetch`
   */
  retry?: RequestRetryOptions<F> | false | undefined;
}

/** A `fetch` that retries. `F` is the result of its `fallback`. */
export interface RetryingFetch<F = never> extends TrafficControls {
  <G = F>(
    input: string | URL | Request,
    init?: RetryingRequestInit<G>,
  ): Promise<Response | NoInfer<G>>;
}

/** The checked options of one request. */
export type HttpPolicy = TrafficPolicy &
  Omit<FetchOptions & RequestRetryOptions, keyof TrafficPolicy>;

export const FETCH_RULES: Rules = /* @__PURE__ */ (() => ({
  ...TRAFFIC_RULES,
  shouldRetryResponse: FUNCTION,
  sendTimeout: BOOLEAN,
  fetch: FUNCTION,
  key: FUNCTION,
  hedge: HEDGE,
}))();

export const REQUEST_RULES: Rules = /* @__PURE__ */ (() => ({
  ...RETRY_RULES,
  shouldRetryResponse: FUNCTION,
  sendTimeout: BOOLEAN,
  idempotencyKey: BOOLEAN,
  body: FUNCTION,
  buffer: BOOLEAN,
}))();
