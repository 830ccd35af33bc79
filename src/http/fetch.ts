import { DEFAULT_POLICY, resolvePolicy, signalsOf } from '../retry/policy.ts';
import { check, OBJECT } from '../retry/rules.ts';
import { enableScopes } from '../retry/scope.ts';
import { fingerprint } from './credential.ts';
import { Destinations } from './destinations.ts';
import { Exchange } from './exchange.ts';
import { GlobalFetch } from './global-fetch.ts';
import {
  FETCH_RULES,
  type FetchOptions,
  type HttpPolicy,
  REQUEST_RULES,
  type RetryingFetch,
  type RetryingRequestInit,
} from './options.ts';
import type { OriginPacer } from './origin-pacer.ts';
import { Outgoing } from './outgoing.ts';
import { rejectAborted } from './unsent.ts';

enableScopes();

/** With a slot for what each request adds, since adding a property to a copy is slow. */
const HTTP_POLICY = { ...DEFAULT_POLICY, account: undefined };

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
  const base = resolvePolicy<HttpPolicy>(HTTP_POLICY, options, FETCH_RULES);
  const destinations = new Destinations(base);

  const global = new GlobalFetch();

  async function send(
    input: string | URL | Request,
    init?: RetryingRequestInit<unknown>,
  ): Promise<Response> {
    if (global.isCalling(input)) return global.original.call(undefined, input, init);
    const { retry } = init ?? {};
    if (retry !== undefined && retry !== false)
      check('retry', retry, [OBJECT[0], 'an object or false']);
    const chosen = resolvePolicy(base, retry === false ? ONE_ATTEMPT : retry, REQUEST_RULES);
    const outgoing = new Outgoing(input, init, chosen);
    const { url, signal } = outgoing;
    const origin = url?.origin;
    const policy = { ...chosen, name: chosen.name ?? origin };
    if (signal) Object.assign(policy, { signal, outerSignals: signalsOf(chosen) });
    const aborted = signalsOf(policy).find((each) => each.aborted);
    if (aborted) rejectAborted(outgoing, aborted, !base.fetch || base.fetch === global.original);
    const traffic = destinations.trafficTo(
      url && base.key ? base.key(url) : origin,
      base.name ?? origin,
    );
    traffic.checkTimers();
    policy.account = (traffic.pacer as OriginPacer | undefined)?.use(fingerprint(outgoing));
    return await new Exchange(outgoing, policy, base.fetch ?? global.send).run(traffic);
  }

  return Object.assign(send, {
    stats: () => destinations.stats(),
    stopRetrying: () => destinations.stopRetrying(),
  });
}
