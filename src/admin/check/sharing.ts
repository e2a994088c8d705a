import { referencedAmong } from '../../collector/delete-messages.js';
import { chunked } from '../../core/collections.js';
import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onConflictKeep, onPrimaryKey } from '../../db/dialect.js';
import { KEYS_PER_LIST } from '../../db/key-list.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { nominate } from '../../store/ledger/logs.js';
import { messageIds } from '../../store/references.js';
import { insertPins, isPin, pinnedAmong } from '../../store/sharing/pins.js';
import {
  DETACHED_PARTS,
  insertDetachedParts,
  insertShares,
  originText,
  type PartList,
  sharedParts,
  shareKeysOf,
  SHARES,
  sharesByKeys,
} from '../../store/sharing/shares.js';
import { type Origin, type PartEntry, touchMessages } from '../../store/spool.js';
import { type Span, spoolSpan, within } from '../id-ranges.js';
import { type Damage, damageTo } from './findings.js';

const SHARERS_PER_STEP = 10_000;

interface Row {
  readonly id: Id;
  readonly parts: string;
}

interface Measured {
  readonly part_no: number;
  readonly bytes: number;
}

/** An unreadable list is reported as a missing part. */
function readable({ id, parts }: Row): PartList[] {
  try {
    const entries = JSON.parse(parts) as PartEntry[];
    return sharedParts(entries).length > 0 ? [{ id, parts: entries }] : [];
  } catch {
    return [];
  }
}

function* readInSpan(tx: Transaction, span: Span) {
  const part = { origin_id: column.id, part_no: column.int, size: column.int };
  const inSpan = (table: string) => sql`${onPrimaryKey(table, 't')} WHERE ${within(span, 't.origin_id')}`;
  const has = (table: string) =>
    sql`(SELECT 1 FROM ${onPrimaryKey(table, 'm')} WHERE m.id = t.message_id) IS NOT NULL`;
  const isHeld = sql`(SELECT 1 FROM ${onPrimaryKey('spoolgc_refs', 'r')} WHERE r.message_id = t.message_id AND NOT ${isPin('r')} LIMIT 1) IS NOT NULL`;
  const shares = yield* tx.rows(
    { ...part, message_id: column.id, is_used: column.flag },
    sql`SELECT t.origin_id, t.part_no, t.size, t.message_id, (${has('spoolgc_spool')} OR ${has('spoolgc_arrivals')} OR ${isHeld}) AS is_used
        FROM ${inSpan(SHARES)}`,
  );
  const detached = yield* tx.rows(
    part,
    sql`SELECT t.origin_id, t.part_no, t.size FROM ${inSpan(DETACHED_PARTS)}`,
  );
  const pins = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT t.message_id FROM ${onPrimaryKey('spoolgc_refs', 't')} WHERE ${within(span, 't.message_id')} AND t.holder_id - 1 < -1`,
  );
  const sized = <R extends column.Row<typeof part>>(row: R) => ({
    ...row,
    origin: [row.origin_id, row.part_no] as Origin,
  });
  return { shares: shares.map(sized), detached: detached.map(sized), pinned: new Set(messageIds(pins)) };
}

/** Those of the messages that lack one of their shares. */
function* withoutTheirShares(tx: Transaction, messages: readonly PartList[]): Steps<PartList[]> {
  const found = new Set<string>();
  for (const keys of chunked(messages.flatMap(shareKeysOf), KEYS_PER_LIST)) {
    const rows = yield* tx.rows(
      { origin_id: column.id, part_no: column.int, message_id: column.id },
      sql`SELECT t.origin_id, t.part_no, t.message_id FROM ${sharesByKeys(keys).rows}`,
    );
    for (const row of rows) found.add([row.origin_id, row.part_no, row.message_id].join());
  }
  return messages.filter((message) => shareKeysOf(message).some((key) => !found.has(key.join())));
}

/** Records the shares of those that are still stored. The lock keeps a purge from coming between. */
function* shareAgain(tx: Transaction, messages: readonly PartList[]): Steps<void> {
  const stored = yield* touchMessages(
    tx,
    messages.map(({ id }) => id),
  );
  yield* insertShares(
    tx,
    messages.filter(({ id }) => stored.has(id)),
    onConflictKeep(SHARES, 'size'),
  );
}

/** The first pass of a check. With it done, the shares alone tell which parts are needed. */
export function* examineSharers(
  tx: Transaction,
  after: Id | undefined,
): Steps<{ damage: Damage[]; next: Id | undefined }> {
  const span = yield* spoolSpan(tx, after, SHARERS_PER_STEP);
  const rows = yield* tx.rows(
    { id: column.id, parts: column.text },
    // Only an origin ends a list within an entry.
    sql`SELECT id, parts FROM ${onPrimaryKey('spoolgc_spool')} WHERE ${within(span, 'id')} AND state = 'stored' AND parts LIKE '%]]%]'`,
  );
  const sharers = rows.flatMap(readable);
  const unshared = yield* withoutTheirShares(tx, sharers);
  const pinned = yield* pinnedAmong(
    tx,
    sharers.map(({ id }) => id),
  );
  const unpinned = sharers.flatMap(({ id }) => (pinned.has(id) ? [] : id));
  function* mend(own: Transaction): Steps<void> {
    yield* shareAgain(own, unshared);
    yield* insertPins(own, unpinned);
    yield* nominate(own, unpinned);
  }
  const ids = [...new Set([...unshared.map(({ id }) => id), ...unpinned])];
  return { damage: [damageTo('unprotected-part', ids, mend)], next: span.last };
}

/**
 * Examines the shared parts whose origins are in the span. `origins` are the ids whose bytes are accounted for here, and
 * `incomplete` the messages that share a part which lacks bytes.
 */
export function* examineSharing(
  tx: Transaction,
  span: Span,
  messages: ReadonlyMap<Id, unknown>,
  measured: ReadonlyMap<Id, readonly Measured[]>,
  nominated: ReadonlySet<Id>,
): Steps<{ damage: Damage[]; origins: Set<Id>; incomplete: Id[] }> {
  const { shares, detached, pinned } = yield* readInSpan(tx, span);
  const used = shares.filter(({ is_used }) => is_used);
  const needed = new Set(used.map(({ origin }) => originText(origin)));
  const origins = new Set([...used, ...detached].map(({ origin_id }) => origin_id));
  const bytesOf = ([id, partNo]: Origin) =>
    measured.get(id)?.find(({ part_no }) => part_no === partNo)?.bytes;
  const incomplete = messageIds(used.filter(({ origin, size }) => bytesOf(origin) !== size));

  const unpinned = [...origins].filter((id) => !pinned.has(id));
  // Of an origin that has no row, every part that is left must be listed, or it is in no figure and is never deleted.
  const listed = new Set(detached.map(({ origin }) => originText(origin)));
  const unlisted = [...origins]
    .flatMap((id) =>
      messages.has(id)
        ? []
        : (measured.get(id) ?? []).map((part) => ({
            origin: [id, part.part_no] as Origin,
            size: part.bytes,
          })),
    )
    .filter(({ origin }) => !listed.has(originText(origin)));
  const held = unlisted.length > 0 ? (yield* referencedAmong(tx, [...origins])).referenced : undefined;
  const undetached = unlisted.filter(({ origin: [id] }) => !held?.has(id));
  const unprotected = [...new Set([...unpinned, ...undetached.map(({ origin: [id] }) => id)])];

  const stray = shares.filter(({ is_used }) => !is_used);
  const idle = [
    ...detached.flatMap(({ origin }) => (needed.has(originText(origin)) ? [] : origin[0])),
    ...[...pinned].filter((id) => !messages.has(id) && !origins.has(id) && !measured.has(id)),
  ];
  const leaked = [
    ...new Set([...stray.map(({ origin_id }) => origin_id), ...idle.filter((id) => !nominated.has(id))]),
  ];
  const damage = [
    damageTo('unprotected-part', unprotected, function* (own) {
      yield* insertPins(own, unpinned);
      yield* insertDetachedParts(own, undetached);
      yield* nominate(own, unprotected);
    }),
    damageTo('leaked-part', leaked, function* (own) {
      for (const some of chunked(stray, KEYS_PER_LIST))
        yield* own.defer(sharesByKeys(some.map(({ origin, message_id }) => [...origin, message_id])).remove);
      yield* nominate(own, leaked);
    }),
  ];
  return { damage, origins, incomplete };
}
