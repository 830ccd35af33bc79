import { delayBefore } from '../backoff/delay.ts';
import type { Attempt } from '../retry/attempt.ts';
import { execute } from '../retry/loop.ts';
import type { AttemptContext, GiveUpReason, Verdict } from '../retry/options.ts';
import { DEFAULT_POLICY, type Policy } from '../retry/policy.ts';
import { type Background, couldNot } from './background.ts';
import type { Handler, QueuePolicy } from './options.ts';

/** What is to become of a message. */
export type Decision =
  | { action: 'acknowledge' }
  | { action: 'release' }
  | { action: 'redeliver'; error: unknown; delay: number }
  | { action: 'dead-letter'; error: unknown; reason: GiveUpReason };

const ACKNOWLEDGE: Decision = { action: 'acknowledge' };
const RELEASE: Decision = { action: 'release' };

/** The core's attempt, numbered by the broker's count. Its signal is still made only if read. */
class Context implements AttemptContext {
  readonly attempt: number;
  readonly #inner: Attempt;

  constructor(attempt: number, inner: Attempt) {
    this.attempt = attempt;
    this.#inner = inner;
  }

  get signal(): AbortSignal {
    return this.#inner.signal;
  }
}

/**
 * Makes one attempt at a message and decides what follows. The attempt is a call of the core with
 * no retries, so timeouts, aborts, hints, `permanent` and unsafe failures mean what they do there.
 */
export class Decider<M> {
  private readonly handler: Handler<M>;
  private readonly policy: QueuePolicy<M>;
  private readonly background: Background;
  private readonly once: Policy;

  constructor(handler: Handler<M>, policy: QueuePolicy<M>, background: Background) {
    const { clock, signal, attemptTimeout } = policy;
    this.handler = handler;
    this.policy = policy;
    this.background = background;
    this.once = {
      ...DEFAULT_POLICY,
      ...{ clock, signal, attemptTimeout, maxAttempts: 1, classify: () => true },
    };
  }

  attempt(message: M, attempt: number): Promise<Decision> {
    const { handler } = this;
    let failed: Decision | undefined;
    const policy: Policy = {
      ...this.once,
      shouldRetry: this.policy.shouldRetry && ((error) => this.ask(error, attempt)),
      onGiveUp: ({ error, reason }) => {
        if (reason !== 'exhausted') failed = { action: 'dead-letter', error, reason };
      },
      // The core offers a fallback for exactly those failures that may be tried again.
      fallback: (error, { retryAfter }) => {
        failed = this.afterFailure(error, attempt, retryAfter);
      },
    };
    return execute((inner) => handler(message, new Context(attempt, inner)), policy).then(
      () => failed ?? ACKNOWLEDGE,
      // Undecided: the consumer was aborted, or the core could not even read the error.
      (error) => failed ?? (policy.signal?.aborted ? RELEASE : this.afterFailure(error, attempt)),
    );
  }

  private afterFailure(error: unknown, attempt: number, hint?: number): Decision {
    return attempt < this.policy.maxAttempts
      ? { action: 'redeliver', error, delay: this.delayAfter(attempt, hint) }
      : { action: 'dead-letter', error, reason: 'exhausted' };
  }

  private async ask(error: unknown, attempt: number): Promise<Verdict> {
    try {
      return await this.policy.shouldRetry?.(error, { attempt });
    } catch (thrown) {
      this.background.report(couldNot('call shouldRetry', thrown));
      return undefined;
    }
  }

  private delayAfter(attempt: number, hint: number | undefined): number {
    const { random = Math.random, maxDelay, longestWait } = this.policy;
    let delay = maxDelay;
    try {
      delay = delayBefore(this.policy, attempt, random(), 0, hint && Math.min(hint, longestWait));
    } catch (thrown) {
      this.background.report(couldNot('compute a wait', thrown));
    }
    return Math.min(delay, longestWait);
  }
}
