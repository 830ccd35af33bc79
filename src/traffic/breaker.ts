import { isUnwell } from '../classify/diagnosis.ts';
import type { Clock } from '../retry/clock.ts';
import type { Limiter, Permit, Refusal, Sample } from '../retry/limiter.ts';
import type { BreakerOptions } from './options.ts';

/** It judges by up to this many times `minimumCalls`: in a short list, bad luck looks like a fault. */
const WINDOW = 5;

/** Outcomes are no longer recent after this many milliseconds without a failure. */
const MEMORY = 60_000;

/** Opens when too many recent attempts have failed. While it is closed, successes read no clock. */
export class Breaker implements Limiter {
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
  private isProbing = false;
  /** The permit of the present state. Samples on any other are from an earlier one, and ignored. */
  private permit = this.newPermit();
  private readonly onOpen: () => void;

  constructor(options: BreakerOptions, clock: Clock, onOpen: () => void) {
    this.onOpen = onOpen;
    this.failureRate = options.failureRate ?? 0.5;
    this.minimumCalls = options.minimumCalls ?? 20;
    this.cooldown = options.cooldown ?? 10_000;
    this.clock = clock;
  }

  get state(): 'closed' | 'open' | 'half-open' {
    if (this.nextProbeAt === undefined) return 'closed';
    return this.isProbing || this.clock.now() >= this.nextProbeAt ? 'half-open' : 'open';
  }

  get isRefusing(): boolean {
    return this.nextProbeAt !== undefined && this.clock.now() < this.nextProbeAt;
  }

  acquire(): Permit | Refusal {
    if (this.nextProbeAt === undefined) return this.permit;
    if (this.isRefusing) return 'circuit-open';
    // A probe that hangs loses its turn when this cool-down ends.
    this.change(this.clock.now() + this.cooldown);
    this.isProbing = true;
    return this.permit;
  }

  private newPermit(): Permit {
    const permit: Permit = { release: (sample) => permit === this.permit && this.record(sample) };
    return permit;
  }

  private record(sample: Sample | undefined): void {
    const failed = isUnwell(sample?.health);
    const isEvidence = failed || sample?.health === 'well';
    if (!this.isProbing) {
      if (isEvidence) this.count(failed);
    } else if (failed) {
      this.open();
    } else {
      this.change(isEvidence ? undefined : this.clock.now());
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
      this.open();
    }
  }

  private open(): void {
    this.change(this.clock.now() + this.cooldown);
    this.onOpen();
  }

  private change(nextProbeAt: number | undefined): void {
    this.nextProbeAt = nextProbeAt;
    this.permit = this.newPermit();
    this.isProbing = false;
    this.forget();
  }

  private forget(): void {
    this.outcomes = [];
    this.cursor = this.failures = this.failuresInARow = 0;
  }
}
