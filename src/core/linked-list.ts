export interface Link<T> {
  readonly value: T;
  previous: Link<T> | undefined;
  next: Link<T> | undefined;
}

/** A queue that can lose any member in constant time. Taking from the front of a `Set` gets slower with each delete. */
export class LinkedList<T> {
  private head: Link<T> | undefined;
  private tail: Link<T> | undefined;

  get first(): T | undefined {
    return this.head?.value;
  }

  push(value: T): Link<T> {
    const link = { value, previous: this.tail, next: undefined };
    if (this.tail) this.tail.next = link;
    else this.head = link;
    return (this.tail = link);
  }

  /** The link must be in this list. */
  remove(link: Link<T>): void {
    const { previous, next } = link;
    // Or one that is still in use would keep all that came after it from being freed.
    link.previous = link.next = undefined;
    if (previous) previous.next = next;
    else this.head = next;
    if (next) next.previous = previous;
    else this.tail = previous;
  }
}
