import { type ArchivedIn, locate, placesInWords } from '../archive/locate.js';
import { sumOf } from '../core/collections.js';
import { formatId, type Id, idBytes, parseId } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import { counted, formatSize, spellDuration } from '../core/units.js';
import * as column from '../db/columns.js';
import { containsBytes, onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { type HolderKind, kindOf } from '../store/holders.js';
import { LOG_NUMBERS, logTable } from '../store/ledger/logs.js';
import { PACKED_ROW, packedColumns, unpack } from '../store/ledger/packed.js';
import { isReleased, REFERENCE } from '../store/references.js';
import type { TopicSettings } from '../store/settings.js';
import { isPin } from '../store/sharing/pins.js';
import { readDetachedParts } from '../store/sharing/shares.js';
import { PARTS, wholeSize } from '../store/spool.js';
import { readMovedTo } from '../store/status.js';
import { readSettingsOfTopic } from '../store/topics.js';
import { readStories } from '../store/tracking/stories.js';
import { type DeliveryState, deliveryStateAt } from './delivery-state.js';
import { type CollectorHealth, readCollectorHealth } from './health.js';
import { readSharedParts, type SharedPart } from './sharing.js';

export interface Holding {
  name: string;
  /** Undefined if the holder's row is missing. */
  kind: HolderKind | undefined;
  state: DeliveryState;
  /** When the holder got the message. */
  since: string;
  attempts: number;
  lastError?: string | undefined;
  /** What has to happen for this holder to let go. */
  until: string;
}

export interface Explanation {
  id: string;
  stored: boolean;
  verdict: string;
  /** Set if it is not stored, and `trace` has its story. */
  tracked?: boolean;
  /** Set if it is not stored, and an archive has it or may. */
  archived?: ArchivedIn[];
  topic?: string;
  size?: number;
  publishedAt?: string;
  holders: Holding[];
  /** Set if other messages have some of its parts too. */
  sharedParts?: SharedPart[];
  /** `folded` is undefined if the message has no total. A single holder's reference is `uncounted`. */
  count: { folded: number | undefined; pending: number; uncounted: number; nominated: boolean };
  /** What has to happen before the message is deleted, in order. */
  steps: string[];
}

const PURGED_OR_UNKNOWN = 'it was purged, or never published';

const HOLDING = {
  ...REFERENCE,
  created_at: column.int,
  last_error: column.optionalText,
  delivery_state: column.oneOf<DeliveryState>(),
  name: column.optionalText,
  kind: column.nullable(column.oneOf<HolderKind>()),
  removed: column.flag,
  paused: column.flag,
};

function whatEnds(held: column.Row<typeof HOLDING>, { retention }: TopicSettings): string {
  if (held.kind === undefined) return 'has no row in spoolgc_holders: run check --repair';
  if (held.removed) return 'was removed, and the next pass releases it';
  if (held.kind === 'upload') return 'must finish writing it';
  if (held.kind === 'archive') return 'must write it to its folder, which the job archive does';
  if (held.kind === 'retention') {
    const byAge =
      retention?.age && `${isoTime(held.available_at + retention.age)} (${spellDuration(retention.age)})`;
    const bySize = retention?.bytes && `${formatSize(retention.bytes)} of newer messages have come`;
    return `retains it until ${[byAge, bySize].filter(Boolean).join(' or ')}`;
  }
  const time = isoTime(held.available_at);
  const ifPaused = held.paused ? 'is paused; once resumed, it ' : '';
  const need = {
    held: 'must release it',
    ready: `${ifPaused}must receive and acknowledge it`,
    leased: `has it leased until ${time}, and must acknowledge it`,
    delayed: `${ifPaused}${held.attempts > 0 ? 'retries' : 'gets'} it at ${time}, and must acknowledge it`,
    blocked: `must first finish the earlier messages with the ordering key ${JSON.stringify(held.ordering_key)}`,
    suspended: `suspended it at ${time}: resume or discard it`,
  }[held.delivery_state];
  return held.expires_at === undefined ? need : `${need}, or it expires at ${isoTime(held.expires_at)}`;
}

/** The delta of each row that lists the message. */
function* deltasIn(tx: Transaction, table: string, id: Id): Steps<number[]> {
  const key = idBytes(id);
  const rows = yield* tx.rows(
    PACKED_ROW,
    sql`SELECT ${packedColumns(table)} FROM ${onPrimaryKey(table, 't')}
        WHERE lowest_id <= ${key} AND highest_id >= ${key} AND ${containsBytes('ids', key)}`,
  );
  return rows.filter(({ ids }) => unpack(ids).includes(id)).map(({ delta }) => delta);
}

function* explain(tx: Transaction, id: Id): Steps<Explanation> {
  const key = idBytes(id);
  const message = yield* tx.row(
    { topic: column.text, parts: PARTS, created_at: column.int },
    sql`SELECT topic, parts, created_at FROM spoolgc_spool WHERE id = ${key}`,
  );
  const references = yield* tx.rows(
    HOLDING,
    sql`SELECT r.*, r.is_local AS is_tracked, r.is_local AS priority, ${deliveryStateAt(yield* readClock(tx))} AS delivery_state, h.name, ${kindOf('h')} AS kind, h.live_name IS NULL AS removed, h.paused
        FROM ${onPrimaryKey('spoolgc_refs', 'r')} LEFT JOIN spoolgc_holders h ON h.id = r.holder_id
        WHERE r.message_id = ${key} AND NOT ${isPin('r')} ORDER BY r.holder_id`,
  );
  const total = yield* tx.row(
    { total: column.int },
    sql`SELECT total FROM spoolgc_refcount_totals WHERE message_id = ${key}`,
  );
  let deltas: number[] = [];
  for (const log of LOG_NUMBERS) deltas = deltas.concat(yield* deltasIn(tx, logTable(log), id));
  const count = {
    folded: total?.total,
    pending: sumOf(deltas, (delta) => delta),
    uncounted: references.filter(({ is_local }) => is_local).length,
    nominated: (yield* deltasIn(tx, 'spoolgc_zero_sum', id)).length > 0,
  };
  const isRetained = references.some(({ kind }) => kind === 'retention');
  const declared = isRetained && message ? yield* readSettingsOfTopic(tx, message.topic) : undefined;
  const holders = references
    .filter((held) => !isReleased(held))
    .map((held) => ({
      name: held.name ?? `holder ${held.holder_id}`,
      kind: held.kind,
      state: held.delivery_state,
      since: isoTime(held.created_at),
      attempts: held.attempts,
      lastError: held.last_error,
      until: whatEnds(held, declared ?? {}),
    }));
  const known = { id: formatId(id), holders, count };
  const arrival = sql`SELECT 1 FROM spoolgc_arrivals WHERE id = ${key} AND kind = 'message'`;
  if (!message && (yield* tx.row({}, arrival))) {
    const steps = [
      'A consumer, a purge or the daemon must route it. This call could not write to the store.',
    ];
    return {
      ...known,
      stored: true,
      verdict: `${known.id} has been published, and is not yet routed.`,
      steps,
    };
  }
  if (!message) {
    const [story] = yield* readStories(tx, [id]);
    const fate = story?.holders.length === 0 ? 'no subscription wanted it' : 'it was purged';
    const left = (yield* readDetachedParts(tx, [id])).length;
    const isKnown = story !== undefined || left > 0;
    const rest =
      left > 0 ? ` ${counted(left, 'part of it lives', 'parts of it live')} on in other messages.` : '';
    const verdict = `${known.id} is not stored: ${isKnown ? fate : PURGED_OR_UNKNOWN}.${rest}`;
    return {
      ...known,
      stored: false,
      verdict,
      ...(story && { tracked: true }),
      steps: holders.length > 0 ? ['References to it remain: run check --repair.'] : [],
    };
  }

  const isCountRight = (count.folded ?? 0) + count.pending === references.length - count.uncounted;
  const isKnown = references.length > 0 || count.nominated || total !== undefined || deltas.length > 0;
  const isStuck = !(isCountRight && isKnown) && !(count.nominated && holders.length === 0);
  const sharedParts = yield* readSharedParts(tx, { id, parts: message.parts });
  const movedTo = yield* readMovedTo(tx);
  const { problem, nextPurgeAt }: CollectorHealth =
    movedTo === undefined
      ? yield* readCollectorHealth(tx)
      : { problem: `None can here: the store is sealed by its move to ${movedTo}.` };
  const purge = nextPurgeAt ? `scheduled purge, next at ${nextPurgeAt}` : 'next pass';
  const names = holders
    .slice(0, 3)
    .map(({ name }) => name)
    .join(', ');
  return {
    ...known,
    stored: true,
    verdict:
      holders.length > 0
        ? `${known.id} is kept by ${names}${holders.length > 3 ? ` and ${counted(holders.length - 3, 'other')}` : ''}.`
        : `Nothing holds ${known.id}${isStuck ? ', but the collector will never hear of it' : '; the next purge deletes it'}.`,
    topic: message.topic,
    size: wholeSize(message.parts),
    ...(sharedParts.length > 0 && { sharedParts }),
    publishedAt: isoTime(message.created_at),
    steps: [
      ...holders.map(({ name, until }) => `${name} ${until}.`),
      ...(isStuck ? ['Its count is wrong or missing: run check --repair.'] : []),
      problem ? `A purge must run. ${problem}` : `The daemon's ${purge}, or a manual purge, deletes it.`,
    ],
  };
}

export async function why({ db, bookkeeping }: Context, messageId: string): Promise<Explanation> {
  const id = parseId(messageId);
  await bookkeeping.tryCatchUp();
  const explanation = await db.snapshot((tx) => explain(tx, id));
  const archived = explanation.stored ? undefined : (await locate(db, [id])).get(id);
  if (!archived) return explanation;
  const isPurged = archived.some(({ certain }) => certain);
  const fate = isPurged
    ? explanation.verdict.replace(PURGED_OR_UNKNOWN, 'it was purged')
    : explanation.verdict;
  return { ...explanation, archived, verdict: `${fate} ${placesInWords(archived)}` };
}
