import { EventEmitter } from 'node:events';
import type { Id } from '../core/ids.js';
import type { Channel } from '../db/database.js';

/** Shared, since a process may have opened one store several times. */
const signals = new EventEmitter().setMaxListeners(0);

/** Tells workers that a subscription may have work: those of this process, and the others if there is a channel. */
export class Wakeups {
  private listeners = 0;
  private stopHearing: (() => void) | undefined;

  constructor(
    private readonly storeKey: Id,
    private readonly channel: Channel | undefined,
  ) {}

  /** Returns the function that ends the listening. */
  listen(subscription: string, listener: () => void): () => void {
    signals.on(this.storeKey + subscription, listener);
    if (this.listeners++ === 0) this.stopHearing = this.channel?.listen((names) => this.wakeHere(names));
    return () => {
      signals.off(this.storeKey + subscription, listener);
      if (--this.listeners === 0) this.stopHearing?.();
    };
  }

  wake(subscriptions: Iterable<string>): void {
    this.wakeHere(subscriptions);
    this.channel?.send([...subscriptions]);
  }

  private wakeHere(subscriptions: Iterable<string>): void {
    for (const subscription of subscriptions) signals.emit(this.storeKey + subscription);
  }
}
