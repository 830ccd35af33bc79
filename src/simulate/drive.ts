import { refuse } from '../retry/rules.ts';
import type { VirtualClock } from '../testing/virtual-clock.ts';
import type { Retrier } from '../traffic/retrier.ts';
import { arrivalSpan, expectedCalls, scheduleArrivals } from './arrivals.ts';
import { ModelledDependency } from './dependency.ts';
import { idealTime } from './ideal.ts';
import { Recorder, type SimulationResult } from './recorder.ts';
import { deadlineOf, LONGEST_RUN, MOST_REQUESTS, type Scenario } from './scenario.ts';

/** Any way of retrying: it calls `operation` as often as it sees fit, and settles as it did. */
export type Strategy = (operation: () => Promise<unknown>) => PromiseLike<unknown>;

/** What one process calls through. With `mapSettled`, it is handed its part of a job whole. */
export interface Client {
  run: Strategy;
  mapSettled?: Retrier['mapSettled'];
}

/** A call that has arrived. It is recorded alike however a client comes to make it. */
interface Call {
  /** The index of the process that makes it. */
  process: number;
  /** Sends one request. */
  send(): Promise<void>;
  /** To be called once, when the client has resolved or rejected it. */
  settle(resolved: boolean): void;
}

/** Some strategies never give up, so a run in which no call settles for this long is cut off. */
const LONGEST_STANDSTILL = 1_200_000;
const REQUESTS_PER_REPORT = 10_000;

/** Plays a scenario's calls through the clients that `createClient` makes. */
export function drive(
  scenario: Scenario,
  createClient: () => Client,
  clock: VirtualClock,
  nextRandom: () => () => number,
  onProgress: ((share: number) => void) | undefined,
): Promise<SimulationResult> {
  const { arrivals, processes = 1, layers = 1, dependency: model } = scenario;
  const lostAfter = deadlineOf(scenario);
  const ideal = idealTime(scenario);
  const recorder = new Recorder(clock, arrivalSpan(scenario));
  const dependency = new ModelledDependency(model, clock, nextRandom(), recorder);
  const clients = Array.from({ length: processes }, () => stack(createClient, layers));
  const random = nextRandom();

  const finished = new Promise<SimulationResult>((resolve, reject) => {
    let arriving = true;
    let quietFrom = Math.max(arrivalSpan(scenario), ideal ?? 0);
    const finish = (): void => resolve(recorder.result(ideal));
    const finishIfDone = (): void => {
      if (!arriving && recorder.settled === recorder.calls) finish();
    };
    const endArrivals = (): void => {
      arriving = false;
      finishIfDone();
    };
    const cutOffIfStuck = (): void => {
      const left = Math.min(quietFrom + patience(scenario), LONGEST_RUN) - clock.now();
      if (left >= 1) clock.schedule(cutOffIfStuck, left);
      else finish();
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

    const arrive = (): Call => {
      const process = recorder.calls % processes;
      const poisoned = random() < (model.poisonShare ?? 0);
      const arrivedAt = clock.now();
      let requests = 0;
      let served = false;
      recorder.arrived(poisoned);
      return {
        process,
        send() {
          if (requests === 0) recorder.started(clock.now() - arrivedAt);
          countRequest(requests++ > 0);
          return dependency.request(poisoned).then(() => {
            served = true;
          });
        },
        settle(resolved) {
          const latency = clock.now() - arrivedAt;
          // A fallback's answer is no success.
          if (resolved && served) recorder.succeeded(latency <= lostAfter ? latency : undefined);
          recorder.ended();
          quietFrom = Math.max(quietFrom, clock.now());
          finishIfDone();
        },
      };
    };

    cutOffIfStuck();
    if ('count' in arrivals) {
      runJob(Array.from({ length: arrivals.count }, arrive), clients);
      endArrivals();
    } else {
      scheduleArrivals(arrivals, clock, random, () => runCall(arrive(), clients), endArrivals);
    }
  });
  return clock.run(finished);
}

/** Hands a job to its clients: through `mapSettled`, or every call at once, as `Promise.all` would. */
function runJob(calls: Call[], clients: Client[]): void {
  for (const call of calls) if (!clients[call.process]?.mapSettled) runCall(call, clients);
  clients.forEach(({ mapSettled }, index) => {
    if (mapSettled)
      mapCalls(
        calls.filter(({ process }) => process === index),
        mapSettled,
      );
  });
}

async function mapCalls(calls: Call[], mapSettled: Retrier['mapSettled']): Promise<void> {
  const left = new Set(calls);
  try {
    for await (const { item, status } of mapSettled(calls, ({ send }) => send(), {
      ordered: false,
    })) {
      left.delete(item);
      item.settle(status === 'fulfilled');
    }
  } catch {
    // The job has ended early, and what it never started is lost.
    for (const call of left) call.settle(false);
  }
}

async function runCall({ process, send, settle }: Call, clients: Client[]): Promise<void> {
  let resolved = true;
  try {
    await (clients[process] as Client).run(send);
  } catch {
    resolved = false;
  }
  settle(resolved);
}

/** How long a run may stand still: a client may rightly wait out a whole window, or a hint. */
function patience({ lostAfter = 0, dependency }: Scenario): number {
  const { changes = [], errors = {} } = dependency;
  const longestWait = Math.max(
    ...[dependency, ...changes].map(({ quota }) => quota?.per ?? 0),
    ...Object.values(errors).map((reply) => Number(reply?.retryAfter ?? 0)),
  );
  return Math.max(LONGEST_STANDSTILL + longestWait, lostAfter);
}

function stack(createClient: () => Client, layers: number): Client {
  const outer = createClient();
  if (layers === 1) return outer;
  const { run, mapSettled } = outer;
  const inner = stack(createClient, layers - 1);
  return {
    run: (operation) => run(async () => inner.run(operation)),
    ...(mapSettled && {
      mapSettled: (items, fn, options) =>
        mapSettled(items, (...args) => inner.run(async () => fn(...args)) as never, options),
    }),
  };
}
