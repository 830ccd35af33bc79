import type { Limiter, Permit, Refusal, Wait } from '../retry/limiter.ts';
import { Queue } from './queue.ts';

/** Gives out a fixed number of permits, in the order in which they were asked for. */
export class Semaphore implements Limiter, Permit {
  /** Permits that are out. */
  taken = 0;
  private readonly waiting = new Queue<(permit: Permit) => void>();
  protected readonly capacity: number;
  private readonly mostWaiting: number;

  constructor(capacity: number, mostWaiting: number) {
    this.capacity = capacity;
    this.mostWaiting = mostWaiting;
  }

  get queued(): number {
    return this.waiting.size;
  }

  /** Its permits are all alike, so it is its own. */
  acquire(): Permit | Refusal | Wait<Permit> {
    if (this.taken < this.capacity) {
      this.taken++;
      return this;
    }
    if (this.waiting.size >= this.mostWaiting) return 'queue-full';
    return (done) => {
      const entry = this.waiting.push(done);
      return () => this.waiting.remove(entry);
    };
  }

  release(): void {
    if (this.waiting.size) this.waiting.shift()?.(this);
    else this.taken--;
  }
}
