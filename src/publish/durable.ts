import { isDeepStrictEqual } from 'node:util';
import { sumOf } from '../core/collections.js';
import { refuseIfLent } from '../db/handler-transactions.js';
import { Context } from '../store/context.js';
import type { Draft } from './draft.js';
import { GROUP, Writer } from './group-writer.js';
import { checkBody } from './message-types.js';
import { publishAlone } from './publish.js';
import { Routes, type KnownRoute } from './routing-cache.js';
import type { PublishResult } from './write.js';

/** Publishes at the default level, `assured`, outside a caller's transaction. */
export class DurablePublisher {
  constructor(
    private readonly store: Context,
    private readonly routes: Routes,
    private readonly writer: Writer,
  ) {}

  /** Validating can take long, so it is done before any lock is taken. A route that refuses is read anew first. */
  private async validated(route: KnownRoute, drafts: Draft[], isFresh = false): Promise<Draft[]> {
    const { type, topicSettings } = route;
    if (!type) return drafts;
    try {
      for (const { content } of drafts) checkBody(content, topicSettings.messageType ?? '', type);
      return drafts.map((draft) => ({ ...draft, isValidated: true }));
    } catch (error) {
      if (isFresh) throw error;
      const current = await this.routes.read(route.topic);
      if (isDeepStrictEqual(current.type, type)) throw error;
      return this.validated(current, drafts, true);
    }
  }

  /** Returns once the messages are committed. */
  async commit(route: KnownRoute, given: Draft[]): Promise<PublishResult[]> {
    refuseIfLent(this.store.db.name);
    const { topic } = route;
    const drafts = await this.validated(route, given);
    const bytes = sumOf(drafts, ({ content, properties }) => content.size + properties.length);
    // A claim of an idempotency key may wait for a rival's transaction, which must not hold up a whole group.
    const mayShare = drafts.every(
      ({ content, idempotencyKey }) => content.isRead && idempotencyKey === undefined,
    );
    const references = drafts.length * route.holders.length;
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
