/** An item in a `Queue`. */
export interface Entry<T> {
  readonly item: T;
  before: Entry<T> | undefined;
  after: Entry<T> | undefined;
  waiting: boolean;
}

/** A first-in, first-out queue from which any entry can be removed in constant time. */
export class Queue<T> {
  size = 0;
  private head: Entry<T> | undefined;
  private tail: Entry<T> | undefined;

  get first(): T | undefined {
    return this.head?.item;
  }

  push(item: T): Entry<T> {
    const entry = { item, before: this.tail, after: undefined, waiting: true };
    if (this.tail) this.tail.after = entry;
    else this.head = entry;
    this.tail = entry;
    this.size++;
    return entry;
  }

  /** False if the entry had already been removed. */
  remove(entry: Entry<T>): boolean {
    if (!entry.waiting) return false;
    const { before, after } = entry;
    if (before) before.after = after;
    else this.head = after;
    if (after) after.before = before;
    else this.tail = before;
    entry.before = entry.after = undefined;
    entry.waiting = false;
    this.size--;
    return true;
  }

  *[Symbol.iterator](): Generator<T> {
    for (let entry = this.head; entry; entry = entry.after) yield entry.item;
  }

  shift(): T | undefined {
    const { head } = this;
    if (head) this.remove(head);
    return head?.item;
  }
}
