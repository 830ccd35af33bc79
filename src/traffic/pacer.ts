import { scheduleLength } from '../backoff/delay.ts';
import type { Call } from '../retry/call.ts';
import type { Clock } from '../retry/clock.ts';
import type { Health } from '../retry/gate.ts';
import { Line } from './line.ts';
import type { PacingOptions } from './options.ts';
import { ticketOf } from './ticket.ts';

/** Holds retries, and lets them go as successes arrive. */
export class Pacer {
  private readonly line = new Line<() => void>();
  private readonly options: PacingOptions;
  private readonly clock: Clock;
  private readonly random: () => number;
  private tokens = 10;
  private successes = 0;
  private cancelProbe: (() => void) | undefined;

  constructor(options: PacingOptions, clock: Clock, random: () => number) {
    this.options = options;
    this.clock = clock;
    this.random = random;
  }

  get queued(): number {
    return this.line.size;
  }

  hold(call: Call): Promise<unknown> | undefined {
    if (this.tokens >= 1) {
      this.tokens--;
      return undefined;
    }
    if (this.line.size >= (this.options.maxQueued ?? 10_000)) return void call.stop('paced');
    const ticket = ticketOf(call);
    const patience =
      ticket.patience ?? this.options.maxWait ?? Math.max(30_000, scheduleLength(call.policy));
    const since = this.clock.now();
    const { successes } = this;
    return call.wait<void>((done) => {
      const leave = (): void => {
        if (!this.line.leave(place)) return;
        cancel();
        ticket.patience = patience - (this.clock.now() - since);
        this.watch();
        done();
      };
      const place = this.line.join(leave);
      const cancel = this.clock.schedule(
        () => {
          if (this.successes === successes || patience <= 0) call.stop('paced');
          leave();
        },
        Math.max(patience, 0),
      );
      this.watch();
      return leave;
    });
  }

  attemptStarting(_call: Call): void {}

  attemptEnded(call: Call, health: Health): void {
    if (health !== 'good') return;
    this.successes++;
    this.tokens = Math.min(10, this.tokens + (call.attempts > 1 ? 1.25 : 0.75));
    for (; this.tokens >= 1 && this.line.size; this.tokens--) this.line.first?.();
  }

  release(_call: Call): void {}

  releaseAll(): void {
    while (this.line.size) this.line.first?.();
  }

  private watch(): void {
    if (this.line.size) {
      this.cancelProbe ??= this.clock.schedule(
        () => {
          this.cancelProbe = undefined;
          this.line.first?.();
        },
        250 + 500 * this.random(),
      );
    } else {
      this.cancelProbe?.();
      this.cancelProbe = undefined;
    }
  }
}
