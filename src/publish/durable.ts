import { isDeepStrictEqual } from 'node:util';
import { sumOf } from '../core/collections.js';
import { refuseInsideHandler } from '../db/handler-transactions.js';
import { Context } from '../store/context.js';
import type { Draft } from './draft.js';
import { GROUP, Writer } from './group-writer.js';
import { checkBody } from './message-types.js';
import { publishAlone } from './publish.js';
import { RoutingCache, type CachedRouting } from './routing-cache.js';
import type { PublishResult } from './write.js';

/** Publishes at the default level, `assured`, outside a caller's transaction. */
export class DurablePublisher {
  constructor(
    private readonly store: Context,
    private readonly routings: RoutingCache,
    private readonly writer: Writer,
  ) {}

  /** Validating can take long, so it is done before any lock is taken. A routing that refuses is read anew first. */
  private async validated(routing: CachedRouting, drafts: Draft[], isFresh = false): Promise<Draft[]> {
    const { type, topicSettings } = routing;
    if (!type) return drafts;
    try {
      for (const { content } of drafts) checkBody(content, topicSettings.messageType ?? '', type);
      return drafts.map((draft) => ({ ...draft, isValidated: true }));
    } catch (error) {
      if (isFresh) throw error;
      const current = await this.routings.read(routing.topic);
      if (isDeepStrictEqual(current.type, type)) throw error;
      return this.validated(current, drafts, true);
    }
  }

  /** Returns once the messages are committed. */
  async commit(routing: CachedRouting, given: Draft[]): Promise<PublishResult[]> {
    refuseInsideHandler(this.store.db.name);
    const { topic } = routing;
    const drafts = await this.validated(routing, given);
    const bytes = sumOf(drafts, ({ content, properties }) => content.size + properties.length);
    // A claim of an idempotency key may wait for a rival's transaction, which must not hold up a whole group.
    const mayShare = drafts.every(
      ({ content, idempotencyKey }) => content.isRead && idempotencyKey === undefined,
    );
    const references = drafts.length * routing.holders.length;
    if (
      mayShare &&
      bytes <= GROUP.bytes &&
      drafts.length <= GROUP.messages &&
      references <= GROUP.references
    ) {
      return new Promise((resolve, reject) =>
        this.writer.add({ topic, drafts, bytes, references, isPatient: false, resolve, reject }),
      );
    }
    if (drafts.some(({ orderingKey }) => orderingKey !== undefined)) await this.writer.catchUp();
    return publishAlone(this.store, topic, drafts);
  }
}
