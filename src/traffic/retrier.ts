import { executeOperation } from '../retry/loop.ts';
import type { Operation, RetryOptions } from '../retry/options.ts';
import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import { check, FUNCTION, type Rules, refuse } from '../retry/rules.ts';
import { map, mapSettled } from './map.ts';
import type { ItemFunction, MapOptions, MapSettledOptions, Settled } from './map-options.ts';
import { HEDGE, type HedgeOptions, TRAFFIC_RULES, type TrafficOptions } from './options.ts';
import { Traffic, type TrafficControls, type TrafficPolicy } from './traffic.ts';

/** The options of every call through a retrier, and of the traffic that they share. */
export interface RetrierOptions<F = never>
  extends RetryOptions<unknown, F>,
    TrafficOptions,
    HedgeOptions {}

/** Runs the calls to one dependency. `F` is the result of its `fallback`. */
export interface Retrier<F = never> extends TrafficControls {
  /** Like `retry`. Each of `options` overrides the retrier's own for this call; a signal adds to it. */
  run<T, G = F>(
    operation: Operation<T>,
    options?: RetryOptions<NoInfer<T>, G>,
  ): Promise<T | NoInfer<G>>;
  /** A function that runs `fn` through the retrier, with the same arguments and `this`. */
  wrap<This, Args extends unknown[], R, G = F>(
    fn: (this: This, ...args: Args) => R,
    options?: RetryOptions<NoInfer<Awaited<R>>, G>,
  ): (this: This, ...args: Args) => Promise<Awaited<R> | NoInfer<G>>;
  /**
   * Runs `fn` on each item, as fast as the dependency can take them, and gives the results in order.
   * At the first item that gives up it starts no more, lets the running ones finish and rejects.
   */
  map<I, T, G = F>(
    items: Iterable<I> | AsyncIterable<I>,
    fn: ItemFunction<I, T>,
    options?: MapOptions<NoInfer<I>, NoInfer<T>, G>,
  ): Promise<(T | NoInfer<G>)[]>;
  /**
   * Like `map`, but yields every outcome and goes on past failures, in flat memory. It throws only if
   * no item can succeed any more, as when the account has no credit.
   */
  mapSettled<I, T, G = F>(
    items: Iterable<I> | AsyncIterable<I>,
    fn: ItemFunction<I, T>,
    options?: MapSettledOptions<NoInfer<I>, NoInfer<T>, G>,
  ): AsyncGenerator<Settled<I, T | NoInfer<G>>, void, undefined>;
}

const RULES: Rules = /* @__PURE__ */ (() => ({ ...TRAFFIC_RULES, hedge: HEDGE }))();

/**
 * Makes a retrier for one dependency. Its calls are paced together: retries go out as fast as the
 * dependency shows that it can take them.
 *
 * @example
 * const inventory = createRetrier({ name: 'inventory' });
 * const stock = await inventory.run(({ signal }) => getStock(sku, signal));
 */
export function createRetrier<F = never>(options?: RetrierOptions<F>): Retrier<F> {
  const base = resolvePolicy<TrafficPolicy>(DEFAULT_POLICY, options, RULES);
  if (base.hedge && !base.idempotent)
    refuse('hedge runs an operation twice at once, so it needs idempotent: true');
  const traffic = new Traffic(base);
  return {
    run: (operation, overrides) => executeOperation(operation, base, traffic, overrides),
    wrap<This, Args extends unknown[], R, G>(
      fn: (this: This, ...args: Args) => R,
      overrides?: RetryOptions<Awaited<R>, G>,
    ) {
      check('the function to wrap', fn, FUNCTION);
      const policy = resolvePolicy(base, overrides);
      return function (this: This, ...args: Args) {
        return executeOperation(
          () => fn.apply(this, args) as Awaited<R>,
          policy,
          traffic,
          undefined,
        );
      };
    },
    map: (items, fn, overrides) => map(base, traffic, items, fn, overrides),
    mapSettled: (items, fn, overrides) => mapSettled(base, traffic, items, fn, overrides),
    stats: () => traffic.stats(),
    stopRetrying: () => traffic.stopRetrying(),
  };
}
