import type { Delivery, Message } from '../../src/index.js';
import { FILTERS, type FilterName, type Properties } from './filters.js';

export const HOUR = 3_600_000;
/** Of every subscription. Two, so that deliveries are often suspended. */
export const ATTEMPTS = 2;

/** A smaller part is copied when it is published again. */
export const SMALLEST_SHARED = 64 * 1024;
export const ARCHIVE = 'vault';

export interface Amount {
  messages: number;
  bytes: number;
}

export interface ModelMessage {
  readonly topic: string;
  readonly publishedAt: number;
  /** No delivery of it is made earlier. */
  readonly dueAt: number;
  /** Messages that share a part have the very same Buffer. */
  readonly body: Buffer;
  readonly attachment: Buffer | undefined;
  readonly size: number;
  readonly properties: Properties;
  readonly orderingKey: string | undefined;
  /** What keeps it, by the holder's name. */
  readonly holders: Map<string, ModelReference>;
  /** The subscriptions from which it was withdrawn. */
  readonly cancelledFor: Set<string>;
  isCancelledForAll?: boolean;
  stored: boolean;
  /** As the store once gave it out, which may be used after it is purged. */
  handle?: Message;
}

export interface ModelReference {
  readonly id: string;
  readonly holder: string;
  readonly since: number;
  /** When it may next be delivered. */
  dueAt: number;
  endsAt: number;
  attempts: number;
  suspended: boolean;
  /** It was under way or suspended when an earlier message with its key was replayed, and so goes first. */
  keepsTurn?: boolean;
  /** The one delivery that may settle it, even after its lease has run out. */
  latest?: ModelDelivery;
}

export interface ModelDelivery {
  readonly delivery: Delivery;
  readonly reference: ModelReference;
  /** Its subscription was removed, whether or not the name has been used again. */
  orphaned?: boolean;
  nacked?: boolean;
}

export interface ModelSubscription {
  topic: string;
  since: number;
  filter?: FilterName;
  highThreshold?: Partial<Amount>;
}

export interface ModelTopic {
  ttl?: number | null;
  retention?: { age?: number; bytes?: number } | null;
  idempotencyWindow?: number | null;
  allowNoSubscribers?: boolean | null;
}

export const partsOf = ({ body, attachment }: ModelMessage) => (attachment ? [body, attachment] : [body]);

export const retentionOf = (topic: string) => `retention:${topic}`;

/** What a store should hold. It knows who keeps each message, and nothing of logs, totals, turns or wakes. */
export class Model {
  /**
   * Rises by 1 with each command, and by whole hours when time passes. Every duration is in whole hours too,
   * so any two times compare here as they do in the store.
   */
  now = 0;
  /** Every message ever stored, by id, oldest first. */
  readonly messages = new Map<string, ModelMessage>();
  readonly subscriptions = new Map<string, ModelSubscription>();
  readonly topics: Record<string, ModelTopic> = { orders: {}, mail: {} };
  settings: { sizeMark?: number | null; highThreshold?: Partial<Amount> | null } = {};
  /** By topic and key. */
  idempotencyKeys = new Map<string, { id: string; endsAt: number }>();
  /** How many references each holder has lost to expiry. */
  readonly expired = new Map<string, number>();
  deliveries: ModelDelivery[] = [];
  archive?: { topic: string; filter?: FilterName };
  /** The ids in the archive's folder, which outlasts the archive. */
  readonly archived = new Set<string>();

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
    return this.idsWhere((message) => this.isKept(message));
  }

  get garbage(): string[] {
    return this.idsWhere((message) => message.stored && !this.isKept(message));
  }

  isKept({ holders }: ModelMessage, apartFrom?: ModelReference): boolean {
    return [...holders.values()].some((reference) => reference !== apartFrom && !this.hasExpired(reference));
  }

  isKeptByNoOther(reference: ModelReference): boolean {
    return !this.isKept(this.message(reference.id), reference);
  }

  isUnderWay({ latest, dueAt }: ModelReference): boolean {
    return latest !== undefined && dueAt > this.now;
  }

  hasExpired(reference: ModelReference): boolean {
    return reference.endsAt <= this.now && !this.isUnderWay(reference);
  }

  /** In the order that their messages were published. */
  get references(): ModelReference[] {
    return [...this.messages.values()].flatMap(({ holders }) => [...holders.values()]);
  }

  referencesOf(name: string): ModelReference[] {
    return this.references.filter(({ holder }) => holder === name);
  }

  heldBy(name: string): string[] {
    return this.referencesOf(name).map(({ id }) => id);
  }

  get holderNames(): string[] {
    const retentions = Object.keys(this.topics).filter((topic) => this.topics[topic].retention);
    const keeping = this.references.map(({ holder }) => holder);
    const archives = this.archive ? [ARCHIVE] : [];
    return [
      ...new Set([...this.subscriptions.keys(), ...retentions.map(retentionOf), ...archives, ...keeping]),
    ];
  }

  subscribersOf(topic: string): string[] {
    return [...this.subscriptions].filter(([, own]) => own.topic === topic).map(([name]) => name);
  }

  wants(subscription: string, properties: Properties): boolean {
    const filter = this.subscriptions.get(subscription)?.filter;
    return filter === undefined || FILTERS[filter].passes(properties);
  }

  archives(topic: string, properties: Properties): boolean {
    const filter = this.archive?.filter;
    return this.archive?.topic === topic && (filter === undefined || FILTERS[filter].passes(properties));
  }

  /** With every part in full, as a holder counts them. */
  amountOf(ids: string[]): Amount {
    return { messages: ids.length, bytes: ids.reduce((sum, id) => sum + this.message(id).size, 0) };
  }

  /** What deleting these would free: each part once, and none that one of `staying` has too. */
  roomOf(ids: string[], staying: string[] = []): Amount {
    const partsIn = (some: string[]) => new Set(some.flatMap((id) => partsOf(this.message(id))));
    const kept = partsIn(staying.filter((id) => !ids.includes(id)));
    const going = [...partsIn(ids)].filter((part) => !kept.has(part));
    return { messages: ids.length, bytes: going.reduce((sum, { length }) => sum + length, 0) };
  }

  get collectable(): Amount {
    return this.roomOf(this.garbage, this.held);
  }

  /** What a purge would free once these were released. */
  freedBy(references: ModelReference[]): Amount {
    const alone = references.filter((one) => this.isKeptByNoOther(one)).map(({ id }) => id);
    return this.roomOf(alone, this.held);
  }

  /** Like the holder's other figures, it counts an expired reference until that is released. */
  exclusiveBytesOf(name: string): number {
    const alone = this.idsWhere(({ holders }) => holders.size === 1 && holders.has(name));
    return this.roomOf(
      alone,
      this.idsWhere(({ holders }) => holders.size > 0),
    ).bytes;
  }

  /** The one delivery with this ordering key that may be made. */
  headOf(name: string, key: string | undefined): ModelReference | undefined {
    const queue = this.referencesOf(name).filter(({ id }) => this.message(id).orderingKey === key);
    return queue.find(({ keepsTurn }) => keepsTurn) ?? queue[0];
  }

  /** What a subscription may be given now, in order. */
  due(name: string): ModelReference[] {
    const keyOf = ({ id }: ModelReference) => this.message(id).orderingKey;
    return this.referencesOf(name)
      .filter((one) => !keyOf(one) || this.headOf(name, keyOf(one)) === one)
      .filter(({ suspended, dueAt }) => !suspended && dueAt <= this.now)
      .sort((a, b) => a.dueAt - b.dueAt);
  }

  exists(reference: ModelReference): boolean {
    return this.message(reference.id).holders.get(reference.holder) === reference;
  }

  canSettle(taken: ModelDelivery): boolean {
    return this.exists(taken.reference) && taken.reference.latest === taken;
  }

  keep(id: string, holder: string, { dueAt = this.now, endsAt = Infinity } = {}) {
    const reference = { id, holder, since: this.now, dueAt, endsAt, attempts: 0, suspended: false };
    this.message(id).holders.set(holder, reference);
  }

  release(references: ModelReference[]) {
    for (const { id, holder } of references) this.message(id).holders.delete(holder);
  }

  expire(references = this.references.filter((reference) => this.hasExpired(reference))) {
    for (const { holder } of references) this.expired.set(holder, (this.expired.get(holder) ?? 0) + 1);
    this.release(references);
    return references.length;
  }

  unsubscribe(name: string) {
    // What becomes of the others depends on how far the collector has come.
    this.deliveries = this.deliveries.filter((one) => one.reference.holder !== name || this.canSettle(one));
    for (const taken of this.deliveries) if (taken.reference.holder === name) taken.orphaned = true;
    this.subscriptions.delete(name);
    this.expired.delete(name);
    for (const { cancelledFor } of this.messages.values()) cancelledFor.delete(name);
    this.release(this.referencesOf(name));
  }
}
