import { locate, placesInWords, type ArchivedIn } from '../archive/locate.js';
import { checkCount, checkFields, optional } from '../core/arguments.js';
import { groupBy } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { formatId, idBytes, parseId, type Id } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { joinByKey, onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { readHoldersAmong } from '../store/holder-lists.js';
import { holdersOfTopic, subscriptionNames } from '../store/holders.js';
import { isAcknowledged, isReleased } from '../store/references.js';
import type { Filter, Scalar } from '../store/settings.js';
import { isPin } from '../store/sharing/pins.js';
import { storedAmong } from '../store/spool.js';
import {
  isRelease,
  readEvents,
  type Release,
  type StoredEvent,
  type StoredEventKind,
} from '../store/tracking/events.js';
import { readStories, type Story } from '../store/tracking/stories.js';
import { deliveryStateAt, type DeliveryState } from './delivery-state.js';
import { searchStories, type FoundStories } from './search-stories.js';

export interface TraceQuery {
  id?: string;
  /** It must give the value of a property that the topic tracks. */
  filter?: Filter;
  /** The most messages, newest first. 20 by default. */
  limit?: number;
  /** The `next` of the page before. */
  after?: string;
}

export interface TraceEvent {
  at: string;
  /** `routed` says that a holder got the message. `suspended` is a failed attempt that is the last. */
  kind: 'published' | 'routed' | Exclude<StoredEventKind, 'returned'>;
  holder?: string | undefined;
  error?: string | undefined;
}

export interface TracedMessage {
  id: string;
  topic: string;
  size: number;
  publishedAt: string;
  /** Those that its topic tracks. */
  properties: Record<string, Scalar>;
  /** False once it is purged, and if no subscription wanted it. */
  stored: boolean;
  /** Set if it is purged, and an archive has it or may. */
  archived?: ArchivedIn[];
  /** For each holder that has had it: how that ended, or the state that it is in now. */
  outcomes: { holder: string; outcome: Release | DeliveryState }[];
  /** The subscriptions that its topic has now, and that never got it. */
  missedBy: string[];
  events: TraceEvent[];
}

export interface Trace {
  messages: TracedMessage[];
  /** Set if there may be more. */
  next?: string | undefined;
  /** Why nothing was found. */
  reason?: string | undefined;
  /** Set if the id has no story, and an archive has the message or may. */
  archived?: ArchivedIn[];
}

const revives = (kind: StoredEventKind) => kind === 'replayed' || kind === 'delivered';

/** One holder's events as they were meant, which is not quite as they were written. */
function asMeant(events: readonly StoredEvent[]): StoredEvent[] {
  const kept: StoredEvent[] = [];
  let hasEnded = false;
  for (const event of events) {
    const { kind } = event;
    if (kind === 'returned') {
      // A worker that gives back what it had leased ahead has delivered nothing.
      const leased = kept.findLastIndex((earlier) => earlier.kind === 'delivered');
      if (leased >= 0) kept.splice(leased, 1);
      continue;
    }
    // A delivery that is withdrawn under its lease expires after that attempt, unless the attempt succeeds.
    if (!hasEnded || !isRelease(kind) || kind === 'acknowledged') kept.push(event);
    hasEnded = isRelease(kind) || (hasEnded && !revives(kind));
  }
  return kept;
}

const HOLDING = {
  holder_id: column.int,
  state: column.oneOf<DeliveryState>(),
  lease_token: column.int,
  attempts: column.int,
  expires_at: column.optionalInt,
  is_removed: column.flag,
};

/** A reference can outlast its delivery until the collector's next pass, and so can have an ending that no event has yet. */
function outcomeOf(
  events: readonly StoredEvent[],
  reference: column.Row<typeof HOLDING> | undefined,
  now: number,
): Release | DeliveryState {
  const last = events.findLast(({ kind }) => isRelease(kind) || revives(kind))?.kind;
  const ending = isRelease(last) ? last : undefined;
  if (reference && isAcknowledged(reference)) return 'acknowledged';
  if (!reference || isReleased(reference)) return ending ?? 'released';
  if (reference.is_removed) return ending ?? 'unsubscribed';
  const hasExpired = (reference.expires_at ?? Infinity) <= now && reference.state !== 'leased';
  return hasExpired ? (ending ?? 'expired') : reference.state;
}

function* tell(tx: Transaction, story: Story, now: number): Steps<TracedMessage> {
  const { message_id: id, topic, size, properties, holders } = story;
  const written = yield* readEvents(tx, id);
  const byHolder = new Map(
    [...groupBy(written, (event) => event.holder_id)].map(([holderId, own]) => [holderId, asMeant(own)]),
  );
  const meant = new Set([...byHolder.values()].flat());
  const events = written.filter((event) => meant.has(event));
  const rows = yield* tx.rows(
    HOLDING,
    sql`SELECT r.holder_id, ${deliveryStateAt(now)} AS state, r.lease_token, r.attempts, r.expires_at,
          h.live_name IS NULL AS is_removed
        FROM ${onPrimaryKey('spoolgc_refs', 'r')} ${joinByKey('left', 'spoolgc_holders', 'h', sql`h.id = r.holder_id`)}
        WHERE r.message_id = ${idBytes(id)} AND NOT ${isPin('r')}`,
  );
  const references = new Map(rows.map((reference) => [reference.holder_id, reference]));
  const outcomes = new Map(
    [...holders, ...byHolder.keys(), ...references.keys()].map((holderId) => [
      holderId,
      outcomeOf(byHolder.get(holderId) ?? [], references.get(holderId), now),
    ]),
  );
  const names = new Map(
    (yield* readHoldersAmong(tx, [...outcomes.keys()])).map((holder) => [holder.id, holder.name]),
  );
  const nameOf = (holderId: number) => names.get(holderId) ?? `holder ${holderId}`;
  const others = (yield* holdersOfTopic(tx, topic)).filter((holder) => !outcomes.has(holder.id));
  const publishedAt = isoTime(story.created_at);
  return {
    id: formatId(id),
    topic,
    size,
    publishedAt,
    properties,
    stored: (yield* storedAmong(tx, [id])).size > 0,
    outcomes: [...outcomes].map(([holderId, outcome]) => ({ holder: nameOf(holderId), outcome })),
    missedBy: subscriptionNames(others),
    events: [
      { at: publishedAt, kind: 'published' },
      ...holders.map((holderId) => ({ at: publishedAt, kind: 'routed' as const, holder: nameOf(holderId) })),
      ...events.map(({ occurred_at, kind, holder_id, error }) => ({
        at: isoTime(occurred_at),
        kind: kind as TraceEvent['kind'],
        holder: nameOf(holder_id),
        ...(error !== undefined && { error }),
      })),
    ],
  };
}

function* traceId(tx: Transaction, id: Id): Steps<FoundStories> {
  const stories = yield* readStories(tx, [id]);
  if (stories.length > 0) return { stories };
  const reason = (yield* storedAmong(tx, [id])).has(id)
    ? 'It is stored, but its topic had no tracking when it was published.'
    : 'It was never published, its topic had no tracking then, or its story has expired.';
  return { stories, reason };
}

export async function trace({ db, bookkeeping }: Context, query: TraceQuery): Promise<Trace> {
  const { filter } = checkFields(query, 'The query', ['id', 'filter', 'limit', 'after']);
  const id = optional(query.id, 'id', parseId);
  if ((id === undefined) === (filter === undefined)) {
    const hint = 'Pass either an id or a filter on a tracked property, such as {"orderId": 1042}.';
    throw new SpoolgcError('INVALID_ARGUMENT', 'Say which message to trace.', hint);
  }
  const page = {
    limit: checkCount(query.limit ?? 20, 'limit', 1_000),
    after: optional(query.after, 'after', parseId),
  };
  const search =
    filter === undefined ? (tx: Transaction) => traceId(tx, id ?? '') : searchStories(filter, page);
  await bookkeeping.tryCatchUp();
  const told = await db.snapshot(function* (tx): Steps<Trace> {
    const { stories, next, reason } = yield* search(tx);
    const [now, messages] = [yield* readClock(tx), [] as TracedMessage[]];
    for (const story of stories) messages.push(yield* tell(tx, story, now));
    return { messages, next: next && formatId(next), reason };
  });
  if (id !== undefined && told.messages.length === 0) {
    const archived = (await locate(db, [id])).get(id);
    if (!archived) return told;
    const isPublished = archived.some(({ certain }) => certain);
    const reason = isPublished ? 'Its topic had no tracking, or its story has expired.' : (told.reason ?? '');
    return { ...told, archived, reason: `${reason} ${placesInWords(archived)}` };
  }
  const purged = new Map(told.messages.filter(({ stored }) => !stored).map((one) => [parseId(one.id), one]));
  for (const [key, archived] of await locate(db, [...purged.keys()]))
    Object.assign(purged.get(key) ?? {}, { archived });
  return told;
}
