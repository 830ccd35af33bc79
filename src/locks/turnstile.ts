import { permanent } from '../retry/errors.ts';
import { QueueFullError } from '../traffic/concurrency.ts';
import { Line } from '../traffic/line.ts';
import { type Watch, within } from './within.ts';

const MOST_WAITING = 100_000;

/** Lets a fixed number of callers in at once, and the rest in the order in which they came. */
export class Turnstile {
  /** How many of those inside hold a lock, rather than still trying for one. */
  holders = 0;
  private readonly waiting = new Line<() => void>();
  private readonly capacity: number;
  private inside = 0;

  constructor(capacity: number) {
    this.capacity = capacity;
  }

  get isEmpty(): boolean {
    return this.inside === 0;
  }

  /** Goes in if there is room now. */
  tryEnter(): boolean {
    if (this.inside >= this.capacity) return false;
    this.inside++;
    return true;
  }

  /** Queues for up to `limit` milliseconds, and says whether it got in. */
  async enter(limit: number, watch: Watch): Promise<boolean> {
    if (this.tryEnter()) return true;
    if (limit <= 0) return false;
    if (this.waiting.size >= MOST_WAITING) {
      throw permanent(new QueueFullError(`${MOST_WAITING} calls are already waiting for a lock`));
    }
    let admit = (): void => {};
    const admitted = new Promise<void>((resolve) => {
      admit = resolve;
    });
    const place = this.waiting.join(admit);
    await within(admitted, limit, watch).catch(() => {});
    return !this.waiting.leave(place);
  }

  leave(): void {
    const admitNext = this.waiting.shift();
    if (admitNext) admitNext();
    else this.inside--;
  }
}
