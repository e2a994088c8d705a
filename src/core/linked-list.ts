export interface ListNode<T> {
  readonly value: T;
  previous: ListNode<T> | undefined;
  next: ListNode<T> | undefined;
}

/** A queue that can lose any member in constant time. Taking from the front of a `Set` gets slower with each delete. */
export class LinkedList<T> {
  private head: ListNode<T> | undefined;
  private tail: ListNode<T> | undefined;

  get first(): T | undefined {
    return this.head?.value;
  }

  push(value: T): ListNode<T> {
    const link = { value, previous: this.tail, next: undefined };
    if (this.tail) this.tail.next = link;
    else this.head = link;
    return (this.tail = link);
  }

  /** The link must be in this list. */
  remove(link: ListNode<T>): void {
    const { previous, next } = link;
    // Or one that is still in use would keep all that came after it from being freed.
    link.previous = link.next = undefined;
    if (previous) previous.next = next;
    else this.head = next;
    if (next) next.previous = previous;
    else this.tail = previous;
  }
}
