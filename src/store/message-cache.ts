import type { Id } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { findMessages, type Found } from './reading.js';

/** Most processes have one subscription, and there the cache would only make work for the garbage collector. */
const KEPT_FOR_A_LONE_READER = 4 * MiB;

/**
 * Recently delivered messages, so that several subscriptions in one process read a body once.
 *
 * A stored message never changes. Only a delivery under a new lease is served from here, so a message that is
 * cached is also still stored.
 */
export class MessageCache {
  hits = 0;
  misses = 0;
  bytes = 0;
  /** What the cached buffer has to spare. */
  room = (): number => 0;
  private firstReader: number | undefined;
  private hasSecondReader = false;
  /** Oldest first. */
  private readonly entries = new Map<Id, Found>();
  /** Subscribers of one topic tend to ask for the same messages at the same moment. */
  private readonly reading = new Map<Id, Promise<void>>();

  /** Like `findMessages`, for a subscription. Only those in `shared` are worth keeping. */
  *find(
    tx: Transaction,
    holderId: number,
    ids: readonly Id[],
    shared: ReadonlySet<Id>,
  ): Steps<Map<Id, Found>> {
    this.hasSecondReader ||= (this.firstReader ??= holderId) !== holderId;
    const found = new Map<Id, Found>();
    const takeCached = (wanted: readonly Id[]) =>
      wanted.filter((id) => {
        const entry = this.entries.get(id);
        if (entry) found.set(id, entry);
        return !entry;
      });
    let missing = takeCached(ids);
    const others = new Set(missing.flatMap((id) => this.reading.get(id) ?? []));
    if (others.size > 0) {
      yield* awaited(Promise.all(others));
      missing = takeCached(missing);
    }
    this.hits += found.size;
    this.misses += missing.length;

    const announced = missing.filter((id) => shared.has(id) && !this.reading.has(id));
    let done: () => void = () => undefined;
    const reading = new Promise<void>((resolve) => (done = resolve));
    for (const id of announced) this.reading.set(id, reading);
    try {
      for (const [id, message] of yield* findMessages(tx, missing)) {
        found.set(id, message);
        if (shared.has(id)) this.keep(id, message);
      }
    } finally {
      for (const id of announced) this.reading.delete(id);
      done();
    }
    this.trim();
    return found;
  }

  /** Drops the oldest entries until the rest fit the room that there is now. */
  trim(): void {
    const room = this.room();
    for (const [id, { weight }] of this.entries) {
      if (this.bytes <= room) return;
      this.entries.delete(id);
      this.bytes -= weight;
    }
  }

  private keep(id: Id, message: Found): void {
    if (this.entries.has(id) || (!this.hasSecondReader && this.bytes > KEPT_FOR_A_LONE_READER)) return;
    this.entries.set(id, message);
    this.bytes += message.weight;
  }
}
