import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import { check, OBJECT } from '../retry/rules.ts';
import { Destinations } from './destinations.ts';
import { Exchange } from './exchange.ts';
import {
  FETCH_RULES,
  type FetchOptions,
  type HttpPolicy,
  REQUEST_RULES,
  type RetryingFetch,
} from './options.ts';
import { Outgoing } from './outgoing.ts';

const ONE_ATTEMPT = { maxAttempts: 1 };

/**
 * Makes a `fetch` that retries. A POST or PATCH is resent only if that cannot apply it twice, and
 * the retries to each origin are paced together. When attempts run out it gives the last response.
 *
 * @example
 * const fetch = createFetch({ attemptTimeout: 5000 });
 * await fetch(url, { method: 'POST', body, retry: { idempotencyKey: true } });
 */
export function createFetch<F = never>(options?: FetchOptions<F>): RetryingFetch<F> {
  const base = resolvePolicy<HttpPolicy>(
    { ...DEFAULT_POLICY, classify: undefined },
    options,
    FETCH_RULES,
  );
  const destinations = new Destinations(base);

  // Installed as the global `fetch`, this function would otherwise call itself for ever.
  const original = globalThis.fetch;
  let callingGlobal = false;
  const globalFetch: typeof fetch = (input, init) => {
    callingGlobal = true;
    try {
      return fetch(input, init);
    } finally {
      callingGlobal = false;
    }
  };

  return async (input, init) => {
    if (callingGlobal) return original(input, init);
    const { retry = {} } = init ?? {};
    if (retry !== false) check('retry', retry, [OBJECT[0], 'an object or false']);
    const policy = resolvePolicy(base, retry || ONE_ATTEMPT, REQUEST_RULES);
    const outgoing = new Outgoing(input, init, policy);
    const { url } = outgoing;
    const origin = url?.origin;
    policy.name ??= origin;
    const traffic = destinations.trafficTo(
      url && base.key ? base.key(url) : origin,
      base.name ?? origin,
    );
    return await new Exchange(outgoing, policy, base.fetch ?? globalFetch).run(traffic);
  };
}
