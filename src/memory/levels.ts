import { sumOf } from '../core/collections.js';
import { letOthersRun } from '../core/time.js';
import { refuseInsideHandler } from '../db/handler-transactions.js';
import type { Source } from '../delivery/source.js';
import { checkDrafts } from '../publish/checks.js';
import type { Draft } from '../publish/draft.js';
import { Writer } from '../publish/group-writer.js';
import { Publisher, type LowerLevels } from '../publish/publisher.js';
import type { CachedRouting } from '../publish/routing-cache.js';
import { spoolRowOf } from '../publish/upload.js';
import { resultOf, type PublishResult } from '../publish/write.js';
import type { Context } from '../store/context.js';
import { subscriptionNames } from '../store/holders.js';
import { Buffers } from './buffers.js';
import { MemoryQueue } from './memory-queue.js';
import { MemorySource, spill } from './memory-source.js';
import { Memory } from './memory.js';
import { isMemoryLevel, place, queueOf, type Placement } from './placement.js';

/** Publishes at the levels below `assured`: to memory, or to the database behind the caller's back. */
export class MemoryLevels implements LowerLevels {
  private readonly memory: Memory;
  private readonly writer: Writer;

  constructor(
    private readonly store: Context,
    private readonly publisher: Publisher,
    readonly buffers: Buffers,
  ) {
    this.writer = publisher.writer;
    this.memory = new Memory(buffers);
  }

  get largestDiscardable(): number {
    return this.buffers.limits.discardable;
  }

  /** Lets a worker take the subscription's messages from memory as well. */
  withMemory(subscription: string, stored: Source): Source {
    return new MemorySource(this.store, this.writer, subscription, stored);
  }

  /**
   * Brings what this process has for a subscription into the database, where it can be counted.
   * Returns how many deliveries are left with running handlers. Those follow if they fail.
   */
  async writeOut(subscription: string): Promise<number> {
    const queue = MemoryQueue.find(this.store.key, subscription);
    for (const claim of queue?.takeAll() ?? []) spill(this.store, this.writer, claim);
    for (const claim of queue?.running ?? []) claim.mustSpill = true;
    await this.writer.catchUp();
    return [...(queue?.running ?? [])].filter(({ message }) => !message.admitted.isDiscardable).length;
  }

  async dispatch(drafts: Draft[], routing: CachedRouting): Promise<PublishResult[]> {
    const placements = place(this.store.key, drafts, routing, this.buffers);
    // A commit checks its own messages.
    const unchecked = placements.filter((placement) => placement.place !== 'committed');
    checkDrafts(
      routing,
      routing.type,
      unchecked.map(({ draft }) => draft),
    );

    if (placements.every((placement) => placement.place === 'memory')) {
      const results = placements.map((placement) => this.keep(placement, routing));
      await letOthersRun();
      return results;
    }
    // The call is all or none, so once one message has to be written, only best-effort ones are not.
    const written = placements.filter(({ level }) => level !== 'best-effort');
    const results = written.some((placement) => placement.place === 'committed')
      ? await this.publisher.commit(
          routing,
          written.map(({ draft }) => draft),
        )
      : await this.promise(routing.topic, written);
    this.buffers.counts.spilled += written.filter(
      ({ level }, index) => isMemoryLevel(level) && results[index]?.stored,
    ).length;
    let next = 0;
    return placements.map((placement) =>
      placement.level === 'best-effort' ? this.keep(placement, routing) : (results[next++] as PublishResult),
    );
  }

  private keep({ draft, level, recipients, weight }: Placement, routing: CachedRouting): PublishResult {
    const reached = recipients.filter((recipient) => queueOf(this.store.key, recipient));
    const result = { ...resultOf(draft.id, reached), stored: false };
    const isDiscardable = level === 'best-effort';
    if (recipients.length === 0) this.writer.countUnwanted(draft.content.size);
    if (reached.length > 0) {
      const admittedAt = performance.now();
      const row = spoolRowOf(draft, routing.topic, routing.now + Math.round(admittedAt - routing.readAt));
      const ttl = draft.ttl ?? routing.topicSettings.ttl;
      const message = this.memory.keep(
        { row, parts: draft.content.copy(), weight, isDiscardable, ttl, admittedAt },
        reached,
      );
      for (const claim of message.claims) queueOf(this.store.key, claim.recipient)?.add(claim);
    }
    if (!isDiscardable) return result;
    this.buffers.counts.discarded += recipients.length - reached.length;
    return {
      ...result,
      discarded: subscriptionNames(recipients.filter((recipient) => !reached.includes(recipient))),
    };
  }

  /** Writes behind the caller's back. Only if the buffer has no room does the caller wait, until it is written. */
  private async promise(topic: string, placements: readonly Placement[]): Promise<PublishResult[]> {
    refuseInsideHandler(this.store.db.name);
    const wanted = placements.filter(({ recipients }) => recipients.length > 0);
    for (const { draft, recipients } of placements)
      if (recipients.length === 0) this.writer.countUnwanted(draft.content.size);
    const weight = sumOf(wanted, (placement) => placement.weight);
    const drafts = wanted.map(({ draft }) => ({ ...draft, isChecked: true }));
    const references = sumOf(wanted, ({ recipients }) => recipients.length);
    const write = { topic, drafts, bytes: weight, references, isPromised: true };
    if (drafts.length === 0) {
      await letOthersRun();
    } else if (weight > this.buffers.roomToWrite) {
      await new Promise((resolve, reject) => this.writer.add({ ...write, resolve, reject }));
    } else {
      for (const { content } of drafts) content.detach();
      this.buffers.take('unwritten', weight);
      const free = () => this.buffers.free('unwritten', weight);
      this.writer.add({ ...write, resolve: free, reject: free });
      await letOthersRun();
    }
    return placements.map(({ draft, recipients }) => resultOf(draft.id, recipients));
  }
}
