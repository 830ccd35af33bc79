import { executeOperation } from '../retry/loop.ts';
import type { Operation, RetryOptions } from '../retry/options.ts';
import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import { check, FUNCTION } from '../retry/rules.ts';
import { TRAFFIC_RULES, type TrafficOptions } from './options.ts';
import { Traffic, type TrafficControls, type TrafficPolicy } from './traffic.ts';

/** The options of every call through a retrier, and of the traffic that they share. */
export interface RetrierOptions<F = never> extends RetryOptions<unknown, F>, TrafficOptions {}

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
}

/**
 * Makes a retrier for one dependency. Its calls are paced together: retries go out as fast as the
 * dependency shows that it can take them.
 *
 * @example
 * const inventory = createRetrier({ name: 'inventory' });
 * const stock = await inventory.run(({ signal }) => getStock(sku, signal));
 */
export function createRetrier<F = never>(options?: RetrierOptions<F>): Retrier<F> {
  const base = resolvePolicy<TrafficPolicy>(DEFAULT_POLICY, options, TRAFFIC_RULES);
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
    stats: () => traffic.stats(),
    stopRetrying: () => traffic.stopRetrying(),
  };
}
