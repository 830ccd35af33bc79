import { TimerHeap } from '../testing/timer-heap.ts';

const nothing = (): void => {};

/** Workers or connections, each busy until a known time. Time must not go backwards. */
export class Slots {
  private readonly busy = new TimerHeap();

  /** The first time, from `now` on, at which one comes free, or `now` if fewer than `size` are busy. */
  freeAt(now: number, size: number): number {
    const { busy } = this;
    while (busy.earliest && busy.earliest.due <= now) busy.remove(busy.earliest);
    return busy.earliest && busy.size >= size ? busy.earliest.due : now;
  }

  hold(until: number): void {
    this.busy.add({ due: until, order: 0, callback: nothing, index: -1 });
  }
}
