import type { Clock } from '../retry/clock.ts';
import { permanent } from '../retry/errors.ts';
import { succeedsWithin } from '../retry/within.ts';
import { QueueFullError } from '../traffic/errors.ts';
import { Semaphore } from '../traffic/semaphore.ts';

const MOST_WAITING = 100_000;

/** A semaphore that is waited for with a time limit: the turn at one lock, or the connections for all. */
export class Slots {
  /** How many of the slots taken hold a lock, rather than still trying for one. */
  holders = 0;
  private readonly semaphore: Semaphore;
  private readonly capacity: number;

  constructor(capacity: number) {
    this.semaphore = new Semaphore(capacity, MOST_WAITING);
    this.capacity = capacity;
  }

  /** Whether more than half are taken. */
  get areScarce(): boolean {
    return 2 * this.semaphore.taken > this.capacity;
  }

  get isUnused(): boolean {
    return !this.semaphore.taken;
  }

  /** Waits for up to `limit` milliseconds, and says whether it got a slot. */
  acquire(
    limit: number,
    clock: Clock,
    signal: AbortSignal | undefined,
  ): boolean | Promise<boolean> {
    const answer = this.semaphore.acquire();
    if (typeof answer === 'object') return true;
    if (limit <= 0) return false;
    if (typeof answer === 'string') {
      throw permanent(new QueueFullError(`${MOST_WAITING} calls are already waiting for a lock`));
    }
    let hasSlot = false;
    let cancel: () => void;
    const granted = new Promise((resolve) => {
      cancel = answer(() => {
        hasSlot = true;
        resolve(true);
      });
    });
    return succeedsWithin(granted, limit, clock, signal).then(() => {
      cancel();
      return hasSlot;
    });
  }

  release(): void {
    this.semaphore.release();
  }
}
