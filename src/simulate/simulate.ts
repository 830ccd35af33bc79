import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import {
  assignOptions,
  BOOLEAN,
  FUNCTION,
  OBJECT,
  type Rules,
  refuse,
  SEED,
  without,
} from '../retry/rules.ts';
import { seededRandom } from '../testing/random.ts';
import { createVirtualClock } from '../testing/virtual-clock.ts';
import { HEDGE, TRAFFIC_RULES } from '../traffic/options.ts';
import { createRetrier, type RetrierOptions } from '../traffic/retrier.ts';
import { type Client, drive, type Strategy } from './drive.ts';
import { withVirtualGlobals } from './globals.ts';
import { parseScenario } from './parse.ts';
import type { SimulationResult } from './recorder.ts';
import type { Scenario } from './scenario.ts';

/** How to run a scenario. */
export interface SimulateOptions {
  /**
   * Options for `createRetrier`, laid over the scenario's own, or a function that retries in some
   * other way. While a function is being run, `setTimeout`, `Date.now`, `performance.now` and
   * `Math.random` are virtual for the whole program.
   * @default dasi's defaults
   */
  strategy?: Omit<RetrierOptions, 'clock' | 'random'> | Strategy | undefined;
  /**
   * In place of `strategy`, for one that has state: makes one for each process and layer.
   * @default none
   */
  createStrategy?: (() => Strategy) | undefined;
  /**
   * Runs a job through the retrier's `mapSettled`, in place of making every call at once.
   * @default false
   */
  map?: boolean | undefined;
  /**
   * A whole number. The same seed gives the same result.
   * @default 1
   */
  seed?: number | undefined;
  /**
   * Called now and then with the share of calls that have settled, from 0 to 1.
   * @default none
   */
  onProgress?: ((share: number) => void) | undefined;
}

const RULES: Rules = {
  strategy: [(value) => FUNCTION[0](value) || OBJECT[0](value), 'options or a function'],
  createStrategy: FUNCTION,
  map: BOOLEAN,
  seed: SEED,
  onProgress: FUNCTION,
};

/**
 * Runs a scenario in virtual time, through the real retrier or any other strategy.
 *
 * @example
 * const { lost, load } = await simulate(scenarios.overload, { strategy: { pacing: false } });
 */
export async function simulate(
  scenario: Scenario,
  options: SimulateOptions = {},
): Promise<SimulationResult> {
  parseScenario(scenario);
  const {
    strategy,
    createStrategy,
    map,
    seed = 1,
    onProgress,
  } = assignOptions<SimulateOptions>({}, options, RULES);
  if (strategy && createStrategy) refuse('give strategy or createStrategy, not both');
  if (map && (createStrategy || typeof strategy === 'function' || !('count' in scenario.arrivals)))
    refuse('map needs a job, and a strategy that is options');

  // Each source of chance has its own sequence, so that every strategy meets the same arrivals.
  const seeds = seededRandom(seed);
  const nextRandom = (): (() => number) => seededRandom(seeds() * 2 ** 32);
  const random = nextRandom();
  const clock = createVirtualClock();
  const run = (create: () => Client) => drive(scenario, create, clock, nextRandom, onProgress);

  if (createStrategy)
    return withVirtualGlobals(clock, random, () => run(() => ({ run: createStrategy() })));
  if (typeof strategy === 'function')
    return withVirtualGlobals(clock, random, () => run(() => ({ run: strategy })));

  const rules = without(TRAFFIC_RULES, 'clock', 'random', 'share');
  const shared = resolvePolicy({ ...DEFAULT_POLICY, clock, random }, scenario.options, rules);
  const policy = resolvePolicy(shared, strategy, { ...rules, hedge: HEDGE });
  return run(() => {
    const retrier = createRetrier(policy);
    return map ? retrier : { run: retrier.run };
  });
}
