import { sumOf } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { letOthersRun } from '../core/time.js';
import { refuseInsideHandler } from '../db/handler-transactions.js';
import { InFlight } from '../db/in-flight.js';
import { perform, type Steps } from '../db/steps.js';
import type { Source } from '../delivery/source.js';
import type { Draft } from '../publish/draft.js';
import { DurablePublisher } from '../publish/durable.js';
import { isOutage, Writer } from '../publish/group-writer.js';
import { checkAgainst, RoutingCache, type CachedRouting } from '../publish/routing-cache.js';
import { BYTES_PER_STEP, spoolRowOf } from '../publish/upload.js';
import { resultOf, type PublishResult } from '../publish/write.js';
import type { Context } from '../store/context.js';
import { subscriptionNames } from '../store/holders.js';
import { Buffers, type BufferLimits } from './buffers.js';
import { MemoryQueue } from './memory-queue.js';
import { MemorySource, spill } from './memory-source.js';
import { Memory } from './memory.js';
import { isMemoryLevel, levelOf, place, queueOf, type Placement } from './placement.js';

/** Publishes outside a caller's transaction, each message at its level. */
export class Publisher {
  readonly buffers: Buffers;
  readonly writer: Writer;
  readonly routings: RoutingCache;
  private readonly durable: DurablePublisher;
  private readonly memory: Memory;
  private readonly calls = new InFlight();

  constructor(
    private readonly store: Context,
    limits: BufferLimits,
    onError: (error: SpoolgcError) => void,
  ) {
    this.buffers = new Buffers(limits, store.cache);
    this.writer = new Writer(store, this.buffers.counts, onError);
    this.routings = new RoutingCache(store.db);
    this.durable = new DurablePublisher(store, this.routings, this.writer);
    this.memory = new Memory(this.buffers);
  }

  async publish(topic: string, drafts: Draft[]): Promise<PublishResult[]> {
    try {
      // Not through `track`, whose two more promises cost a publish to memory a twentieth of its speed.
      this.calls.enter();
      let routing = this.routings.fresh(topic) ?? (await this.readRouting(topic, drafts));
      const reading = perform(this.readContents(drafts, routing));
      if (reading) {
        await reading;
        routing = this.routings.fresh(topic) ?? (await this.readRouting(topic, drafts));
      }
      return await this.dispatch(drafts, routing);
    } finally {
      for (const { content } of drafts) if (!content.isRead) content.discard();
      this.calls.leave();
    }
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

  /** Takes no more, and writes what it has promised. If that fails it goes on trying, and may be called again. */
  async close(): Promise<void> {
    await this.calls.close();
    await this.writer.drain();
  }

  /** A short stream is read at once, and is then like any small message. */
  private *readContents(drafts: readonly Draft[], routing: CachedRouting): Steps<undefined> {
    for (const draft of drafts) {
      const isBestEffort = levelOf(draft, routing) === 'best-effort';
      yield* draft.content.buffer(1 + (isBestEffort ? this.buffers.limits.discardable : BYTES_PER_STEP));
    }
    return undefined;
  }

  private async readRouting(topic: string, drafts: readonly Draft[]): Promise<CachedRouting> {
    // Persistent messages are routed again when they are written, so an old routing carries them through an outage.
    const last = this.routings.last(topic);
    const willDo = last && drafts.every((draft) => levelOf(draft, last) === 'reliable-persistent');
    if (willDo && this.writer.isFailing) return last;
    try {
      return await this.routings.read(topic);
    } catch (error) {
      if (willDo && isOutage(error)) return last;
      throw error;
    }
  }

  private async dispatch(drafts: Draft[], routing: CachedRouting): Promise<PublishResult[]> {
    const placements = place(this.store.key, drafts, routing, this.buffers);
    if (placements.every(({ level }) => level === 'assured')) return this.durable.commit(routing, drafts);
    this.calls.refuseIfCutOff();
    const unchecked = placements.filter((placement) => placement.place !== 'committed');
    checkAgainst(
      routing,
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
      ? await this.durable.commit(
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
    const write = { topic, drafts, bytes: weight, references, isPatient: true };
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
