import { delayBefore } from '../backoff/delay.ts';
import type { Schedule } from '../backoff/schedule.ts';
import type { Clock } from '../retry/clock.ts';
import type { Wait } from '../retry/limiter.ts';
import { Queue } from '../traffic/queue.ts';

/** So many messages that fail their first attempt, with no success meanwhile, are an outage. */
const FAILURES = 10;

/** The gap between probes, by how many have failed. */
const PROBES: Schedule = { baseDelay: 100, factor: 1.3, maxDelay: 5000, jitter: 'equal' };

/** A retry that fails has done a probe's work. It puts the next off by so many gaps, up to a limit. */
const GAPS_AFTER_RETRY = 2;
const MOST_GAPS = 12;

/**
 * Keeps a backlog unspent while nothing succeeds. The pacer lets first attempts at a failing
 * dependency through, which is right for a call but would start every message on its way to the
 * dead-letter queue. Retries are never held here and show no outage: they may simply be bad messages.
 */
export class Outage {
  /** A failure is no evidence if this has changed since its attempt began. */
  successes = 0;
  readonly waiting: Queue<() => void> = new Queue();
  private readonly clock: Clock;
  private readonly random: () => number;
  private failures = 0;
  private gap = 0;
  private probedAt = -Infinity;
  private retryFailedAt = -Infinity;
  private cancelTimer: (() => void) | undefined;

  constructor(clock: Clock, random: () => number = Math.random) {
    this.clock = clock;
    this.random = random;
  }

  get isOn(): boolean {
    return this.failures >= FAILURES;
  }

  /** Waits for the outage to end, or for the turn to probe it. */
  readonly wait: Wait<void> = (done) => {
    const entry = this.waiting.push(done);
    if (this.waiting.size === 1) this.scheduleProbe();
    return () => {
      this.waiting.remove(entry);
      if (!this.waiting.size) this.cancelTimer?.();
    };
  };

  succeeded(): void {
    this.successes++;
    if (!this.failures) return;
    this.failures = 0;
    this.cancelTimer?.();
    while (this.waiting.size) this.waiting.shift()?.();
  }

  /** `successes` is the count as it was when the attempt began. */
  failed(attempt: number, successes: number): void {
    if (successes !== this.successes) return;
    if (attempt > 1) this.retryFailedAt = this.clock.now();
    else if (++this.failures >= FAILURES) {
      this.probedAt = this.clock.now();
      this.gap = delayBefore(PROBES, this.failures - FAILURES + 1, this.random(), 0);
    }
    this.scheduleProbe();
  }

  private scheduleProbe(): void {
    const { clock, gap, probedAt, waiting } = this;
    this.cancelTimer?.();
    if (!waiting.size) return;
    const putOff = Math.min(
      this.retryFailedAt + GAPS_AFTER_RETRY * gap,
      probedAt + MOST_GAPS * gap,
    );
    const due = Math.max(probedAt + gap, putOff);
    const probe = (): void => {
      this.probedAt = clock.now();
      waiting.shift()?.();
      this.scheduleProbe();
    };
    this.cancelTimer = clock.schedule(probe, Math.max(due - clock.now(), 0));
  }
}
