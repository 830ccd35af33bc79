import { isObject } from '../classify/foreign.ts';
import { readHeader } from '../classify/hints.ts';
import type { HttpPolicy, RetryingRequestInit } from './options.ts';
import { isRead } from './protocol.ts';

const IDEMPOTENT_METHOD = /^(GET|HEAD|OPTIONS|QUERY|PUT|DELETE)$/i;
const ESSENTIALS = ['method', 'headers', 'body', 'signal'] as const;

/**
 * What the caller asked to send. It is copied at once, as `fetch` copies it, because callers go on
 * to reuse their objects while an attempt has yet to be made.
 */
export class Outgoing {
  readonly input: string | Request;
  readonly request: Request | undefined;
  readonly init: RequestInit = {};
  /** `undefined` if it does not parse, which is left to `fetch` to report. */
  readonly url: URL | undefined;
  readonly method: string;
  readonly signal: AbortSignal | null | undefined;
  /** Its `Idempotency-Key`. */
  readonly key: string | undefined;
  /** Whether this call may resend it even if it has been applied. */
  readonly isRepeatable: boolean;
  /** Whether a call around this one may. A key made here would be a different one next time. */
  readonly isIdempotent: boolean;
  /**
   * Whether `shouldRetryResponse` may say that this write was not applied. Only the request's own
   * may: the one of `createFetch` sees no method, and cannot tell a write's 500 from a read's.
   */
  readonly trustsCallback: boolean;

  constructor(
    input: string | URL | Request,
    given: RetryingRequestInit<unknown> | undefined,
    { idempotent, idempotencyKey }: HttpPolicy,
  ) {
    // Not `instanceof`, because a library's own `fetch` comes with its own `Request`.
    const request = isObject(input) && 'method' in input ? input : undefined;
    const { init } = this;
    this.request = request;
    this.input = request ?? String(input);

    // `for…in` also sees inherited members, such as those of a `Request` given as `init`.
    for (const name in given) {
      if (name !== 'retry') init[name as 'body'] = given[name as 'body'];
    }
    // It misses the getters of a class, and without these a write would go out as a bare GET.
    if (given)
      for (const name of ESSENTIALS) if (name in given) init[name] ??= given[name] as never;
    init.headers &&=
      Symbol.iterator in init.headers ? new Headers(init.headers) : { ...init.headers };
    if (request && Object.values(init).every((value) => value === undefined)) {
      // Any `init` at all makes `fetch` forget these two, and only the caller's should.
      init.referrer = request.referrer;
      init.referrerPolicy = request.referrerPolicy;
    }

    try {
      this.url = new URL(request?.url ?? (this.input as string), globalThis.location?.href);
    } catch {}
    this.method = init.method ?? request?.method ?? 'GET';
    this.signal = init.signal === undefined ? request?.signal : init.signal;

    const hadKey = !!this.header('idempotency-key');
    if (idempotencyKey && !hadKey) this.setHeader('Idempotency-Key', crypto.randomUUID());
    this.key = hadKey || idempotencyKey ? this.header('idempotency-key') : undefined;
    this.isIdempotent = idempotent ?? (hadKey || IDEMPOTENT_METHOD.test(this.method));
    this.isRepeatable = idempotent ?? (this.isIdempotent || !!this.key);
    this.trustsCallback = !this.isRepeatable && !!(given?.retry || undefined)?.shouldRetryResponse;
  }

  get isRead(): boolean {
    return isRead(this.method);
  }

  /** `name` is in lower case. */
  header(name: string): string {
    const headers = this.init.headers ?? this.request?.headers;
    return headers ? readHeader(headers, name) : '';
  }

  setHeader(name: string, value: string): void {
    const headers = this.copyHeaders();
    headers.set(name, value);
    this.init.headers = headers;
  }

  copyHeaders(): Headers {
    return new Headers(this.init.headers ?? this.request?.headers);
  }
}
