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
    const node = { value, previous: this.tail, next: undefined };
    if (this.tail) this.tail.next = node;
    else this.head = node;
    return (this.tail = node);
  }

  /** The node must be in this list. */
  remove(node: ListNode<T>): void {
    const { previous, next } = node;
    // Or one that is still in use would keep all that came after it from being freed.
    node.previous = node.next = undefined;
    if (previous) previous.next = next;
    else this.head = next;
    if (next) next.previous = previous;
    else this.tail = previous;
  }
}
