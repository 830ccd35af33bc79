import { RETRY_RULES, resolvePolicy } from '../retry/policy.ts';
import { BOOLEAN, COUNT, check, FUNCTION, type Rule, type Rules } from '../retry/rules.ts';
import { Job } from './job.ts';
import type { ItemFunction, JobPolicy, MapSettledOptions, Settled } from './map-options.ts';
import { Queue } from './queue.ts';
import type { Traffic, TrafficPolicy } from './traffic.ts';

type Items<I> = Iterable<I> | AsyncIterable<I>;

/** No item starts while this many outcomes wait for the loop that reads them. */
const MOST_UNREAD = 100;

/** Nor this far ahead of the earliest outcome yet to be read, which bounds those kept in order. */
const MOST_AHEAD = 20_000;

const ITEMS: Rule = [
  (items) =>
    typeof items === 'object' &&
    !!items &&
    (Symbol.iterator in items || Symbol.asyncIterator in items),
  'an iterable or an async iterable',
];

const MAP_RULES: Rules = /* @__PURE__ */ (() => ({
  ...RETRY_RULES,
  concurrency: COUNT,
  onProgress: FUNCTION,
}))();

const MAP_SETTLED_RULES: Rules = /* @__PURE__ */ (() => ({ ...MAP_RULES, ordered: BOOLEAN }))();

function checkJob<I>(
  base: TrafficPolicy,
  items: Items<I>,
  fn: unknown,
  options: MapSettledOptions<I, never, unknown> | undefined,
  rules: Rules,
): JobPolicy<I> {
  check('the items', items, ITEMS);
  check('the function to map', fn, FUNCTION);
  const costOf = typeof options?.cost === 'function' ? options.cost : undefined;
  const policy = resolvePolicy(
    base,
    costOf ? ({ ...options, cost: undefined } as object) : options,
    rules,
  );
  const concurrency =
    policy.concurrency && Math.min(policy.concurrency, base.concurrency ?? Infinity);
  return { ...policy, concurrency, costOf };
}

/** `Retrier.map` */
export async function map<I, T>(
  base: TrafficPolicy,
  traffic: Traffic,
  items: Items<I>,
  fn: ItemFunction<I, T>,
  options: MapSettledOptions<I, never, unknown> | undefined,
): Promise<T[]> {
  const results: T[] = [];
  const job: Job<I, T> = new Job(fn, checkJob(base, items, fn, options, MAP_RULES), traffic, {
    hasRoom: () => true,
    accept(outcome) {
      if (outcome.status === 'fulfilled') results[outcome.index] = outcome.value;
      else job.fail(outcome.reason, false);
    },
  });
  await job.run(items);
  if (job.failure) throw job.failure.error;
  return results;
}

/** `Retrier.mapSettled` */
export function mapSettled<I, T>(
  base: TrafficPolicy,
  traffic: Traffic,
  items: Items<I>,
  fn: ItemFunction<I, T>,
  options: MapSettledOptions<I, never, unknown> | undefined,
): AsyncGenerator<Settled<I, T>, void, undefined> {
  // Checked here, because a generator would put the complaint off until its first use.
  return outcomes(checkJob(base, items, fn, options, MAP_SETTLED_RULES), traffic, items, fn);
}

async function* outcomes<I, T>(
  policy: JobPolicy<I>,
  traffic: Traffic,
  items: Items<I>,
  fn: ItemFunction<I, T>,
): AsyncGenerator<Settled<I, T>, void, undefined> {
  const { ordered = true } = policy;
  const ready = new Queue<Settled<I, T>>();
  /** Outcomes that have overtaken the item numbered `next`. */
  const early = new Map<number, Settled<I, T>>();
  let next = 0;
  let isOver = false;
  let resume: (() => void) | undefined;
  // Resolving a promise a second time calls into Node, which costs as much as an item.
  const wake = (): void => {
    resume?.();
    resume = undefined;
  };

  const job = new Job<I, T>(fn, policy, traffic, {
    hasRoom: (index) => ready.size < MOST_UNREAD && (!ordered || index - next < MOST_AHEAD),
    accept(outcome) {
      if (ordered && outcome.index !== next) return void early.set(outcome.index, outcome);
      for (let due: typeof outcome | undefined = outcome; due; due = early.get(++next)) {
        early.delete(next);
        ready.push(due);
      }
      wake();
    },
  });
  const running = job.run(items).then(() => {
    isOver = true;
    wake();
  });
  try {
    while (ready.size || !isOver) {
      const outcome = ready.shift();
      if (ready.size === MOST_UNREAD - 1) job.wake();
      if (outcome) yield outcome;
      else
        await new Promise<void>((resolve) => {
          resume = resolve;
        });
    }
    if (job.failure) throw job.failure.error;
  } finally {
    if (!isOver) job.stop(true);
    await running;
  }
}
