interface Timer {
  readonly due: number;
  /** Breaks ties, so that timers due together fire in the order in which they were set. */
  readonly order: number;
  readonly callback: () => void;
  /** Its position in the heap, or -1 once it has left. */
  index: number;
}

function precedes(a: Timer, b: Timer): boolean {
  return a.due < b.due || (a.due === b.due && a.order < b.order);
}

/** Timers by due time: a binary heap from which any timer can be removed. */
export class TimerHeap {
  private readonly timers: Timer[] = [];

  get size(): number {
    return this.timers.length;
  }

  get earliest(): Timer | undefined {
    return this.timers[0];
  }

  add(timer: Timer): void {
    this.settle(timer, this.timers.length);
  }

  remove(timer: Timer): void {
    if (timer.index < 0) return;
    const last = this.timers.pop() as Timer;
    if (last !== timer) this.settle(last, timer.index);
    timer.index = -1;
  }

  /** Moves the gap at `gap` up or down to where `timer` belongs, and puts it there. */
  private settle(timer: Timer, gap: number): void {
    const { timers } = this;
    let index = gap;
    for (;;) {
      const parent = index > 0 ? timers[(index - 1) >> 1] : undefined;
      const left = timers[2 * index + 1];
      const right = timers[2 * index + 2];
      const child = left && right && precedes(right, left) ? right : left;
      let neighbour: Timer;
      if (parent && precedes(timer, parent)) neighbour = parent;
      else if (child && precedes(child, timer)) neighbour = child;
      else break;
      timers[index] = neighbour;
      [neighbour.index, index] = [index, neighbour.index];
    }
    timers[index] = timer;
    timer.index = index;
  }
}
