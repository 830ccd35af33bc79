import { delayBefore } from '../backoff/delay.ts';
import type { Jitter, Schedule } from '../backoff/schedule.ts';
import type {
  AttemptContext,
  GiveUpEvent,
  RetryEvent,
  RetryOptions,
  ShouldRetry,
} from '../retry/options.ts';
import { DEFAULT_POLICY, type Policy, resolvePolicy } from '../retry/policy.ts';
import {
  assignOptions,
  BOOLEAN,
  COUNT,
  check,
  FUNCTION,
  OBJECT,
  type Rule,
  type Rules,
  refuse,
  without,
} from '../retry/rules.ts';
import { TRAFFIC_RULES, type TrafficOptions } from '../traffic/options.ts';

/** Handles one message. Returning acknowledges it; throwing has it redelivered or dead-lettered. */
export type Handler<M> = (message: M, context: AttemptContext) => unknown;

/** Options of `consume`. `M` is the broker's message. */
export interface ConsumeOptions<M>
  extends Pick<
      RetryOptions,
      | 'factor'
      | 'backoff'
      | 'minDelay'
      | 'attemptTimeout'
      | 'observer'
      | 'name'
      | 'clock'
      | 'random'
      | 'cost'
    >,
    Pick<TrafficOptions, 'rateLimit' | 'share'> {
  /**
   * Most attempts for one message, the first included. May be `Infinity`.
   * @default 12, not counting those that are throttled while the consumer looks for the limit
   */
  maxAttempts?: number | undefined;
  /**
   * Target T of the first wait, in milliseconds. Before retry n, T = baseDelay × factor^(n−1).
   * @default 1000
   */
  baseDelay?: number | undefined;
  /**
   * Cap on a computed wait, in milliseconds, before it is rounded up to one that the broker keeps.
   * @default 900_000, or more if `baseDelay`, `backoff` or `minDelay` asks for more
   */
  maxDelay?: number | undefined;
  /**
   * How a wait is drawn from its target, as for `retry`.
   * @default 'full'
   */
  jitter?: Exclude<Jitter, 'decorrelated'> | undefined;
  /**
   * The most handlers that run at once, up to 65,535.
   * @default 10
   */
  concurrency?: number | undefined;
  /**
   * Slow to the dependency's limit when handlers are throttled, and to probes while every new
   * message fails.
   * @default true
   */
  pacing?: boolean | undefined;
  /**
   * Stops the consumer and aborts its running handlers, whose messages go back to the broker.
   * @default none
   */
  signal?: AbortSignal | undefined;
  /**
   * The handler is safe to repeat even after an `'unsafe'` error, so that too is redelivered.
   * @default false
   */
  idempotent?: boolean | undefined;
  /**
   * `false` or `'unsafe'` dead-letters the message now; `{ after }` sets the least wait.
   * @default every failure is redelivered
   */
  shouldRetry?: ShouldRetry | undefined;
  /**
   * Called, and awaited, once the broker holds a message for its next attempt.
   * @default none
   */
  onRetry?: ((event: RetryEvent & { message: M }) => unknown) | undefined;
  /**
   * Called, and awaited, once a message is in the dead-letter queue.
   * @default none
   */
  onGiveUp?: ((event: GiveUpEvent & { message: M }) => unknown) | undefined;
  /**
   * Told of trouble in the background, such as a lost connection, a failed publish or a callback
   * that threw. The consumer carries on.
   * @default `process.emitWarning`
   */
  onError?: ((error: Error) => unknown) | undefined;
}

/** Checked options, with the defaults filled in. */
export interface QueuePolicy<M>
  extends Omit<Policy, 'onRetry' | 'onGiveUp'>,
    Pick<ConsumeOptions<M>, 'onRetry' | 'onGiveUp' | 'onError' | 'rateLimit' | 'share'> {
  maxAttempts: number;
  /** The user has set `maxAttempts`, so even a run that only met a rate limit counts. */
  countsEveryRun: boolean;
  maxDelay: number;
  concurrency: number;
  pacing: boolean;
  /** The longest wait that the broker can keep, in milliseconds. */
  longestWait: number;
}

const DEFAULT_MAX_DELAY = 900_000;

/** AMQP counts prefetched messages in 16 bits. */
const MOST_HANDLERS = 65_535;

/** An endless schedule is judged by this many of its waits. */
const SAMPLED_WAITS = 1000;

export const NAME: Rule = [(value) => typeof value === 'string' && !!value, 'a non-empty string'];

export function queuePolicy<M>(
  options: ConsumeOptions<M> | undefined,
  longestWait: number,
): QueuePolicy<M> {
  const rules: Rules = {
    ...without(
      TRAFFIC_RULES,
      ...['totalTimeout', 'until', 'fallback', 'maxRetryAfter', 'retryNested', 'breaker'],
    ),
    concurrency: [
      (value) => COUNT[0](value) && (value as number) <= MOST_HANDLERS,
      `a whole number from 1 to ${MOST_HANDLERS}`,
    ],
    pacing: BOOLEAN,
    onError: FUNCTION,
  };
  const defaults = { maxAttempts: 12, baseDelay: 1000, concurrency: 10, pacing: true, longestWait };
  const policy = resolvePolicy({ ...DEFAULT_POLICY, ...defaults }, options, rules);
  if (policy.jitter === 'decorrelated') {
    refuse('jitter decorrelated needs the last wait, which a broker does not keep');
  }

  const retries = Math.min(policy.maxAttempts - 1, SAMPLED_WAITS);
  const asked = longestOf({ ...policy, maxDelay: Infinity }, policy.backoff ? retries : 1);
  const { minDelay = 0, maxDelay = Math.max(DEFAULT_MAX_DELAY, asked, 2 * minDelay) } = policy;
  if (longestOf({ ...policy, maxDelay }, retries) > longestWait) {
    refuse(`this broker cannot keep a wait above ${longestWait} ms; lower maxDelay`);
  }
  return { ...policy, maxDelay, countsEveryRun: options?.maxAttempts !== undefined };
}

function longestOf(schedule: Schedule, retries: number): number {
  const waits = Array.from({ length: retries }, (_, at) => delayBefore(schedule, at + 1, 1, 0));
  return Math.max(0, ...waits);
}

/** Refuses a source that lacks one of `required`, or has a field that neither set of rules knows. */
export function checkSource(source: object, required: Rules, optional?: Rules): void {
  check('the source', source, OBJECT);
  assignOptions({}, source, { ...required, ...optional });
  for (const [name, rule] of Object.entries(required)) check(name, Reflect.get(source, name), rule);
}
