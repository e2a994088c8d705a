import { isDeepStrictEqual } from 'node:util';
import { sumOf } from '../core/collections.js';
import { refuseInsideHandler } from '../db/handler-transactions.js';
import { InFlight } from '../db/in-flight.js';
import { perform, type Steps } from '../db/steps.js';
import { Context } from '../store/context.js';
import { checkType } from './checks.js';
import type { Draft } from './draft.js';
import { GROUP, isOutage, Writer } from './group-writer.js';
import { publishAlone } from './publish.js';
import { type CachedRouting, RoutingCache } from './routing-cache.js';
import { countReferences, levelOf, type Routing } from './routing.js';
import { inSendSpan } from './span.js';
import { BYTES_PER_STEP } from './upload.js';
import type { PublishResult } from './write.js';

/** What publishes at the levels below `assured`. */
export interface LowerLevels {
  /** The most bytes of a best-effort message. */
  readonly largestDiscardable: number;
  /** For a call of which at least one message has such a level. */
  dispatch(drafts: Draft[], routing: CachedRouting): Promise<PublishResult[]>;
}

/** A short stream is read at once, and is then like any small message. */
function* readContents(drafts: readonly Draft[], routing: Routing, lower: LowerLevels): Steps<undefined> {
  for (const draft of drafts) {
    const isBestEffort = levelOf(draft, routing) === 'best-effort';
    // Such a message is never written, so it could keep no part alive.
    if (isBestEffort) draft.content.unshare();
    yield* draft.content.buffer(1 + (isBestEffort ? lower.largestDiscardable : BYTES_PER_STEP));
  }
  return undefined;
}

/** Publishes outside a caller's transaction. */
export class Publisher {
  readonly routings: RoutingCache;
  private readonly calls = new InFlight();

  constructor(
    private readonly store: Context,
    readonly writer: Writer,
  ) {
    this.routings = new RoutingCache(store.db);
  }

  publish(topic: string, drafts: Draft[], lower: LowerLevels): Promise<PublishResult[]> {
    return inSendSpan(topic, drafts, () => this.send(topic, drafts, lower));
  }

  private async send(topic: string, drafts: Draft[], lower: LowerLevels): Promise<PublishResult[]> {
    try {
      // Not through `track`, whose two more promises cost a publish to memory a twentieth of its speed.
      this.calls.enter();
      let routing = this.routings.fresh(topic) ?? (await this.readRouting(topic, drafts));
      const reading = perform(readContents(drafts, routing, lower));
      if (reading) {
        await reading;
        routing = this.routings.fresh(topic) ?? (await this.readRouting(topic, drafts));
      }
      if (drafts.every((draft) => levelOf(draft, routing) === 'assured'))
        return await this.commit(routing, drafts);
      this.calls.refuseIfCutOff();
      return await lower.dispatch(drafts, routing);
    } finally {
      for (const { content } of drafts) if (!content.isRead) content.discard();
      this.calls.leave();
    }
  }

  /** Takes no more, and writes what it has promised. If that fails it goes on trying, and may be called again. */
  async close(): Promise<void> {
    await this.calls.close();
    await this.writer.drain();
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

  /** Validating can take long, so it is done before any lock is taken. A routing that refuses is read anew first. */
  private async validated(routing: CachedRouting, drafts: Draft[], isFresh = false): Promise<Draft[]> {
    const { type } = routing;
    if (!type || drafts.some(({ content }) => content.sharedBody)) return drafts;
    try {
      checkType(routing, type, drafts);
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
    const bytes = sumOf(drafts, ({ content, properties }) => content.ownSize + properties.length);
    // A claim of an idempotency key or of a share may wait for another transaction, which must not hold up a whole group.
    const mayJoin = drafts.every(
      ({ content, idempotencyKey }) => content.isRead && idempotencyKey === undefined && !content.hasShares,
    );
    const references = drafts.length <= GROUP.messages ? countReferences(drafts, routing) : Infinity;
    if (mayJoin && bytes <= GROUP.bytes && references <= GROUP.references) {
      return new Promise((resolve, reject) =>
        this.writer.add({ topic, drafts, bytes, references, isPromised: false, resolve, reject }),
      );
    }
    if (drafts.some(({ orderingKey }) => orderingKey !== undefined)) await this.writer.catchUp();
    return publishAlone(this.store, topic, drafts);
  }
}
