import { type Scenario, type SimulationResult, simulate } from '../../simulate.ts';
import { ExitError, problemOf, STATUS } from '../exit.ts';
import { toPolicy } from '../policy.ts';
import { rehearse } from './rehearse.ts';

/** Retry options, as a scenario or the flags can give them. */
export type Options = NonNullable<Scenario['options']>;

/** How one strategy fared. */
export interface Outcome extends SimulationResult {
  strategy: string;
  /** What the strategy lays over the scenario's own options. */
  options: Options;
}

export interface Comparison {
  /** The scenario's name, or its file. */
  name: string;
  scenario: Scenario;
  seed: number;
  results: Outcome[];
}

const DEFAULTS = 'dasi';
const FLAGS = 'your flags';

/** Whether this is dasi itself, rather than something to compare it with. */
export function isDasi({ strategy }: Outcome): boolean {
  return strategy === DEFAULTS || strategy === FLAGS;
}

/** What a plain retry loop lacks. */
const PLAIN: Options = { pacing: false, breaker: false, retryNested: true };

function strategies(scenario: Scenario, flags: Options): [name: string, options: Options][] {
  // These two cannot follow a list of waits, so they start from its first.
  const backoff = scenario.options?.backoff;
  const base = Array.isArray(backoff) ? { baseDelay: backoff[0] } : {};
  return Object.entries<Options>({
    'no retry': { ...PLAIN, maxAttempts: 1 },
    'fixed delay': { ...PLAIN, ...base, factor: 1, jitter: 'none' },
    exponential: { ...PLAIN, jitter: 'none' },
    'equal jitter': { ...PLAIN, jitter: 'equal' },
    'full jitter': { ...PLAIN, jitter: 'full' },
    'decorrelated jitter': { ...PLAIN, ...base, jitter: 'decorrelated' },
    [DEFAULTS]: {},
    ...(Object.keys(flags).length ? { [FLAGS]: flags } : {}),
  });
}

/** Runs every strategy on the same arrivals. `onProgress` gets the share of all the work done. */
export async function compare(
  scenario: Scenario,
  flags: Options,
  seed: number,
  onProgress: (strategy: string, share: number) => void,
): Promise<Outcome[]> {
  toPolicy(flags, scenario.options);
  const results: Outcome[] = [];
  const all = strategies(scenario, flags);
  for (const [strategy, options] of all) {
    await rehearse(scenario, options, seed).catch(blame(strategy));
  }
  for (const [strategy, options] of all) {
    const result = await simulate(scenario, {
      strategy: options,
      seed,
      onProgress: (share) => onProgress(strategy, (results.length + share) / all.length),
    }).catch(blame(strategy));
    results.push({ strategy, options, ...result });
  }
  return results;
}

function blame(strategy: string): (error: unknown) => never {
  return (error) => {
    throw new ExitError(STATUS.usage, `with ${strategy}, ${problemOf(error)}`);
  };
}
