import type { Call } from '../retry/call.ts';
import { Line } from './line.ts';
import { ticketOf } from './ticket.ts';

const MOST_WAITING = 1_000_000;

/** More calls are waiting for a place under `concurrency` than dasi will hold. */
export class QueueFullError extends Error {
  override name = 'QueueFullError';
}

/** Lets a fixed number of calls run at once, and the rest in the order in which they came. */
export class Concurrency {
  private readonly waiting = new Line<() => void>();
  private free: number;

  constructor(limit: number) {
    this.free = limit;
  }

  get queued(): number {
    return this.waiting.size;
  }

  enter(call: Call): Promise<unknown> | undefined {
    const ticket = ticketOf(call);
    if (this.free > 0) {
      this.free--;
      ticket.hasPlace = true;
      return undefined;
    }
    if (this.waiting.size >= MOST_WAITING) {
      call.stop('paced', new QueueFullError(`${MOST_WAITING} calls are already waiting to run`));
      return undefined;
    }
    return call.wait<void>((done) => {
      const place = this.waiting.join(() => {
        ticket.hasPlace = true;
        done();
      });
      return () => this.waiting.leave(place);
    });
  }

  leave(call: Call): void {
    if (!ticketOf(call).hasPlace) return;
    const admitNext = this.waiting.shift();
    if (admitNext) admitNext();
    else this.free++;
  }
}
