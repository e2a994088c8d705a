import { sumOf } from '../core/collections.js';
import * as column from '../db/columns.js';
import { joinByKey, onPrimaryKey } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { backlogQuery, wholeBacklog, type BacklogRange, type Place } from '../store/backlog.js';
import type { HolderKind } from '../store/holders.js';
import { RELEASED } from '../store/ordering/queues.js';
import { messageIds, REFERENCE } from '../store/references.js';
import { FreedBytes } from '../store/sharing/freed-bytes.js';
import { anythingIsShared } from '../store/sharing/shares.js';
import { STOPPED_AFTER, type Activity } from './activity.js';

// The holder that the verdict names, and what it alone keeps. Both come from fresh figures, never from the sample.

const COUNTED_PER_STEP = 5_000;
/** Without `exact`, the count stops at about this many of the holder's messages. */
const MOST_COUNTED = 20_000;
/** A backlog of this many is more than a consumer's work in hand. */
const FAR_BEHIND = 1_000;

export interface Amount {
  messages: number;
  bytes: number;
}

type Keeper = Amount & Activity & { name: string; kind: HolderKind };

export interface Blame {
  holder: string;
  kind: HolderKind;
  /** Of its messages, those that no other subscription or hold keeps. */
  alone: Amount;
  /** Of those, the ones that a topic's retention keeps too, so that letting go does not free them yet. */
  retained: Amount;
  /** True if both are at least what they say, since counting on would have taken long. */
  isPartial: boolean;
}

/**
 * Of holders sorted by bytes, the largest. A retention is large by design, and keeps the very messages that a
 * subscriber is behind on, so it is named only if nobody is behind and nobody else comes near its size.
 */
export function mostToBlame<T extends Keeper>(holders: readonly T[], now: number): T | undefined {
  const keepers = holders.filter(({ messages }) => messages > 0);
  const [largest] = keepers;
  if (!largest) return undefined;
  const isBehind = ({ messages, waitingSince }: Keeper) =>
    waitingSince !== undefined && (messages >= FAR_BEHIND || now - Date.parse(waitingSince) >= STOPPED_AFTER);
  const others = keepers.filter(({ kind }) => kind !== 'retention');
  const [next] = others;
  const isNear = (holder: Keeper, to: Keeper) => holder.bytes * 4 >= to.bytes;
  if (next && isNear(next, largest)) {
    // An archive keeps the messages of some minutes by design.
    const laggard = next.kind === 'archive' && others.find((one) => isBehind(one) && isNear(one, next));
    if (laggard) return laggard;
    // Of those with about the same backlog, one that has stopped is the one that will not clear it.
    return others.find((one) => one.stoppedSince !== undefined && one.bytes >= 0.9 * next.bytes) ?? next;
  }
  return others.find(isBehind) ?? largest;
}

/** A condition on the reference `t`: another live holder `k` that meets `condition` keeps its message. */
function isAlsoKept(condition: Sql): Sql {
  return sql`(SELECT o.holder_id FROM ${onPrimaryKey('spoolgc_refs', 'o')}
      ${joinByKey('inner', 'spoolgc_holders', 'k', sql`k.id = o.holder_id`)}
    WHERE o.message_id = t.message_id AND o.holder_id <> t.holder_id AND o.lease_token <> ${RELEASED}
      AND COALESCE(k.live_name, '') <> '' AND ${condition} LIMIT 1) IS NOT NULL`;
}

/** Of the reference `t`: who else keeps its message. */
const KEPT_BY = sql`CASE WHEN ${isAlsoKept(sql`k.kind <> 'retention'`)} THEN 'others'
  WHEN ${isAlsoKept(sql`k.kind = 'retention'`)} THEN 'retention' ELSE 'nobody' END AS kept_by`;

const keptBy = column.oneOf<'others' | 'retention' | 'nobody'>();

function readSharing(tx: Transaction, range: BacklogRange) {
  return tx.rows(
    { kept_by: keptBy, messages: column.int, bytes: column.int },
    sql`SELECT kept_by, COUNT(*) AS messages, SUM(size) AS bytes
        FROM (SELECT t.size, ${KEPT_BY} ${backlogQuery(range)}) c GROUP BY kept_by`,
  );
}

/** What letting go would free of shared parts: at once, and once retention has let go too. */
type Freed = Record<'now' | 'inTheEnd', FreedBytes>;

function* addToFreed(tx: Transaction, range: BacklogRange, freed: Freed): Steps<void> {
  const rows = yield* tx.rows(
    { message_id: column.id, kept_by: keptBy },
    sql`SELECT t.message_id, ${KEPT_BY} ${backlogQuery(range)}`,
  );
  yield* freed.now.add(tx, messageIds(rows.filter(({ kept_by }) => kept_by === 'nobody')));
  yield* freed.inTheEnd.add(tx, messageIds(rows.filter(({ kept_by }) => kept_by !== 'others')));
}

function readLastPlace(tx: Transaction, range: BacklogRange): Steps<Place | undefined> {
  return tx.row(
    { available_at: REFERENCE.available_at, message_id: REFERENCE.message_id },
    sql`SELECT t.available_at, t.message_id ${backlogQuery({ ...range, limit: 1 })} OFFSET ${range.limit - 1}`,
  );
}

/** Counts what `blamed`, which is one of `holders`, alone keeps. */
export function* readBlame(
  tx: Transaction,
  blamed: Keeper & { id: number },
  holders: readonly Keeper[],
  isExact: boolean,
): Steps<Blame> {
  const none = () => ({ messages: 0, bytes: 0 });
  const sums = { others: none(), retention: none(), nobody: none() };
  const counted = () => sumOf(Object.values(sums), ({ messages }) => messages);
  const freed = (yield* anythingIsShared(tx))
    ? { now: yield* FreedBytes.by(tx, 'release'), inTheEnd: yield* FreedBytes.by(tx, 'release') }
    : undefined;
  let isPartial = false;
  for (const stretch of wholeBacklog(blamed.id, sql`t.size >= 0`)) {
    for (let after: Place | undefined; !isPartial;) {
      const range: BacklogRange = { ...stretch, after, limit: COUNTED_PER_STEP };
      const before = counted();
      for (const { kept_by, messages, bytes } of yield* readSharing(tx, range)) {
        sums[kept_by].messages += messages;
        sums[kept_by].bytes += bytes;
      }
      if (freed) yield* addToFreed(tx, range, freed);
      if (counted() - before < COUNTED_PER_STEP) break;
      isPartial = !isExact && counted() >= MOST_COUNTED && counted() < blamed.messages;
      after = yield* readLastPlace(tx, range);
      yield* breathe();
    }
  }

  if (freed) {
    const inTheEnd = yield* freed.inTheEnd.correct(tx, sums.nobody.bytes + sums.retention.bytes);
    sums.nobody.bytes = yield* freed.now.correct(tx, sums.nobody.bytes);
    sums.retention.bytes = inTheEnd - sums.nobody.bytes;
  }

  const rivals = holders.filter(
    ({ name, kind }) => kind !== 'retention' && (name !== blamed.name || kind !== blamed.kind),
  );
  const alone = (figure: keyof Amount) => {
    const found = sums.nobody[figure] + sums.retention[figure];
    // Whatever exceeds all that the others keep is its own as well, unless a part counts in it many times.
    const surplus =
      isPartial && !(freed && figure === 'bytes')
        ? blamed[figure] - sumOf(rivals, (holder) => holder[figure])
        : 0;
    // An exact report's totals come from a scan that ended a moment ago.
    return Math.min(blamed[figure], Math.max(found, surplus));
  };
  const retained = (figure: keyof Amount) => Math.min(alone(figure), sums.retention[figure]);
  return {
    holder: blamed.name,
    kind: blamed.kind,
    alone: { messages: alone('messages'), bytes: alone('bytes') },
    retained: { messages: retained('messages'), bytes: retained('bytes') },
    isPartial,
  };
}
