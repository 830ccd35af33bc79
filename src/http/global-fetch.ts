import { isObject } from '../classify/foreign.ts';
import { currentScope, openScopes, type Scope } from '../retry/scope.ts';

/**
 * The global `fetch`, as it is when it is used. That may be the retrying one, or a wrapper around it,
 * which must not be called for ever.
 */
export class GlobalFetch {
  readonly original: typeof fetch = globalThis.fetch;
  /** The URL that each attempt is waiting on, for a wrapper that awaits something first. */
  readonly #urls = new WeakMap<Scope, string>();
  #isOnStack = false;

  readonly send: typeof fetch = (input, init) => {
    const attempt = fetch !== this.original && currentScope();
    if (!attempt) return this.#call(input, init);
    this.#urls.set(attempt, urlOf(input));
    return Promise.resolve(this.#call(input, init)).finally(() => this.#urls.delete(attempt));
  };

  /** Whether a request for `input`, made now, is one of `send`'s own that has come back. */
  isCalling(input: string | URL | Request): boolean {
    if (this.#isOnStack || globalThis.fetch === this.original) return this.#isOnStack;
    return openScopes(currentScope()).some((scope) => this.#urls.get(scope) === urlOf(input));
  }

  #call(...request: Parameters<typeof fetch>): Promise<Response> {
    this.#isOnStack = true;
    try {
      return fetch(...request);
    } finally {
      this.#isOnStack = false;
    }
  }
}

function urlOf(input: string | URL | Request): string {
  const url = isObject(input) && 'url' in input ? input.url : String(input);
  return URL.canParse(url) ? new URL(url).href : url;
}
