/** A place in a `Line`. */
export interface Place<T> {
  readonly item: T;
  before: Place<T> | undefined;
  after: Place<T> | undefined;
  waiting: boolean;
}

/** A first-in, first-out queue that anyone can leave in constant time. */
export class Line<T> {
  size = 0;
  private head: Place<T> | undefined;
  private tail: Place<T> | undefined;

  get first(): T | undefined {
    return this.head?.item;
  }

  join(item: T): Place<T> {
    const place = { item, before: this.tail, after: undefined, waiting: true };
    if (this.tail) this.tail.after = place;
    else this.head = place;
    this.tail = place;
    this.size++;
    return place;
  }

  /** False if the place had already been left. */
  leave(place: Place<T>): boolean {
    if (!place.waiting) return false;
    const { before, after } = place;
    if (before) before.after = after;
    else this.head = after;
    if (after) after.before = before;
    else this.tail = before;
    place.before = place.after = undefined;
    place.waiting = false;
    this.size--;
    return true;
  }

  shift(): T | undefined {
    const { head } = this;
    if (head) this.leave(head);
    return head?.item;
  }
}
