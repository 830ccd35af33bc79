import { delayBefore } from '../backoff/delay.ts';
import type { Schedule } from '../backoff/schedule.ts';
import { type Health, isUnwell } from '../classify/diagnosis.ts';
import { onAbort } from '../retry/abort.ts';
import { instant } from '../retry/instant.ts';
import type { TrafficGauge } from '../retry/options.ts';
import type { QueuePolicy } from './options.ts';

/** Probing begins when this many messages have failed their first attempt, and none succeeded. */
const FIRST_FAILURES = 10;

/** Or when this many have failed the same later one, which says less: they have failed before. */
const LATER_FAILURES = 100;

/** Later attempts than this share one count, which bounds the counts. */
const LAST_COUNTED = 1000;

/** The gap between probes, by how many more messages have failed since probing began. */
const PROBES: Schedule = { baseDelay: 100, factor: 1.1, maxDelay: 5000, jitter: 'equal' };

/** Well within the 30 minutes for which RabbitMQ lets a message go unacknowledged. */
const LONGEST_HOLD = 600_000;

type Settings = Pick<QueuePolicy<never>, 'name' | 'concurrency' | 'pacing' | 'clock' | 'random'>;

interface Waiter {
  attempt: number;
  since: number;
  leave(admitted: boolean): void;
}

/** Says when a handler may start: `concurrency` at once, and only probes while everything fails. */
export class Throttle implements TrafficGauge {
  readonly name: string | undefined;
  readonly breakerState: undefined;
  private readonly settings: Settings;
  /** Bounded by what the adapter takes from its broker. */
  private readonly waiting = new Set<Waiter>();
  /** Failures since the last success. Those with one attempt number are different messages. */
  private readonly failuresByAttempt = new Map<number, number>();
  private free: number;
  /** Above 0 while probing. */
  private severity = 0;
  private nextProbeAt = -Infinity;
  private cancelProbe: (() => void) | undefined;

  constructor(settings: Settings) {
    this.name = settings.name;
    this.settings = settings;
    this.free = settings.concurrency;
  }

  get queued(): number {
    return this.waiting.size;
  }

  /** Takes a place, to be given back with `leave`. False if `signal` aborts first. */
  enter(attempt: number, signal: AbortSignal): boolean | Promise<boolean> {
    if (signal.aborted) return false;
    if (this.free && !this.severity) {
      this.free--;
      return true;
    }
    return new Promise((resolve) => {
      const forget = onAbort(signal, () => {
        waiter.leave(false);
        if (!this.waiting.size) this.cancelProbe?.();
      });
      const waiter: Waiter = {
        attempt,
        since: this.settings.clock.now(),
        leave: (admitted) => {
          this.waiting.delete(waiter);
          forget();
          resolve(admitted);
        },
      };
      this.waiting.add(waiter);
      this.admit();
    });
  }

  leave(attempt: number, health: Health): void {
    this.free++;
    if (isUnwell(health) && this.settings.pacing && !instant.wait) this.countFailure(attempt);
    if (health === 'well' && this.failuresByAttempt.size) {
      this.failuresByAttempt.clear();
      this.severity = 0;
    }
    if (this.waiting.size) this.admit();
  }

  private countFailure(attempt: number): void {
    const counted = Math.min(attempt, LAST_COUNTED);
    const failures = (this.failuresByAttempt.get(counted) ?? 0) + 1;
    this.failuresByAttempt.set(counted, failures);
    const tolerated = (attempt === 1 ? FIRST_FAILURES : LATER_FAILURES) - 1;
    this.severity = Math.max(this.severity, failures - tolerated);
  }

  private admit(): void {
    this.cancelProbe?.();
    while (this.free) {
      const [oldest] = this.waiting;
      const next = oldest && this.severity ? this.pickProbe(oldest) : oldest;
      if (!next) return;
      this.free--;
      next.leave(true);
    }
  }

  /** The message to probe with, if a probe is due; otherwise sets the timer for one. */
  private pickProbe(oldest: Waiter): Waiter | undefined {
    const { clock, random = Math.random } = this.settings;
    const now = clock.now();
    const holdLeft = oldest.since + LONGEST_HOLD - now;
    if (holdLeft <= 0) return oldest;
    if (now < this.nextProbeAt) {
      const wait = Math.min(this.nextProbeAt - now, holdLeft);
      this.cancelProbe = clock.schedule(() => this.admit(), wait);
      return undefined;
    }
    this.nextProbeAt = now + delayBefore(PROBES, this.severity, random(), 0);
    // The freshest message has the most attempts to spare, and is the least likely to be at fault.
    return [...this.waiting].reduce((best, each) => (each.attempt < best.attempt ? each : best));
  }
}
