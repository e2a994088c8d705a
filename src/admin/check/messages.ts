import { abandonUpload } from '../../bookkeeping/batch.js';
import { chunked, groupBy, takeWithin } from '../../core/collections.js';
import type { Id } from '../../core/ids.js';
import { FRAGMENT_BYTES, MiB } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import { onPrimaryKey } from '../../db/dialect.js';
import { byIds, IDS_PER_LIST } from '../../db/key-list.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { readUnbookedIds } from '../../store/arrivals.js';
import { appendToLog, nominate } from '../../store/ledger/logs.js';
import { PACKED_TABLES } from '../../store/ledger/packed.js';
import { lockReferences } from '../../store/reference-locks.js';
import {
  messageIds,
  readReferencesTo,
  releaseReferences,
  TRACKED,
  UNBOOKED,
} from '../../store/references.js';
import { SHARES } from '../../store/sharing/shares.js';
import { insertSpoolRows, type PartEntry, type SpoolRow, type SpoolState } from '../../store/spool.js';
import { narrowed, type Span, within } from '../id-ranges.js';
import { type Counts, type Overhang, readCounts } from './counts.js';
import { damageTo, type Damage, type FindingKind } from './findings.js';
import { rebuildRow } from './missing-rows.js';
import { examineIndexes } from './ordering.js';
import { examineSharing } from './sharing.js';

const MESSAGES_PER_STEP = 2_000;
const OTHER_ROWS_PER_STEP = 20_000;
/** Measuring a fragment reads it. */
const BYTES_PER_STEP = 64 * MiB;

const MESSAGE = { id: column.id, state: column.oneOf<SpoolState>(), size: column.int, parts: column.text };
const PART = {
  message_id: column.id,
  part_no: column.int,
  fragments: column.int,
  last: column.int,
  bytes: column.int,
};

/** The next span of ids, short enough in every table, with its messages. */
function* readSpan(tx: Transaction, after: Id | undefined) {
  const next = yield* tx.rows(
    MESSAGE,
    sql`SELECT id, state, size, parts FROM ${onPrimaryKey('spoolgc_spool')} WHERE ${within({ after, last: undefined }, 'id')}
        ORDER BY id LIMIT ${MESSAGES_PER_STEP + 1}`,
  );
  const fitting = takeWithin(next.slice(0, MESSAGES_PER_STEP), BYTES_PER_STEP, ({ size }) => size);
  let span: Span = { after, last: fitting.length < next.length ? fitting.at(-1)?.id : undefined };
  for (const table of ['spoolgc_parts', 'spoolgc_refs', 'spoolgc_refcount_totals']) {
    span = yield* narrowed(tx, span, table, 'message_id', OTHER_ROWS_PER_STEP);
  }
  span = yield* narrowed(tx, span, SHARES, 'origin_id', OTHER_ROWS_PER_STEP);
  for (const table of PACKED_TABLES)
    span = yield* narrowed(tx, span, table, 'lowest_id', OTHER_ROWS_PER_STEP);
  const { last } = span;
  return {
    span,
    messages: new Map(
      fitting.filter(({ id }) => last === undefined || id <= last).map((row) => [row.id, row]),
    ),
  };
}

function isWhole(listed: string, parts: readonly column.Row<typeof PART>[] = []): boolean {
  try {
    const found = new Map(parts.map((part) => [part.part_no, part]));
    return (JSON.parse(listed) as PartEntry[]).every(([size, , , , origin], partNo) => {
      if (origin) return true;
      const { bytes = 0, fragments = 0, last = -1 } = found.get(partNo) ?? {};
      return bytes === size && fragments === Math.ceil(size / FRAGMENT_BYTES) && last === fragments - 1;
    });
  } catch {
    return false;
  }
}

/** At any snapshot, a message's total plus its unfolded changes equals its counted references. */
function compareCounts(
  { sums, nominated }: Counts,
  messages: ReadonlyMap<Id, unknown>,
  counted: ReadonlyMap<Id, number>,
): Damage[] {
  const errorOf = (id: Id) => (sums.get(id) ?? 0) - (counted.get(id) ?? 0);
  const wrong = [...new Set([...sums.keys(), ...counted.keys()])].filter((id) => errorOf(id) !== 0);
  const kindOf = (id: Id): FindingKind =>
    !messages.has(id) ? 'orphan-total' : (sums.get(id) ?? 0) < 0 ? 'negative-count' : 'wrong-count';
  const leaked = [...messages.keys()].filter(
    (id) => !counted.has(id) && !nominated.has(id) && sums.get(id) !== 0,
  );
  return [
    damageTo('leaked', leaked, (tx) => nominate(tx, leaked)),
    // A change is appended, never a total set: writers have gone on since the snapshot.
    ...[...groupBy(wrong, kindOf)].map(([kind, ids]) =>
      damageTo(kind, ids, function* (tx) {
        for (const [error, alike] of groupBy(ids, errorOf)) yield* appendToLog(tx, 1, -error, alike);
      }),
    ),
  ];
}

function* releaseAllReferences(tx: Transaction, ids: readonly Id[]): Steps<void> {
  for (const batch of chunked(ids, IDS_PER_LIST)) {
    const references = [...(yield* readReferencesTo(tx, batch)).values()].flat();
    for (const [holderId, own] of groupBy(references, (reference) => reference.holder_id)) {
      yield* releaseReferences(tx, yield* lockReferences(tx, holderId, messageIds(own)), 'dropped');
    }
  }
}

export interface Progress {
  readonly after: Id;
  readonly overhang: Overhang;
}

/** Examines the next span of ids. Call it in a snapshot. */
export function* examineMessages(
  tx: Transaction,
  progress: Progress | undefined,
): Steps<{ damage: Damage[]; messages: number; next: Progress | undefined }> {
  const { span, messages } = yield* readSpan(tx, progress?.after);
  const references = yield* tx.rows(
    { message_id: column.id, counted: column.int, booked: column.int },
    sql`SELECT message_id, COUNT(CASE WHEN is_local % ${TRACKED} = 0 THEN 1 END) AS counted,
          COUNT(CASE WHEN size <> ${UNBOOKED} THEN 1 END) AS booked FROM ${onPrimaryKey('spoolgc_refs')}
        WHERE ${within(span, 'message_id')} AND holder_id >= 0 GROUP BY message_id`,
  );
  const partRows = yield* tx.rows(
    PART,
    sql`SELECT message_id, part_no, COUNT(*) AS fragments, MAX(fragment_no) AS last, SUM(LENGTH(data)) AS bytes
        FROM ${onPrimaryKey('spoolgc_parts')} WHERE ${within(span, 'message_id')} GROUP BY message_id, part_no`,
  );
  const parts = groupBy(partRows, (part) => part.message_id);
  const counted = new Map(references.map((row) => [row.message_id, row.counted]));

  let counts = yield* readCounts(tx, span, progress?.overhang);
  if (progress && compareCounts(counts, messages, counted).some(({ count }) => count > 0))
    counts = yield* readCounts(tx, span);

  const sharing = yield* examineSharing(tx, span, messages, parts, counts.nominated);
  const incomplete = [...messages.values()].filter(
    (row) => row.state === 'stored' && !isWhole(row.parts, parts.get(row.id)),
  );
  // Somebody needs these bytes, and they may be the only copy.
  const rebuilt = new Map<Id, SpoolRow>();
  for (const [id, found] of parts) {
    const row = counted.has(id) && !messages.has(id) && (yield* rebuildRow(tx, id, found));
    if (row) rebuilt.set(id, row);
  }
  const isRowless = (id: Id) => !messages.has(id) && !rebuilt.has(id);
  // So may what is left of a message that has lost its row and some of its bytes. Only its holders can give that up.
  const remnants = new Set([...parts.keys()].filter((id) => isRowless(id) && counted.has(id)));
  const isLost = (id: Id) => isRowless(id) && !remnants.has(id) && !sharing.origins.has(id);
  // A reference that is not yet booked may be to an arrival, and the bookkeeping drops it if it is to nothing.
  const referencedOnly = messageIds(references.filter(({ booked }) => booked > 0)).filter(isLost);
  const partsOnly = [...parts.keys()].filter(isLost);
  // Such an upload has no end. It is only its arrival that leads to it.
  const inPlace = [...messages.values()].flatMap(({ id, size }) => (size === UNBOOKED ? id : []));
  const arrived = inPlace.length > 0 ? yield* readUnbookedIds(tx) : undefined;
  const stranded = inPlace.filter((id) => !arrived?.has(id));
  const damage = [
    damageTo('leaked', stranded, function* (own) {
      for (const id of stranded) yield* abandonUpload(own, id);
    }),
    ...compareCounts(counts, messages, counted),
    damageTo('missing-part', [
      ...new Set([...incomplete.map(({ id }) => id), ...remnants, ...sharing.incomplete]),
    ]),
    ...sharing.damage,
    damageTo('missing-row', [...rebuilt.keys()], function* (own) {
      yield* insertSpoolRows(own, [...rebuilt.values()]);
      // The last release may have come and gone since the snapshot.
      yield* nominate(own, [...rebuilt.keys()]);
    }),
    yield* examineIndexes(tx, span),
    damageTo('orphan-reference', referencedOnly, (own) => releaseAllReferences(own, referencedOnly)),
    damageTo('orphan-parts', partsOnly, function* (own) {
      for (const ids of chunked(partsOnly, IDS_PER_LIST))
        yield* own.defer(byIds('spoolgc_parts', 'message_id', ids).remove);
    }),
  ];
  return {
    damage,
    messages: messages.size,
    next: span.last === undefined ? undefined : { after: span.last, overhang: counts.overhang },
  };
}
