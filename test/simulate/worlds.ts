// Families of scenarios, drawn from seeds, so that a policy is judged on more than it was tuned on.
import {
  type Change,
  type Dependency,
  type Latency,
  type Scenario,
  type SimulateOptions,
  type SimulationResult,
  type Stream,
  simulate,
} from 'dasi/simulate';
import { seededRandom } from 'dasi/testing';
import { idealTime } from '../../src/simulate/ideal.ts';

/** Random choices for the shape of a world. */
class Draw {
  private readonly random: () => number;

  constructor(random: () => number) {
    this.random = random;
  }

  /** Evenly spread. */
  share(least: number, most: number): number {
    return least + this.random() * (most - least);
  }

  /** As likely to be in one order of magnitude as in another. */
  scale(least: number, most: number): number {
    return Math.exp(this.share(Math.log(least), Math.log(most)));
  }

  count(least: number, most: number): number {
    return Math.round(this.scale(least, most));
  }

  chance(probability: number): boolean {
    return this.random() < probability;
  }

  oneOf<T>(choices: T[]): T {
    return choices[Math.floor(this.random() * choices.length)] as T;
  }
}

/** Draws one world of a kind. */
export type Family = (draw: Draw) => Scenario;

/** How long every stream runs before its trouble starts, in milliseconds. */
const CALM = 5000;
/** These keep a world to a fraction of a second of CPU. */
const MOST_CALLS = 5000;
const FEWEST_ITEMS = 400;

/** Reply times around `typical`: all alike, varied, or with a long tail. */
function replyTimes(draw: Draw, typical: number, spreads = [1, 3, 25]): Latency {
  const reach = Math.sqrt(draw.oneOf(spreads));
  return { min: typical / reach, max: typical * reach };
}

/** Steady traffic from one process or a fleet. */
function stream(draw: Draw, seconds: number): { arrivals: Stream; processes: number } {
  const processes = draw.chance(0.6) ? 1 : draw.count(2, 16);
  const rate = draw.scale(Math.max(3, processes), MOST_CALLS / seconds);
  return { arrivals: { rate, duration: seconds * 1000 }, processes };
}

/** Traffic that passes `capacity` for a while, by some seconds of the dependency's work. */
function surging(draw: Draw): { arrivals: Stream; processes: number; capacity: number } {
  const { arrivals, processes } = stream(draw, 100);
  const capacity = arrivals.rate * draw.share(1.7, 2.5);
  const [overshoot, backlog] = [draw.scale(0.5, 4), draw.scale(3000, 15_000)];
  const to = CALM + backlog / overshoot;
  const surges = [{ from: CALM, to, rate: capacity * (1 + overshoot) }];
  return { arrivals: { rate: arrivals.rate, duration: to + 30_000, surges }, processes, capacity };
}

/** A job of about `seconds` for a dependency that serves `rate` a second. */
function job(draw: Draw, rate: number, seconds = draw.scale(40, 300)) {
  const count = Math.min(Math.max(Math.round(rate * seconds), FEWEST_ITEMS), MOST_CALLS);
  return { arrivals: { count }, processes: draw.chance(0.7) ? 1 : draw.count(2, 6) };
}

/** Workers that serve `rate` a second, and callers that time out. */
function workerPool(draw: Draw, rate: number) {
  const workers = Math.min(Math.max(Math.round(rate * draw.scale(0.01, 0.3)), 2), 64);
  const work = (1000 * workers) / rate;
  return {
    latency: 1,
    queue: { rate, workers, spread: draw.oneOf([1, 3]) },
    timeout: Math.max(200, work * draw.scale(5, 40)),
  };
}

/** A limit of `rate` a second over `span` milliseconds, as a bucket or windows, with or without hints. */
function rateLimited(draw: Draw, rate: number, span: number, latency: number): Dependency {
  const limit = Math.max(1, Math.round((rate * span) / 1000));
  return {
    ...(draw.chance(0.5)
      ? { quota: { limit, per: Math.round((1000 * limit) / rate) } }
      : { rateLimit: { rate, burst: limit, refusalsCount: draw.chance(0.3) } }),
    latency: replyTimes(draw, latency, [3]),
    errors: {
      limit: { status: 429, retryAfter: draw.chance(0.5), latency: Math.min(latency, 25) },
    },
  };
}

/** Calls that keep arriving. */
export const streams = {
  /** Nothing fails, however slow replies are or become. */
  healthy(draw) {
    const typical = draw.scale(5, 8000);
    const slower = Math.min(typical * draw.scale(2, 30), 25_000);
    const changes = draw.chance(0.5)
      ? [{ from: 15_000, latency: replyTimes(draw, slower, [1, 3]) }]
      : [];
    return { ...stream(draw, 40), dependency: { latency: replyTimes(draw, typical), changes } };
  },
  flaky: (draw) => ({
    ...stream(draw, 40),
    dependency: {
      failureShare: draw.share(0.02, 0.5),
      latency: replyTimes(draw, draw.scale(5, 1200)),
    },
  }),
  /** Down once, refusing or silent, and then back with limited room. */
  outage(draw) {
    const traffic = stream(draw, 45);
    const [typical, room] = [draw.scale(5, 500), traffic.arrivals.rate * draw.scale(1.6, 6)];
    const timeout = Math.max(200, typical * draw.scale(5, 30));
    return {
      ...traffic,
      dependency: {
        latency: replyTimes(draw, typical, [1, 3]),
        outages: [{ from: CALM, to: CALM + draw.scale(1000, 25_000) }],
        rateLimit: { rate: room, burst: room },
        timeout,
        errors: { outage: { latency: draw.oneOf([2, 2 * timeout]) } },
      },
    };
  },
  flapping(draw) {
    const every = draw.scale(300, 10_000);
    const outages = [{ from: CALM, to: CALM + every * draw.share(0.2, 0.8), every }];
    const latency = replyTimes(draw, draw.scale(5, 100), [3]);
    return { ...stream(draw, 40), dependency: { outages, latency } };
  },
  /** Every call is hopeless, so none counts as lost and only the load tells. */
  dead(draw) {
    const silence = draw.chance(0.5) && draw.scale(200, 3000);
    const reply = silence ? { latency: 2 * silence, timeout: silence } : { latency: 2 };
    return { ...stream(draw, 90), dependency: { poisonShare: 1, ...reply } };
  },
  /** A pause fills the queue with requests whose callers have left. */
  stall(draw) {
    const traffic = stream(draw, 60);
    const pool = workerPool(draw, traffic.arrivals.rate * draw.scale(1.4, 3));
    const stalls = [{ from: CALM, to: CALM + draw.scale(1000, 8000) }];
    return { ...traffic, dependency: { ...pool, queue: { ...pool.queue, stalls } } };
  },
  surge(draw) {
    const { capacity, ...traffic } = surging(draw);
    return { ...traffic, dependency: workerPool(draw, capacity) };
  },
  throttled(draw) {
    const { capacity, ...traffic } = surging(draw);
    const dependency = rateLimited(draw, capacity, draw.scale(500, 5000), draw.scale(10, 1000));
    return { ...traffic, dependency };
  },
  /** In this family and the next two, sending less helps nobody. */
  'stray 429s': (draw) => ({
    ...stream(draw, 60),
    dependency: withStray429s(draw, { latency: replyTimes(draw, draw.scale(10, 500), [3]) }),
  }),
  tenant: (draw) => ({
    ...stream(draw, 60),
    dependency: withSpentTenant(draw, { latency: replyTimes(draw, draw.scale(10, 500), [3]) }),
  }),
  shard: (draw) => ({
    ...stream(draw, 60),
    dependency: {
      poisonShare: draw.share(0.05, 0.8),
      failureShare: draw.share(0, 0.3),
      latency: replyTimes(draw, draw.scale(5, 300), [3]),
    },
  }),
} satisfies Record<string, Family>;

/** Calls that all arrive at once. */
export const jobs = {
  'job, rate limit'(draw) {
    const rate = draw.scale(2, 200);
    const dependency = rateLimited(draw, rate, draw.scale(500, 10_000), draw.scale(10, 3000));
    return { ...job(draw, rate), dependency };
  },
  'job, limit per minute'(draw) {
    const rate = draw.count(60, 1200) / 60;
    const dependency = rateLimited(draw, rate, 60_000, draw.scale(200, 15_000));
    return { ...job(draw, rate, draw.scale(240, 900)), dependency };
  },
  'job, worker pool'(draw) {
    const rate = draw.scale(4, 200);
    return { ...job(draw, rate), dependency: workerPool(draw, rate) };
  },
  'job, connection limit'(draw) {
    const [connections, typical] = [draw.count(2, 120), draw.scale(100, 3000)];
    return {
      ...job(draw, (1000 * connections) / typical, (typical / 1000) * draw.scale(40, 200)),
      dependency: {
        connections,
        latency: replyTimes(draw, typical, [3]),
        errors: { limit: { status: draw.oneOf([429, 503]), latency: 10 } },
      },
    };
  },
  /** No limit, so caution only costs time. */
  'job, no limit': (draw) => ({
    arrivals: { count: draw.count(3000, MOST_CALLS) },
    dependency: {
      latency: replyTimes(draw, draw.scale(20, 2000), [3, 25]),
      failureShare: draw.chance(0.5) ? draw.share(0.02, 0.3) : 0,
      errors: draw.chance(0.5) ? { failure: { latency: 10 } } : {},
    },
  }),
} satisfies Record<string, Family>;

function withStray429s(draw: Draw, dependency: Dependency): Dependency {
  const errors = { ...dependency.errors, failure: { status: 429, latency: 10 } };
  return { ...dependency, failureShare: draw.share(0.005, 0.1), errors };
}

function withSpentTenant(draw: Draw, dependency: Dependency): Dependency {
  const poison = { status: 429, retryAfter: 1000 * draw.count(1, 3600), latency: 10 };
  const errors = { ...dependency.errors, poison };
  return { ...dependency, poisonShare: draw.share(0.02, 0.4), errors };
}

function withFlakiness(draw: Draw, dependency: Dependency): Dependency {
  return { ...dependency, failureShare: draw.share(0.02, 0.2) };
}

function withOutage(draw: Draw, dependency: Dependency): Dependency {
  const from = draw.share(CALM, 20_000);
  return { ...dependency, outages: [{ from, to: from + draw.scale(1000, 12_000) }] };
}

function withFlapping(draw: Draw, dependency: Dependency): Dependency {
  const every = draw.scale(2000, 10_000);
  const outages = [{ from: CALM, to: CALM + every * draw.share(0.1, 0.3), every }];
  return { ...dependency, outages };
}

/** The dependency with its limit multiplied by `factor` from `from` on, for good or for a while. */
function withMovedLimit(
  draw: Draw,
  dependency: Dependency,
  factor: number,
  span: number,
): Dependency {
  const { rateLimit, quota, connections, queue } = dependency;
  const whole = (value: number): number => Math.max(1, Math.round(value * factor));
  const change: Change = { from: span * draw.share(0.2, 0.5) };
  if (draw.chance(0.5)) change.to = change.from + span * draw.share(0.2, 0.5);
  if (rateLimit)
    change.rateLimit = {
      ...rateLimit,
      rate: rateLimit.rate * factor,
      burst: whole(rateLimit.burst),
    };
  if (quota) change.quota = { ...quota, limit: whole(quota.limit) };
  if (connections) change.connections = whole(connections);
  if (queue) change.queue = { rate: queue.rate * factor };
  return { ...dependency, changes: [change] };
}

/** One of the `bases`, with one of the `troubles` on top. */
function mixture(bases: Family[], troubles: (typeof withOutage)[]): Family {
  return (draw) => {
    const base = draw.oneOf(bases)(draw);
    return { ...base, dependency: draw.oneOf(troubles)(draw, base.dependency) };
  };
}

const LIMITED_JOBS: Family[] = [
  jobs['job, rate limit'],
  jobs['job, worker pool'],
  jobs['job, connection limit'],
];

/** A job whose limit moves by a factor between these two, part of the way through. */
function movingJob(least: number, most: number): Family {
  return (draw) => {
    const base = draw.oneOf(LIMITED_JOBS)(draw);
    const span = idealTime(base) as number;
    const dependency = withMovedLimit(draw, base.dependency, draw.scale(least, most), span);
    return { ...base, dependency };
  };
}

/** Two troubles at once, and limits that move in mid-run. */
export const mixtures = {
  'overload and noise': mixture(
    [streams.stall, streams.surge, streams.throttled],
    [withFlakiness, withStray429s],
  ),
  'tenant and trouble': mixture(
    [streams.flaky, streams.outage, streams.flapping],
    [withSpentTenant],
  ),
  /** The limit falls below the traffic, until the excess is some seconds of the usual work. */
  'limit dips'(draw) {
    const traffic = stream(draw, 70);
    const { rate } = traffic.arrivals;
    const [room, left] = [draw.scale(1.6, 3), draw.share(0.4, 0.8)];
    const dependency = draw.chance(0.5)
      ? workerPool(draw, rate * room)
      : rateLimited(draw, rate * room, draw.scale(500, 5000), draw.scale(10, 1000));
    const [change] = withMovedLimit(draw, dependency, left / room, 0).changes as [Change];
    const changes = [{ ...change, from: CALM, to: CALM + draw.scale(2000, 6000) / (1 - left) }];
    return { ...traffic, dependency: { ...dependency, changes } };
  },
  'job, limit and noise': mixture(LIMITED_JOBS, [withFlakiness, withStray429s]),
  'job, limit and outage': mixture(LIMITED_JOBS, [withOutage]),
  'job, limit and flapping': mixture(LIMITED_JOBS, [withFlapping]),
  'job, limit falls': movingJob(0.3, 0.7),
  'job, limit rises': movingJob(1.5, 5),
} satisfies Record<string, Family>;

export const families = { ...streams, ...jobs, ...mixtures };
export type FamilyName = keyof typeof families;

/**
 * The time that a job is held to. With no limit to know, the ideal is one round trip, which nobody
 * expects; the measure there is a client that keeps 100 calls in flight.
 */
function yardstick(scenario: Scenario): number | undefined {
  const { rateLimit, quota, queue, connections } = scenario.dependency;
  if (rateLimit || quota || queue || connections) return idealTime(scenario);
  return idealTime({ ...scenario, dependency: { ...scenario.dependency, connections: 100 } });
}

/** A family's world for a seed, as a scenario that `dasi simulate` can also run from a file. */
export function world(family: FamilyName, seed: number): Scenario {
  // The name goes into the seed, or every family would draw the same fleet for the same seed.
  const salt = [...family].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 1e6, 0);
  const scenario: Scenario = families[family](new Draw(seededRandom(seed * 1e6 + salt)));
  const lostAfter = 60_000 + 5 * (yardstick(scenario) ?? 0);
  return { description: `${family}, world ${seed}`, ...scenario, lostAfter };
}

export interface Score {
  /** The share of calls, from 0 to 1, with no success in a minute, plus five ideals for a job. */
  lost: number;
  /** Requests per call. */
  load: number;
  /**
   * For a job, the time of its last success over the ideal. For `healthy`, the mean seconds that the
   * client held a call. Otherwise, the mean seconds to success. It says little where much is lost.
   */
  time: number;
}

export interface Played extends Score {
  seed: number;
  scenario: Scenario;
  result: SimulationResult;
}

/** How the calls are made. The default is dasi with no options. */
export type Client = Omit<SimulateOptions, 'seed'>;

export async function play(family: FamilyName, seed: number, client: Client = {}): Promise<Played> {
  const scenario = world(family, seed);
  const result = await simulate(scenario, { ...client, seed });
  const { lost, load, latency, held } = result;
  const ideal = yardstick(scenario);
  const seconds = (family === 'healthy' ? held : (latency?.mean ?? 0)) / 1000;
  return {
    seed,
    scenario,
    result,
    lost,
    load,
    time: ideal ? (latency?.max ?? 0) / ideal : seconds,
  };
}

export interface Survey extends Score {
  /** The world that lost the most. */
  worst: Played;
  worlds: Played[];
}

/** The means over a family's worlds. */
export async function survey(
  family: FamilyName,
  seeds: number[],
  client?: Client,
): Promise<Survey> {
  const worlds: Played[] = [];
  for (const seed of seeds) worlds.push(await play(family, seed, client));
  const mean = (key: keyof Score): number =>
    worlds.reduce((sum, each) => sum + each[key], 0) / worlds.length;
  const worst = worlds.reduce((most, each) => (each.lost > most.lost ? each : most));
  return { lost: mean('lost'), load: mean('load'), time: mean('time'), worst, worlds };
}

/** The seeds from `first` to `last`. */
export function seeds(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, at) => first + at);
}
