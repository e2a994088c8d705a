import { isDeepStrictEqual } from 'node:util';
import { checkFields, checkName } from '../core/arguments.js';
import { chunked } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { idBytes, type Id } from '../core/ids.js';
import type { Connection, WriteOptions } from '../db/connection.js';
import type { Borrowed } from '../db/joining.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import { awaited, perform, type Work } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { arrivalsOf, insertArrivalIf, type Arrival, type ArrivalKind } from '../store/arrivals.js';
import type { Context } from '../store/context.js';
import { withDefaults } from '../store/store-settings.js';
import type { TicketedTransaction } from '../store/ticket.js';
import { arrivalOf, arriveInPlace, fitsInRow, followAll, takeStatement } from './arrive.js';
import { draftOf, type Draft, type NewMessage } from './draft.js';
import { claimKeys, findRepeats } from './idempotency.js';
import { wakeRecipients } from './publish.js';
import { checkAgainst, timeBy, type KnownRoute, type Routes } from './routing-cache.js';
import { checkRoutable, checkTypes, hasThreshold, isOrdered, readRoute, recipientsOf, type Route } from './routing.js';
import { BYTES_PER_STEP } from './upload.js';
import { checkRoom, resultOf, writeMessages, type PublishResult } from './write.js';

/** Each row is a copy of its message's bytes. */
const ROWS_AT_ONCE = 250;

/** A known route may say yes. A no is only ever said by one that has just been read. */
function accepts(route: KnownRoute, drafts: readonly Draft[]): boolean {
  if (route.isSealed || hasThreshold(route)) return false;
  try {
    checkAgainst(route, drafts);
  } catch {
    return false;
  }
  return drafts.every((draft) => recipientsOf(draft, route).length > 0);
}

function* relabel(tx: TicketedTransaction, drafts: Iterable<Draft>, kind: ArrivalKind): Work<void> {
  for (const some of chunked([...drafts], IDS_PER_LIST))
    yield* tx.unguarded.write(arrivalsOf(some.map(({ id }) => id)).update(tx.db, sql`kind = ${kind}`));
}

/** Returns the drafts that came second. After a commit the messages stand, so the call must not fail. */
function* claimAfterwards(
  tx: TicketedTransaction,
  route: Route,
  drafts: readonly Draft[],
): Work<Map<Draft, Id>> {
  try {
    const late = yield* claimKeys(tx, route, drafts);
    yield* relabel(tx, late.keys(), 'nothing');
    return late;
  } catch (error) {
    // The routing claims the keys, if it has not already.
    const isWaiting = yield* tx.hasCommitted();
    const claimed = [...(yield* awaited(tx.db.read((own) => findRepeats(own, route, drafts))))];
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
  private known: KnownRoute | undefined;

  constructor(
    private readonly store: Context,
    private readonly routes: Routes,
    private readonly borrowed: Borrowed,
    private readonly topic: string,
    private readonly drafts: readonly Draft[],
  ) {
    const arrivals = drafts.every(fitsInRow) ? drafts.map((draft) => arrivalOf(draft, topic)) : [];
    const isOneStatement = takeStatement(arrivals, store.db.statementBytes).length === drafts.length;
    this.opening = isOneStatement ? arrivals : undefined;
    this.consider(routes.fresh(topic));
  }

  private consider(route: KnownRoute | undefined): void {
    const mayDecide = route && this.opening && !this.store.rerouting.has(this.borrowed.identity);
    if (mayDecide && accepts(route, this.drafts)) this.known = route;
  }

  run(): PublishResult[] | Promise<PublishResult[]> {
    return this.store.join(this.borrowed, {
      opening: this.opening,
      isReady: this.known !== undefined,
      first: this.known && !isOrdered(this.drafts, this.known) ? undefined : () => this.makeWay(),
      operation: (tx) => this.write(tx),
    });
  }

  /** A threshold counts what has been routed. And arrivals are routed by their ids, which follow their publishers' clocks. */
  private async makeWay(): Promise<void> {
    const { store, routes, topic, drafts } = this;
    const fresh = this.known ?? routes.fresh(topic);
    const route = fresh ?? (await routes.read(topic));
    if (!fresh) this.consider(route);
    const later = () =>
      sql`SELECT 1 FROM spoolgc_arrivals WHERE id > ${idBytes(drafts[0]?.id ?? '')} AND topic = ${topic} LIMIT 1`;
    if (
      hasThreshold(route) ||
      (isOrdered(drafts, route) && (await store.db.read((tx) => tx.row({}, later()))))
    )
      await store.books.catchUp(topic);
  }

  private *write(tx: TicketedTransaction): Work<PublishResult[]> {
    const { known, drafts } = this;
    const route = known ? { ...known, now: timeBy(known) } : yield* this.readRoute(tx);
    const repeats = known ? new Map<Draft, Id>() : yield* tx.fresh((own) => findRepeats(own, route, drafts));
    if (!known) yield* this.checkAndWrite(tx, route, repeats);
    yield* tx.complete();
    // Only now, since a key must never be committed without its message.
    const late = yield* claimAfterwards(
      tx,
      route,
      drafts.filter((draft) => !repeats.has(draft)),
    );
    // A draft may repeat another of this call, which has itself come second.
    const winners = new Map([...late].map(([{ id }, first]) => [id, first]));
    return drafts.map((draft) => {
      const first = winners.get(repeats.get(draft) ?? draft.id) ?? repeats.get(draft);
      return first === undefined ? resultOf(draft.id, recipientsOf(draft, route)) : resultOf(first, [], true);
    });
  }

  private *readRoute(tx: Transaction): Work<Route> {
    const { store, borrowed, topic } = this;
    const route = yield* readRoute(tx, topic);
    if (store.rerouting.has(borrowed.identity)) {
      const routing = ({ holders, storeSettings, topicSettings }: Route) => [
        holders,
        storeSettings,
        topicSettings,
      ];
      const committed = yield* awaited(store.db.read((own) => readRoute(own, topic)));
      if (isDeepStrictEqual(routing(route), routing(committed))) store.rerouting.delete(borrowed.identity);
    }
    return route;
  }

  private *checkAndWrite(tx: TicketedTransaction, route: Route, repeats: ReadonlyMap<Draft, Id>): Work<void> {
    const { topic, drafts, opening } = this;
    // A short stream is read first, and is then like any small message.
    for (const { content } of drafts) yield* content.buffer(BYTES_PER_STEP + 1);
    const fresh = drafts.filter((draft) => !repeats.has(draft));
    checkRoutable(fresh, route);
    yield* checkTypes(tx, route, drafts);
    const routed = fresh.map((draft) => ({ draft, recipients: recipientsOf(draft, route) }));
    const wanted = routed.filter(({ recipients }) => recipients.length > 0);
    const unwanted = routed.flatMap(({ draft, recipients }) => (recipients.length === 0 ? draft : []));
    yield* checkRoom(tx, route, wanted);
    if (opening) {
      yield* relabel(tx, unwanted, 'unwanted');
      yield* relabel(tx, repeats.keys(), 'nothing');
      return;
    }
    const { maxMessageSize } = withDefaults(route.storeSettings);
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
      if (fitsInRow(draft)) waiting.push(arrivalOf(draft, topic));
      if (!fitsInRow(draft) || waiting.length === ROWS_AT_ONCE) yield* followAll(tx, waiting.splice(0));
      if (!fitsInRow(draft))
        yield* arriveInPlace(tx, draft, arrivalOf(draft, topic), route.now, () =>
          checkRoom(tx, route, wanted),
        );
    }
    yield* followAll(tx, waiting);
  }
}

function* writeWithin(
  store: Context,
  routes: Routes,
  topic: string,
  drafts: Draft[],
  connection: Connection,
): Work<PublishResult[]> {
  const borrowed = store.borrow(connection);
  const { synchronous, reachSynchronous } = borrowed;
  if (reachSynchronous)
    return yield* writeWithin(store, routes, topic, drafts, (yield* awaited(reachSynchronous())) as Connection);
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
      return hasStream ? undefined : yield* writeMessages(tx, topic, drafts);
    };
    const results = yield* awaited(store.write({ connection }, write, { needsBooks: true }));
    store.books.noteLogged();
    if (results) return wakeRecipients(store, results);
  }
  const [[draft], route] = [drafts as [Draft], routes.fresh(topic)];
  const isPlain = drafts.length === 1 && draft.idempotencyKey === undefined && fitsInRow(draft);
  if (
    isPlain &&
    route &&
    !isOrdered(drafts, route) &&
    !store.rerouting.has(borrowed.identity) &&
    accepts(route, drafts)
  ) {
    if (
      yield* awaited(store.runAlone(borrowed, (isSound) => insertArrivalIf(isSound, arrivalOf(draft, topic))))
    ) {
      store.books.expectArrivals();
      return [resultOf(draft.id, recipientsOf(draft, route))];
    }
  }
  return yield* awaited(new Arriving(store, routes, borrowed, topic, drafts).run());
}

/**
 * Publishes in the caller's transaction, whatever the topic's level. It returns a promise only if it had to
 * wait: not on a better-sqlite3 connection, unless for a stream.
 */
export function publishWithin(
  store: Context,
  routes: Routes,
  topic: string,
  drafts: Draft[],
  connection: Connection,
): PublishResult[] | Promise<PublishResult[]> {
  function* publish(): Work<PublishResult[]> {
    try {
      const lower = drafts.find(({ reliability = 'assured' }) => reliability !== 'assured')?.reliability;
      if (!lower) return yield* writeWithin(store, routes, topic, drafts, connection);
      throw new SpoolgcError(
        'RELIABILITY_REFUSED',
        `A message in the caller's transaction commits or rolls back with it, so it cannot be ${lower}.`,
        'Leave out reliability, or publish without the connection.',
      );
    } finally {
      for (const { content } of drafts) if (!content.isRead) content.discard();
    }
  }
  return perform(publish());
}

export function publishSync(
  store: Context,
  routes: Routes,
  topic: string,
  message: NewMessage,
  options: WriteOptions,
): PublishResult[] {
  checkName(topic, "The topic's name");
  const draft = draftOf(message);
  const { connection } = checkFields(options, 'The options', ['connection']);
  if (draft.content.hasStream || !connection || !('inTransaction' in Object(connection))) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      'publishSync needs a better-sqlite3 database as its connection, and a message without streams.',
      'Otherwise use publish.',
    );
  }
  return publishWithin(store, routes, topic, [draft], connection) as PublishResult[];
}
