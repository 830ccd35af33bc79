import type { Clock } from '../retry/clock.ts';
import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import {
  assignOptions,
  FUNCTION,
  OBJECT,
  type Rules,
  refuse,
  SEED,
  without,
} from '../retry/rules.ts';
import { seededRandom } from '../testing/random.ts';
import { createVirtualClock, type VirtualClock } from '../testing/virtual-clock.ts';
import { TRAFFIC_RULES } from '../traffic/options.ts';
import { createRetrier, type RetrierOptions } from '../traffic/retrier.ts';
import { ModelledDependency } from './dependency.ts';
import { withVirtualGlobals } from './globals.ts';
import { parseScenario } from './parse.ts';
import { Recorder, type SimulationResult } from './recorder.ts';
import { arrivalSpan, expectedCalls, type Scenario } from './scenario.ts';

/** Any way of retrying: it calls `operation` as often as it sees fit, and settles as it did. */
export type Strategy = (operation: () => Promise<unknown>) => PromiseLike<unknown>;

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

/** A run is cut off this long after its last arrival, as some strategies never give up. */
const LONGEST_TAIL = 1_200_000;
export const MOST_REQUESTS = 5_000_000;
const REQUESTS_PER_REPORT = 10_000;

const RULES: Rules = {
  strategy: [(value) => FUNCTION[0](value) || OBJECT[0](value), 'options or a function'],
  createStrategy: FUNCTION,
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
    seed = 1,
    onProgress,
  } = assignOptions<SimulateOptions>({}, options, RULES);
  if (strategy && createStrategy) refuse('give strategy or createStrategy, not both');

  // Each source of chance has its own sequence, so that every strategy meets the same arrivals.
  const seeds = seededRandom(seed);
  const nextRandom = (): (() => number) => seededRandom(seeds() * 2 ** 32);
  const random = nextRandom();
  const clock = createVirtualClock();
  const run = (create: () => Strategy) => drive(scenario, create, clock, nextRandom, onProgress);

  if (createStrategy) return withVirtualGlobals(clock, random, () => run(createStrategy));
  if (typeof strategy === 'function')
    return withVirtualGlobals(clock, random, () => run(() => strategy));

  const rules = without(TRAFFIC_RULES, 'clock', 'random');
  const shared = resolvePolicy({ ...DEFAULT_POLICY, clock, random }, scenario.options, rules);
  const policy = resolvePolicy(shared, strategy, rules);
  return run(() => createRetrier(policy).run);
}

function drive(
  scenario: Scenario,
  createStrategy: () => Strategy,
  clock: VirtualClock,
  nextRandom: () => () => number,
  onProgress: SimulateOptions['onProgress'],
): Promise<SimulationResult> {
  const { processes = 1, layers = 1, lostAfter = 60_000, dependency: model } = scenario;
  const horizon = arrivalSpan(scenario) + LONGEST_TAIL;
  const recorder = new Recorder(clock, arrivalSpan(scenario), horizon);
  const dependency = new ModelledDependency(model, clock, nextRandom(), recorder);
  const callers = Array.from({ length: processes }, () => stack(createStrategy, layers));
  const random = nextRandom();

  const finished = new Promise<SimulationResult>((resolve, reject) => {
    let arriving = true;
    const finish = (): void => resolve(recorder.result());
    const finishIfDone = (): void => {
      if (!arriving && recorder.settled === recorder.calls) finish();
    };

    const countRequest = (isRetry: boolean): void => {
      recorder.requested(isRetry);
      if (recorder.requests % REQUESTS_PER_REPORT) return;
      try {
        if (recorder.requests > MOST_REQUESTS)
          refuse(`the run passed the limit of ${MOST_REQUESTS} requests`);
        onProgress?.(Math.min(recorder.settled / expectedCalls(scenario), 1));
      } catch (error) {
        reject(error);
      }
    };

    const call = async (): Promise<void> => {
      const caller = callers[recorder.calls % processes] as Strategy;
      const poisoned = random() < (model.poisonShare ?? 0);
      const arrivedAt = clock.now();
      let requests = 0;
      let served = false;
      recorder.arrived(poisoned);
      const operation = (): Promise<void> => {
        countRequest(requests++ > 0);
        return dependency.request(poisoned).then(() => {
          served = true;
        });
      };
      try {
        await caller(operation);
        const latency = clock.now() - arrivedAt;
        // A fallback's answer is no success.
        if (served) recorder.succeeded(latency <= lostAfter ? latency : undefined);
      } catch {
        // A call that fails is lost, and the recorder counts those by their absence.
      }
      recorder.ended();
      finishIfDone();
    };

    clock.schedule(finish, horizon);
    scheduleArrivals(scenario, clock, random, call, () => {
      arriving = false;
      finishIfDone();
    });
  });
  return clock.run(finished);
}

function stack(createStrategy: () => Strategy, layers: number): Strategy {
  const outer = createStrategy();
  if (layers === 1) return outer;
  const inner = stack(createStrategy, layers - 1);
  return (operation) => outer(async () => inner(operation));
}

function scheduleArrivals(
  { arrivals }: Scenario,
  clock: Clock,
  random: () => number,
  arrive: () => void,
  done: () => void,
): void {
  if ('count' in arrivals) {
    for (let call = 0; call < arrivals.count; call++) arrive();
    done();
    return;
  }
  const scheduleNext = (): void => {
    const gap = (-1000 * Math.log(1 - random())) / arrivals.rate;
    if (clock.now() + gap < arrivals.duration) clock.schedule(arriveAndGoOn, gap);
    else done();
  };
  const arriveAndGoOn = (): void => {
    arrive();
    scheduleNext();
  };
  scheduleNext();
}
