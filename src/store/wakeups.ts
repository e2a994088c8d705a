/** Tells the workers of this process that a subscription may have work. Those elsewhere poll. */
export class Wakeups {
  private readonly listeners = new Map<string, Set<() => void>>();

  /** Returns the function that ends the listening. */
  listen(subscription: string, listener: () => void): () => void {
    const listeners = this.listeners.get(subscription) ?? new Set();
    this.listeners.set(subscription, listeners.add(listener));
    return () => listeners.delete(listener);
  }

  wake(subscriptions: Iterable<string>): void {
    for (const subscription of subscriptions) {
      for (const listener of this.listeners.get(subscription) ?? []) listener();
    }
  }
}
