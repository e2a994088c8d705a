import type { Delivery } from '../../src/index.js';

export interface ModelMessage {
  readonly body: Buffer;
  readonly attachment: Buffer | undefined;
  readonly size: number;
  /** The names of the subscriptions and holds that keep it. */
  readonly holders: Set<string>;
  /** The subscriptions that have received it. Their leases outlast a test. */
  readonly receivedBy: Set<string>;
  stored: boolean;
}

export interface ModelDelivery {
  readonly delivery: Delivery;
  readonly subscription: string;
  /** Orphaned means that its subscription was removed, whether or not the name has been used again. */
  state: 'open' | 'acknowledged' | 'orphaned';
}

/** What a store should hold. It knows who keeps each message, and nothing of logs, totals or nominations. */
export class Model {
  /** Every message ever published, by id. */
  readonly messages = new Map<string, ModelMessage>();
  /** The topic of each subscription. */
  readonly subscriptions = new Map<string, string>();
  readonly deliveries: ModelDelivery[] = [];

  message(id: string): ModelMessage {
    const message = this.messages.get(id);
    if (!message) throw new Error(`${id} was never published.`);
    return message;
  }

  idsWhere(condition: (message: ModelMessage) => boolean): string[] {
    return [...this.messages].filter(([, message]) => condition(message)).map(([id]) => id);
  }

  get stored(): string[] {
    return this.idsWhere(({ stored }) => stored);
  }

  get held(): string[] {
    return this.idsWhere(({ holders }) => holders.size > 0);
  }

  get garbage(): string[] {
    return this.idsWhere(({ stored, holders }) => stored && holders.size === 0);
  }

  heldBy(name: string): string[] {
    return this.idsWhere(({ holders }) => holders.has(name));
  }

  get holderNames(): string[] {
    const keeping = [...this.messages.values()].flatMap(({ holders }) => [...holders]);
    return [...new Set([...this.subscriptions.keys(), ...keeping])];
  }

  subscribersOf(topic: string): string[] {
    return [...this.subscriptions].filter(([, own]) => own === topic).map(([name]) => name);
  }

  amountOf(ids: string[]) {
    return { messages: ids.length, bytes: ids.reduce((sum, id) => sum + this.message(id).size, 0) };
  }

  publish(id: string, topic: string, body: Buffer, attachment: Buffer | undefined) {
    this.messages.set(id, {
      body,
      attachment,
      size: body.length + (attachment?.length ?? 0),
      holders: new Set(this.subscribersOf(topic)),
      receivedBy: new Set(),
      stored: true,
    });
  }

  unsubscribe(name: string) {
    this.subscriptions.delete(name);
    for (const { holders, receivedBy } of this.messages.values()) {
      holders.delete(name);
      receivedBy.delete(name);
    }
    for (const taken of this.deliveries) if (taken.subscription === name) taken.state = 'orphaned';
  }
}
