import type { Call } from '../retry/call.ts';
import type { Clock } from '../retry/clock.ts';
import type { Health } from '../retry/gate.ts';
import { nextMoment } from '../retry/ledger.ts';
import type { BreakerOptions } from './options.ts';

/** The breaker is open, so no attempt was made. `cause` is the call's last error, if it had one. */
export class CircuitOpenError extends Error {
  override name = 'CircuitOpenError';
}

/** It judges by up to this many times `minimumCalls`: in a short list, bad luck looks like a fault. */
const WINDOW = 5;

/** Outcomes are no longer recent after this many milliseconds without a failure. */
const MEMORY = 60_000;

/** Opens when too many recent attempts have failed. While it is closed, successes read no clock. */
export class Breaker {
  private readonly failureRate: number;
  private readonly minimumCalls: number;
  private readonly cooldown: number;
  private readonly clock: Clock;
  /** The last outcomes, oldest overwritten first; true for a failure. */
  private outcomes: boolean[] = [];
  private cursor = 0;
  private failures = 0;
  private failuresInARow = 0;
  private lastFailureAt = 0;
  /** While not closed: when the next probe may go. */
  private nextProbeAt: number | undefined;
  private probe: Call | undefined;
  /** Attempts that began before this moment belong to an earlier state, and are ignored. */
  private changed = 0;

  constructor(options: BreakerOptions, clock: Clock) {
    this.failureRate = options.failureRate ?? 0.5;
    this.minimumCalls = options.minimumCalls ?? 20;
    this.cooldown = options.cooldown ?? 10_000;
    this.clock = clock;
  }

  get state(): 'closed' | 'open' | 'half-open' {
    if (this.nextProbeAt === undefined) return 'closed';
    return this.probe || this.clock.now() >= this.nextProbeAt ? 'half-open' : 'open';
  }

  get isClosed(): boolean {
    return this.nextProbeAt === undefined;
  }

  /** Lets the call make an attempt, or stops it. */
  permit(call: Call): boolean {
    if (this.nextProbeAt === undefined) return true;
    if (this.clock.now() < this.nextProbeAt) {
      const cause = call.attempts ? { cause: call.error } : undefined;
      call.stop('circuit-open', new CircuitOpenError('The circuit breaker is open', cause));
      return false;
    }
    // A probe that hangs loses its turn when this cool-down ends.
    this.change(this.clock.now() + this.cooldown);
    this.probe = call;
    return true;
  }

  record(call: Call, health: Health): void {
    if (call.moment < this.changed) return;
    if (call === this.probe) {
      const pause = health === 'bad' ? this.cooldown : 0;
      this.change(health === 'good' ? undefined : this.clock.now() + pause);
    } else if (health !== 'unknown') {
      this.count(health === 'bad');
    }
  }

  private count(failed: boolean): void {
    if (failed) {
      const now = this.clock.now();
      if (this.failures && now - this.lastFailureAt > MEMORY) this.forget();
      this.lastFailureAt = now;
    }
    const { outcomes, minimumCalls } = this;
    this.failuresInARow = failed ? this.failuresInARow + 1 : 0;
    this.failures += Number(failed) - Number(outcomes[this.cursor] ?? false);
    outcomes[this.cursor] = failed;
    this.cursor = (this.cursor + 1) % (WINDOW * minimumCalls);
    if (outcomes.length < minimumCalls) return;
    if (
      this.failuresInARow >= minimumCalls ||
      this.failures / outcomes.length >= this.failureRate
    ) {
      this.change(this.clock.now() + this.cooldown);
    }
  }

  private change(nextProbeAt: number | undefined): void {
    this.nextProbeAt = nextProbeAt;
    this.changed = nextMoment();
    this.probe = undefined;
    this.forget();
  }

  private forget(): void {
    this.outcomes = [];
    this.cursor = this.failures = this.failuresInARow = 0;
  }
}
