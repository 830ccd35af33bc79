import { findAnswer } from '../classify/answer.ts';
import { diagnoseAs, type Verdict } from '../classify/classify.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import { onAbort } from '../retry/abort.ts';
import type { Adapter } from '../retry/adapter.ts';
import type { Assessment } from '../retry/assess.ts';
import { decideNext } from '../retry/decision.ts';
import { checkVerdict } from '../retry/failure.ts';
import { instant } from '../retry/instant.ts';
import { NO_EVIDENCE, type Sample, WELL } from '../retry/limiter.ts';
import { attemptOnce } from '../retry/once.ts';
import type { GiveUpReason, ShouldRetry } from '../retry/options.ts';
import type { Policy } from '../retry/policy.ts';
import { type Background, couldNot } from './background.ts';
import type { Handler, QueuePolicy } from './options.ts';

/** What is to become of a message, and what its attempt showed. */
export type Disposition = { sample: Sample } & (
  | { action: 'acknowledge' }
  | { action: 'release' }
  | { action: 'redeliver'; error: unknown; delay: number }
  | { action: 'dead-letter'; error: unknown; reason: GiveUpReason }
);

const ACKNOWLEDGE: Disposition = { action: 'acknowledge', sample: WELL };
const RELEASE: Disposition = { action: 'release', sample: NO_EVIDENCE };

/** Milliseconds for which a handler is waited for once `signal` has aborted. */
const ABORT_GRACE = 2000;

/** Makes one attempt at a message and decides what follows, by the same rules as for any call. */
export class Dispatcher<M> {
  private readonly handler: Handler<M>;
  private readonly policy: QueuePolicy<M>;
  private readonly background: Background;
  private readonly once: Policy;

  constructor(handler: Handler<M>, policy: QueuePolicy<M>, background: Background) {
    const { clock, signal, attemptTimeout, idempotent, shouldRetry } = policy;
    const ask: ShouldRetry = (error, context) => this.ask(error, context);
    this.handler = handler;
    this.policy = policy;
    this.background = background;
    this.once = { clock, signal, attemptTimeout, idempotent, shouldRetry: shouldRetry && ask };
  }

  attempt(
    message: M,
    attempt: number,
    maxAttempts: number,
    deadline?: number,
  ): Promise<Disposition> {
    const { handler } = this;
    const adapter: Adapter<unknown> = {
      attempt: ({ context }) => handler(message, context),
      diagnose: anyFailure,
      // Delivery is at least once, so a handler has to be safe to repeat in any case.
      ignoresWrites: true,
      isBackground: true,
    };
    const once = deadline === undefined ? this.once : this.endingBy(deadline);
    const outcome = attemptOnce(adapter, once, attempt).then((failure) =>
      failure ? this.after(failure, attempt, maxAttempts) : ACKNOWLEDGE,
    );
    return this.policy.signal ? this.unlessAbandoned(outcome, this.policy.signal) : outcome;
  }

  private endingBy(deadline: number): Policy {
    const { clock, attemptTimeout = Infinity } = this.policy;
    const left = Math.max(Math.ceil(deadline - clock.now()), 1);
    return { ...this.once, attemptTimeout: Math.min(attemptTimeout, left) };
  }

  /** A handler that ignores its signal must not hold up a stop. */
  private unlessAbandoned(
    outcome: Promise<Disposition>,
    signal: AbortSignal,
  ): Promise<Disposition> {
    return new Promise((resolve) => {
      let cancel: (() => void) | undefined;
      const abandon = (): void => {
        cancel = this.policy.clock.schedule(() => resolve(RELEASE), ABORT_GRACE);
      };
      if (signal.aborted) abandon();
      const forget = onAbort(signal, abandon);
      outcome.then((disposition) => {
        forget();
        cancel?.();
        resolve(disposition);
      });
    });
  }

  private after(failure: Assessment, attempts: number, maxAttempts: number): Disposition {
    const { error, final, saidUnsafe, diagnosis } = failure;
    const { signal, maxDelay, longestWait } = this.policy;
    const { health, after } = diagnosis;
    const sample = { health, after };
    // A handler that was aborted did nothing wrong, unless its own error says that it may have written.
    if (signal?.aborted && (final !== 'unsafe' || saidUnsafe)) return RELEASE;

    // A broker cannot give up on a long hint, so it waits for as long as it can.
    const policy = { ...(this.policy as Policy), maxAttempts, maxRetryAfter: Infinity };
    const capped = { ...diagnosis, after: after && Math.min(after, longestWait) };
    let delay = maxDelay;
    try {
      const decision = decideNext(policy, { attempts, lastDelay: 0, timeLeft: Infinity }, capped);
      if (!decision.retry) return { action: 'dead-letter', error, reason: decision.reason, sample };
      ({ delay } = decision);
    } catch (thrown) {
      this.background.report(couldNot('compute a wait', thrown));
    }
    return {
      action: 'redeliver',
      error,
      delay: instant.wait ? 0 : Math.min(delay, longestWait),
      sample,
    };
  }

  private async ask(error: unknown, context: { attempt: number }): Promise<Verdict> {
    try {
      return checkVerdict(await this.policy.shouldRetry?.(error, context));
    } catch (thrown) {
      this.background.report(couldNot('call shouldRetry', thrown));
      return undefined;
    }
  }
}

function anyFailure(error: unknown): Diagnosis {
  const diagnosis = diagnoseAs(error, true);
  return findAnswer(error)?.health === 'throttled'
    ? { ...diagnosis, health: 'throttled' }
    : diagnosis;
}
