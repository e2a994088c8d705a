import { EventEmitter } from 'node:events';
import type { Id } from '../core/ids.js';

/** Shared, since a process may have opened one store several times. */
const signals = new EventEmitter().setMaxListeners(0);

/** Tells the workers of this process that a subscription may have work. Those elsewhere poll. */
export class Wakeups {
  constructor(private readonly storeKey: Id) {}

  /** Returns the function that ends the listening. */
  listen(subscription: string, listener: () => void): () => void {
    signals.on(this.storeKey + subscription, listener);
    return () => signals.off(this.storeKey + subscription, listener);
  }

  wake(subscriptions: Iterable<string>): void {
    for (const subscription of subscriptions) signals.emit(this.storeKey + subscription);
  }
}
