import { delayBefore, scheduleLength } from '../backoff/delay.ts';
import { attemptLimit } from '../backoff/schedule.ts';
import type { Call } from './call.ts';
import { isRetryable } from './classify.ts';
import { askIfUnsafe } from './cutoff.ts';
import { findInCauses, NotReadyError, PermanentError } from './errors.ts';
import { hintOf } from './hints.ts';
import { type Entry, innerEntry, nextMoment, remember } from './ledger.ts';
import type { GiveUpReason, RetryInfo, Verdict } from './options.ts';
import { isAtLeast } from './rules.ts';

const REMEMBERED_ERRORS = 10;

/** Weighs the failures of one call: whether to try again, how soon, and what to tell others. */
export class Judge {
  /** The wait before the next attempt. */
  delay: number;
  waited: number;
  /** Whether the last failure is a sign that the dependency is unwell. */
  unhealthy = false;
  private failedAt: number;
  /** Apart from the rest, so that a call that has failed once needs no list. */
  private lastError: unknown;
  private earlierErrors: unknown[] | undefined;
  private hint: number | undefined;
  private final: Entry['final'];
  private inner: Entry | undefined;
  private readonly call: Call;
  private readonly began: number;

  constructor(call: Call) {
    this.call = call;
    // As initialisers these would be laid out as integers, and the first fraction would move them all.
    this.delay = this.waited = this.failedAt = 0;
    this.began = call.moment || nextMoment();
  }

  /** Takes in what an attempt threw. True if `shouldRetry` has a say in what follows. */
  hear(thrown: unknown): boolean {
    const { call } = this;
    const { signal } = call.policy;
    const error = thrown instanceof PermanentError ? thrown.cause : thrown;
    call.settle();
    this.failedAt = call.clock.now();
    call.error = error;
    if (call.attempts > 1) this.earlierErrors = this.errors();
    this.lastError = error;
    this.hint = hintOf(error);
    this.inner = innerEntry(error, call.moment);
    this.final =
      this.inner?.final ??
      findInCauses(thrown, (link) => (link instanceof PermanentError ? 'permanent' : undefined));

    // An abort must not hide the news that the work may have been applied.
    const aborted = signal?.aborted && (this.final !== 'unsafe' || error === signal.reason);
    if (aborted) {
      call.reason = 'aborted';
      void askIfUnsafe(call, error, signal.reason);
    }
    return !!call.policy.shouldRetry && !call.reason && !this.final && !this.isPolling();
  }

  /** Sets `delay`, or stops the call. `answer` is what `shouldRetry` said. */
  decide(answer: Verdict): void {
    const { call } = this;
    const { policy, error, attempts } = call;
    if (call.reason === 'aborted') return;

    const verdict =
      this.final ?? answer ?? (this.isPolling() || (policy.classify ?? isRetryable)(error));
    const contention = error instanceof NotReadyError ? policy : policy.contention?.(error);
    if (verdict === 'unsafe') this.final = verdict;
    if (typeof verdict === 'object' && isAtLeast(verdict.after, 0)) this.hint = verdict.after;
    this.unhealthy = !!verdict && verdict !== 'permanent' && !contention;

    call.reason = this.final ?? call.reason ?? (verdict ? this.reasonToStop() : 'permanent');
    if (!call.reason) {
      const draw = (policy.random ?? Math.random)();
      const left = this.timeLeft();
      this.delay = delayBefore(contention ?? policy, attempts, draw, this.delay, this.hint, left);
      this.checkDeadline();
    }
    call.report(this.unhealthy ? 'bad' : 'unknown');
  }

  /** A wait that cannot fit is not begun. */
  checkDeadline(): void {
    if (this.delay >= this.timeLeft()) this.call.stop('timeout');
  }

  /** The backoff counts in full unless cut short, even where timers are faked and the clock is not. */
  countWait(): void {
    const { call } = this;
    this.waited += Math.max(call.reason ? 0 : this.delay, call.clock.now() - this.failedAt);
  }

  /** Leaves the call's story on its error, for `retryInfo` and for the calls around this one. */
  conclude(reason: GiveUpReason): RetryInfo {
    const { call, waited, final, inner } = this;
    const { policy, attempts } = call;
    const errors = this.errors();
    const info = { reason, attempts, waited, errors, retryAfter: this.hint };
    remember(call.error, {
      info,
      final,
      // A call that began before an attempt is its sibling, and may just share an error object.
      moment: final ? nextMoment() : this.began,
      patience: () => Math.max(scheduleLength(policy), inner?.patience?.() ?? 0),
    });
    return info;
  }

  private errors(): unknown[] {
    if (!this.call.attempts) return [];
    return (this.earlierErrors ?? []).slice(1 - REMEMBERED_ERRORS).concat([this.lastError]);
  }

  private isPolling(): boolean {
    return this.call.error instanceof NotReadyError && !this.inner;
  }

  private reasonToStop(): GiveUpReason | undefined {
    const { policy, attempts } = this.call;
    if (attempts >= attemptLimit(policy)) return 'exhausted';
    const innerPatience = policy.retryNested ? undefined : this.inner?.patience?.();
    if (innerPatience !== undefined) {
      const remaining = Math.min(scheduleLength(policy, attempts, this.delay), this.timeLeft());
      if (innerPatience >= remaining) return 'nested';
    }
    const longestHint = policy.maxRetryAfter ?? policy.totalTimeout ?? 60_000;
    return (this.hint ?? 0) > longestHint ? 'retry-after' : undefined;
  }

  private timeLeft(): number {
    const { cutoff, policy, clock } = this.call;
    if (!cutoff || !policy.totalTimeout) return Infinity;
    // The second term holds under fake timers that leave `performance.now` alone.
    return Math.min(cutoff.deadline - clock.now(), policy.totalTimeout - this.waited);
  }
}
