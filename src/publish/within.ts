import { isDeepStrictEqual } from 'node:util';
import { chunked } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { type Id, idBytes } from '../core/ids.js';
import type { Connection, WriteOptions } from '../db/connection.js';
import type { Borrowed } from '../db/joining.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import { awaited, perform, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { type Arrival, type ArrivalKind, arrivalsOf, insertArrivalIf } from '../store/arrivals.js';
import type { Context } from '../store/context.js';
import { withDefaults } from '../store/store-settings.js';
import type { TicketedTransaction } from '../store/ticket.js';
import { arrivalOf, arriveInPlace, fitsInRow, followAll, takeStatement } from './arrive.js';
import { checkDrafts, checkPublish } from './checks.js';
import type { Draft, NewMessage } from './draft.js';
import { claimKeys, findRepeats } from './idempotency.js';
import { KnownHolders } from './known-holders.js';
import { draftsOf, wakeRecipients } from './publish.js';
import { type CachedRouting, type RoutingCache, timeBy } from './routing-cache.js';
import { hasThreshold, isOrdered, readRouting, recipientsOf, routeAll, type Routing } from './routing.js';
import { takeShares } from './share.js';
import { inSendSpan } from './span.js';
import { BYTES_PER_STEP } from './upload.js';
import { type PublishResult, resultOf, writeMessages } from './write.js';

/** Each row is a copy of its message's bytes. */
const ROWS_AT_ONCE = 250;

/** A cached routing may say yes. A no is only ever said by one that has just been read. */
function accepts(
  store: Context,
  { identity }: Borrowed,
  routing: CachedRouting,
  drafts: readonly Draft[],
): boolean {
  if (store.rerouting.has(identity) || routing.isSealed || hasThreshold(routing)) return false;
  // A duplicate must be found before it takes shares: their source may have been purged since the first.
  if (drafts.some(({ content, idempotencyKey }) => idempotencyKey !== undefined && content.hasShares))
    return false;
  try {
    checkDrafts(routing, routing.type, drafts);
  } catch {
    return false;
  }
  return drafts.every((draft) => recipientsOf(draft, routing).length > 0);
}

function* relabel(tx: TicketedTransaction, drafts: Iterable<Draft>, kind: ArrivalKind): Steps<void> {
  for (const some of chunked([...drafts], IDS_PER_LIST))
    yield* tx.unguarded.defer(arrivalsOf(some.map(({ id }) => id)).update(tx.db, sql`kind = ${kind}`));
}

/** Returns the drafts that came second. After a commit the messages stand, so the call must not fail. */
function* claimAfterwards(
  tx: TicketedTransaction,
  routing: Routing,
  drafts: readonly Draft[],
): Steps<Map<Draft, Id>> {
  try {
    // Meeting a key that is newer than its snapshot would end the caller's transaction.
    const isKeyed = drafts.some(({ idempotencyKey }) => idempotencyKey !== undefined);
    const seen =
      tx.hidesNewerRows && isKeyed ? yield* tx.fresh((own) => findRepeats(own, routing, drafts)) : [];
    const ownIds = new Set(drafts.map(({ id }) => id));
    const earlier = new Map([...seen].filter(([, first]) => !ownIds.has(first)));
    const others = drafts.filter((draft) => !earlier.has(draft));
    const late = new Map([...earlier, ...(yield* claimKeys(tx, routing, others))]);
    yield* relabel(tx, late.keys(), 'nothing');
    return late;
  } catch (error) {
    // The routing claims the keys, if it has not already.
    const isWaiting = yield* tx.hasCommitted();
    const claimed = [...(yield* awaited(tx.db.read((own) => findRepeats(own, routing, drafts))))];
    const late = claimed.filter(([{ id }, first]) => first !== id);
    if (!isWaiting && late.length === claimed.length) throw error;
    return new Map(late);
  }
}

/** A publish in a caller's transaction. It leaves arrivals, which are routed after the commit. */
class Arriving {
  /** Undefined if they do not go into one statement. */
  private readonly opening: Arrival[] | undefined;
  /** Set if it accepts them all, so that nothing is left to check. */
  private known: CachedRouting | undefined;

  constructor(
    private readonly store: Context,
    private readonly routings: RoutingCache,
    private readonly borrowed: Borrowed,
    private readonly topic: string,
    private readonly drafts: readonly Draft[],
  ) {
    const arrivals = drafts.every(fitsInRow) ? drafts.map((draft) => arrivalOf(draft, topic)) : [];
    const isOneStatement = takeStatement(arrivals, store.db.statementBytes).length === drafts.length;
    this.opening = isOneStatement ? arrivals : undefined;
    this.consider(routings.fresh(topic));
  }

  private consider(routing: CachedRouting | undefined): void {
    if (routing && this.opening && accepts(this.store, this.borrowed, routing, this.drafts))
      this.known = routing;
  }

  run(): PublishResult[] | Promise<PublishResult[]> {
    return this.store.join(this.borrowed, {
      opening: this.opening,
      isReady: this.known !== undefined && !this.drafts.some(({ content }) => content.hasShares),
      first: this.known && !isOrdered(this.drafts, this.known) ? undefined : () => this.makeWay(),
      operation: (tx) => this.write(tx),
    });
  }

  /** A threshold counts what has been routed. And arrivals are routed by their ids, which follow their publishers' clocks. */
  private async makeWay(): Promise<void> {
    const { store, routings, topic, drafts } = this;
    const fresh = this.known ?? routings.fresh(topic);
    const routing = fresh ?? (await routings.read(topic));
    if (!fresh) this.consider(routing);
    const later = () =>
      sql`SELECT 1 FROM spoolgc_arrivals WHERE id > ${idBytes(drafts[0]?.id ?? '')} AND topic = ${topic} LIMIT 1`;
    if (
      hasThreshold(routing) ||
      (isOrdered(drafts, routing) && (await store.db.read((tx) => tx.row({}, later()))))
    )
      await store.bookkeeping.catchUp(topic);
  }

  private *write(tx: TicketedTransaction): Steps<PublishResult[]> {
    const { known, drafts } = this;
    const routing = known ? { ...known, now: timeBy(known) } : yield* this.readRouting(tx);
    const repeats = known
      ? new Map<Draft, Id>()
      : yield* tx.fresh((own) => findRepeats(own, routing, drafts));
    if (!known) yield* this.checkAndWrite(tx, routing, repeats);
    const isStored = (draft: Draft) => !repeats.has(draft) && recipientsOf(draft, routing).length > 0;
    yield* takeShares(
      tx,
      drafts.filter((draft) => draft.content.hasShares && isStored(draft)),
    );
    yield* tx.complete();
    // Only now, since a key must never be committed without its message.
    const late = yield* claimAfterwards(
      tx,
      routing,
      drafts.filter((draft) => !repeats.has(draft)),
    );
    // A draft may repeat another of this call, which has itself come second.
    const winners = new Map([...late].map(([{ id }, first]) => [id, first]));
    return drafts.map((draft) => {
      const first = winners.get(repeats.get(draft) ?? draft.id) ?? repeats.get(draft);
      return first === undefined
        ? resultOf(draft.id, recipientsOf(draft, routing))
        : resultOf(first, [], true);
    });
  }

  private *readRouting(tx: Transaction): Steps<Routing> {
    const { store, borrowed, topic } = this;
    const routing = yield* readRouting(tx, topic);
    if (store.rerouting.has(borrowed.identity)) {
      const choices = ({ holders, storeSettings, topicSettings }: Routing) => [
        holders,
        storeSettings,
        topicSettings,
      ];
      const committed = yield* awaited(store.db.read((own) => readRouting(own, topic)));
      if (isDeepStrictEqual(choices(routing), choices(committed))) store.rerouting.delete(borrowed.identity);
    }
    return routing;
  }

  private *checkAndWrite(
    tx: TicketedTransaction,
    routing: Routing,
    repeats: ReadonlyMap<Draft, Id>,
  ): Steps<void> {
    const { topic, drafts, opening } = this;
    // A short stream is read first, and is then like any small message.
    for (const { content } of drafts) yield* content.buffer(BYTES_PER_STEP + 1);
    const fresh = drafts.filter((draft) => !repeats.has(draft));
    const { routed, wanted, unwanted } = routeAll(fresh, routing);
    yield* checkPublish(tx, routing, routed, drafts);
    if (opening) {
      yield* relabel(tx, unwanted, 'unwanted');
      yield* relabel(tx, repeats.keys(), 'nothing');
      return;
    }
    const { maxMessageSize } = withDefaults(routing.storeSettings);
    for (const { content } of [...unwanted, ...repeats.keys()]) yield* content.skip(maxMessageSize);
    const counted = (draft: Draft): Arrival => ({
      ...arrivalOf(draft, topic),
      kind: 'unwanted',
      data: undefined,
    });
    yield* followAll(tx, unwanted.map(counted));
    // In their order, which their times of arrival then have too.
    const waiting: Arrival[] = [];
    for (const { draft } of wanted) {
      const arrival = arrivalOf(draft, topic);
      if (fitsInRow(draft)) {
        if (waiting.push(arrival) === ROWS_AT_ONCE) yield* followAll(tx, waiting.splice(0));
      } else {
        yield* followAll(tx, waiting.splice(0));
        yield* arriveInPlace(tx, draft, arrival, routing.now, () => checkPublish(tx, routing, wanted));
      }
    }
    yield* followAll(tx, waiting);
  }
}

function* writeWithin(
  store: Context,
  routings: RoutingCache,
  topic: string,
  drafts: Draft[],
  connection: Connection,
): Steps<PublishResult[]> {
  const borrowed = store.borrow(connection);
  const [{ synchronous }, reaching] = [borrowed, store.reachDriver(borrowed)];
  if (reaching) return yield* writeWithin(store, routings, topic, drafts, yield* awaited(reaching));
  const hasStream = drafts.some(({ content }) => content.hasStream);
  if (hasStream && synchronous?.cannotWait()) {
    throw new SpoolgcError(
      'INVALID_CONNECTION',
      'A stream cannot be read before db.transaction(() => ...) commits. Nothing was written.',
      'Read it first and pass the bytes, or run BEGIN and COMMIT yourself and await the call between them.',
    );
  }
  for (const { content } of drafts) if (!content.hasStream) yield* content.buffer(Infinity);
  if (synchronous) {
    // Without a pause nothing can come between its statements, so it need put nothing off.
    const write = function* (tx: Transaction) {
      try {
        return hasStream ? undefined : yield* writeMessages(tx, topic, drafts);
      } finally {
        if (store.rerouting.has(borrowed.identity)) KnownHolders.forget(store.db);
      }
    };
    const results = yield* awaited(store.write({ connection }, write, { needsRouting: true }));
    store.bookkeeping.noteLogged();
    if (results) return wakeRecipients(store, results);
  }
  const [[draft], routing] = [drafts as [Draft], routings.fresh(topic)];
  const isPlain =
    drafts.length === 1 && draft.idempotencyKey === undefined && fitsInRow(draft) && !draft.content.hasShares;
  if (isPlain && routing && !isOrdered(drafts, routing) && accepts(store, borrowed, routing, drafts)) {
    if (
      yield* awaited(store.runAlone(borrowed, (isSound) => insertArrivalIf(isSound, arrivalOf(draft, topic))))
    ) {
      store.bookkeeping.expectArrivals(borrowed);
      return [resultOf(draft.id, recipientsOf(draft, routing))];
    }
  }
  return yield* awaited(new Arriving(store, routings, borrowed, topic, drafts).run());
}

/**
 * Publishes in the caller's transaction, whatever the topic's level. It returns a promise only if it had to
 * wait: not on a better-sqlite3 connection, unless for a stream.
 */
export function publishWithin(
  store: Context,
  routings: RoutingCache,
  topic: string,
  drafts: Draft[],
  connection: Connection,
): PublishResult[] | Promise<PublishResult[]> {
  function* publish(): Steps<PublishResult[]> {
    try {
      const lower = drafts.find(({ reliability = 'assured' }) => reliability !== 'assured')?.reliability;
      if (!lower) return yield* writeWithin(store, routings, topic, drafts, connection);
      throw new SpoolgcError(
        'RELIABILITY_REFUSED',
        `A message in the caller's transaction commits or rolls back with it, so it cannot be ${lower}.`,
        'Leave out reliability, or publish without the connection.',
      );
    } finally {
      for (const { content } of drafts) if (!content.isRead) content.discard();
    }
  }
  return inSendSpan(topic, drafts, () => perform(publish()));
}

export function publishSync(
  store: Context,
  routings: RoutingCache,
  topic: string,
  message: NewMessage,
  options: WriteOptions,
): PublishResult[] {
  const [draft] = draftsOf(store, topic, [message], options) as [Draft];
  const { connection } = options;
  if (draft.content.hasStream || !connection || !('inTransaction' in Object(connection))) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      'publishSync needs a better-sqlite3 database as its connection, and a message without streams.',
      'Otherwise use publish.',
    );
  }
  return publishWithin(store, routings, topic, [draft], connection) as PublishResult[];
}
