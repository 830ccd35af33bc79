import type { Clock } from '../retry/clock.ts';
import type { Cost, Limiter, Permit, PermitRequest, Refusal, Wait } from '../retry/limiter.ts';
import type { Budget } from './budget.ts';
import { Queue } from './queue.ts';

interface Ticket {
  readonly cost: Cost | undefined;
  readonly since: number;
  readonly done: (permit: Permit) => void;
}

const RESOLVED = /* @__PURE__ */ Promise.resolve();

/** Lets attempts start as a budget allows, strictly in the order in which they asked. */
export class RateLimiter implements Limiter {
  readonly waiting: Queue<Ticket> = new Queue();
  private readonly budget: Budget;
  private readonly clock: Clock;
  private readonly mostWaiting: number;
  private cancelTimer: (() => void) | undefined;
  private isDrainDue = false;

  constructor(budget: Budget, clock: Clock, mostWaiting: number) {
    this.budget = budget;
    this.clock = clock;
    this.mostWaiting = mostWaiting;
  }

  /** Whether it could be replaced without a limit being forgotten. */
  get isBlank(): boolean {
    return this.budget.isBlank(this.clock.now());
  }

  acquire({ policy: { cost } }: PermitRequest): Permit | Refusal | Wait<Permit> {
    const { waiting } = this;
    const since = this.clock.now();
    if (waiting.size >= this.mostWaiting) return 'queue-full';
    if (!waiting.size && !this.budget.take(cost, since)) return this.permit(cost, 0);
    return (done) => {
      const entry = waiting.push({ cost, since, done });
      if (waiting.size === 1) this.drainSoon();
      return () => {
        if (!entry.before) this.drainSoon();
        waiting.remove(entry);
        if (!waiting.size) this.cancelTimer?.();
      };
    };
  }

  /** Gives permits to the calls at the front that fit, and sets the timer for the next. */
  drain(): void {
    const { waiting, clock } = this;
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    for (let next = waiting.first; next; next = waiting.first) {
      const now = clock.now();
      const wait = this.budget.take(next.cost, now);
      if (wait) {
        this.cancelTimer = clock.schedule(() => this.drain(), wait);
        return;
      }
      waiting.shift();
      next.done(this.permit(next.cost, now - next.since));
    }
  }

  /** Not at once, so that calls that are ended together all leave before any is let go. */
  private drainSoon(): void {
    if (this.isDrainDue || !this.waiting.size) return;
    this.isDrainDue = true;
    void RESOLVED.then(() => {
      this.isDrainDue = false;
      this.drain();
    });
  }

  private permit(cost: Cost | undefined, queued: number): Permit {
    const { budget } = this;
    let isSettled = false;
    const charge = (): void => {
      if (!isSettled) budget.settle(cost, this.clock.now());
      isSettled = true;
    };
    return {
      queued,
      // An operation that begins with an `await` sends nothing until its caller's code has run out.
      started: () => void RESOLVED.then(charge),
      release: (sample) => {
        if (sample) {
          charge();
          budget.learn?.(sample);
        } else if (!isSettled) {
          isSettled = true;
          budget.settle(cost, undefined);
          this.drainSoon();
        }
      },
    };
  }
}
