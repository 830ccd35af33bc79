import { refuse } from '../../retry/rules.ts';
import { expectedCalls } from '../../simulate/arrivals.ts';
import { MOST_REQUESTS, type Scenario } from '../../simulate/scenario.ts';
import { simulate } from '../../simulate/simulate.ts';

/** A rehearsal makes one in this many of the scenario's calls. */
const THINNING = 100;

function thin<T extends { rate: number }>(stream: T): T {
  return { ...stream, rate: stream.rate / THINNING };
}

/**
 * Refuses a run that is bound to pass the simulator's limit, without the minutes that it takes to
 * get there. Fewer callers fail no more often, so a thinner crowd can only understate the load.
 */
export async function rehearse(
  scenario: Scenario,
  strategy: NonNullable<Scenario['options']>,
  seed: number,
): Promise<void> {
  const { pacing, breaker, concurrency } = { ...scenario.options, ...strategy };
  // These hold a crowd back more than a few, so the few would overstate it.
  if (pacing !== false || breaker || concurrency || expectedCalls(scenario) < THINNING) return;

  const { arrivals } = scenario;
  const fewer =
    'count' in arrivals
      ? { count: Math.floor(arrivals.count / THINNING) }
      : { ...thin(arrivals), surges: arrivals.surges?.map(thin) };
  let retries = 0;
  const onProgress = (): void => {
    if (retries * THINNING <= MOST_REQUESTS) return;
    refuse(
      `the run would pass the limit of ${MOST_REQUESTS} requests; use fewer calls, layers or attempts`,
    );
  };
  await simulate(
    { ...scenario, arrivals: fewer },
    { strategy: { ...strategy, observer: { onRetry: () => void retries++ } }, seed, onProgress },
  );
}
