import { diagnoseAs } from '../classify/classify.ts';
import { linkSignals } from '../retry/abort.ts';
import type { Adapter } from '../retry/adapter.ts';
import type { Clock } from '../retry/clock.ts';
import { execute } from '../retry/loop.ts';
import { DEFAULT_POLICY, type Policy } from '../retry/policy.ts';
import { messageOf } from './format.ts';
import type { QueuePolicy } from './options.ts';

/** A broker that takes longer than this over one step is reported, and cannot hold up `stop`. */
export const STEP_TIMEOUT = 30_000;

/** Says what could not be done, why, and what would cure it. */
export function couldNot(what: string, cause: unknown, cure?: string): Error {
  const advice = cure ? `. ${cure}` : '';
  return new Error(`dasi: could not ${what}: ${messageOf(cause)}${advice}`, { cause });
}

/** A controller that also aborts with `parent`. Abort it when done, so that `parent` forgets it. */
export function follow(parent: AbortSignal | undefined): AbortController {
  const controller = new AbortController();
  const unlink = linkSignals([parent], (reason) => controller.abort(reason));
  linkSignals([controller.signal], unlink);
  return controller;
}

/** `step` as a task that belongs to no caller, and is retried after the errors that `isRetried` picks. */
export function upkeep<T>(
  step: () => Promise<T> | T,
  isRetried: (error: unknown) => boolean,
): Adapter<T> {
  return {
    attempt: () => step(),
    diagnose: (error) => diagnoseAs(error, isRetried(error)),
    isBackground: true,
  };
}

/** A consumer's dealings with its broker: they are retried until they work, and never throw at it. */
export class Background {
  readonly clock: Clock;
  private readonly policy: Policy;
  private readonly onError: (error: Error) => unknown;

  constructor(options: Pick<QueuePolicy<never>, 'clock' | 'random' | 'onError'>) {
    this.clock = options.clock;
    this.onError = options.onError ?? ((error) => process.emitWarning(error));
    this.policy = {
      ...DEFAULT_POLICY,
      clock: options.clock,
      random: options.random,
      maxAttempts: Infinity,
      maxRetryAfter: Infinity,
      jitter: 'equal',
      attemptTimeout: STEP_TIMEOUT,
    };
  }

  async report(error: Error): Promise<void> {
    try {
      await this.onError(error);
    } catch (thrown) {
      process.emitWarning(couldNot('call onError', thrown));
    }
  }

  /** Repeats `step`, reporting each failure, until it works or `signal` aborts; but tries once. */
  persist<T>(what: string, step: () => Promise<T>, signal: AbortSignal): Promise<T> {
    let pending: Promise<T> | undefined;
    // A step that timed out may yet succeed, so the next attempt waits for it and sends no twin.
    const work = (): Promise<T> => {
      pending ??= step().catch((error) => {
        pending = undefined;
        throw error;
      });
      return pending;
    };
    return this.repeat(what, work, signal);
  }

  /** Reports `failure`, backs off, and goes on like `persist`. `step` must have its own timeout. */
  recover<T>(
    what: string,
    failure: unknown,
    step: () => Promise<T> | T,
    signal: AbortSignal,
  ): Promise<T> {
    let first = true;
    const work = (): Promise<T> | T => {
      if (!first) return step();
      first = false;
      throw failure;
    };
    return this.repeat(what, work, signal, { attemptTimeout: undefined });
  }

  /** Waits for a step of shutting down, whose failure changes nothing, but not for ever. */
  async finish(step: () => Promise<unknown>): Promise<void> {
    await execute(
      upkeep(step, () => false),
      { ...this.policy, maxAttempts: 1 },
    ).catch(() => {});
  }

  private async repeat<T>(
    what: string,
    work: () => Promise<T> | T,
    signal: AbortSignal,
    overrides?: Partial<Policy>,
  ): Promise<T> {
    try {
      return await execute(
        upkeep(work, () => true),
        {
          ...this.policy,
          ...overrides,
          ...(signal.aborted ? { maxAttempts: 1 } : { signal }),
          onRetry: ({ error }) => void this.report(couldNot(what, error)),
        },
      );
    } catch (error) {
      throw couldNot(what, error);
    }
  }
}
