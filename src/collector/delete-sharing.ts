import { sumOf, takeWithin } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import { FRAGMENT_BYTES } from '../core/limits.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { byIds, KEYS_PER_LIST } from '../db/key-list.js';
import { removeByIds } from '../db/remove-by-ids.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { deleteSingleParts, fragmentsByKeys, readFragmentKeys } from '../store/parts.js';
import { deletePins } from '../store/sharing/pins.js';
import {
  byOrigins,
  DETACHED_PARTS,
  insertDetachedParts,
  originText,
  ownParts,
  readDetachedParts,
  readPartLists,
  releaseShares,
  sharedAmong,
  SHARES,
  type SizedPart,
} from '../store/sharing/shares.js';
import { recordPurged } from '../store/usage.js';

// Deletes messages that have a pin, and the parts that no message needs any more.

/** Each can have hundreds of parts. */
const PINNED_PER_BATCH = 200;

export interface Pinned {
  /** Without a reference, and locked by this transaction. */
  readonly garbage: readonly Id[];
  /** Purged earlier. */
  readonly gone: readonly Id[];
}

/** Deletes the first fragments of a part that is too large for one batch. Whether any are left. */
function* deleteSomeOf(
  tx: Transaction,
  { origin: [id, partNo] }: SizedPart,
  mostBytes: number,
): Steps<boolean> {
  const limit = Math.ceil(mostBytes / FRAGMENT_BYTES);
  const fragments = yield* readFragmentKeys(tx, id, limit + 1, partNo);
  if (fragments.length <= limit) return false;
  yield* tx.defer(fragmentsByKeys(fragments.slice(0, limit)).remove);
  return true;
}

function* deletePartsUpTo(
  tx: Transaction,
  parts: readonly SizedPart[],
  mostBytes: number,
): Steps<SizedPart[]> {
  const doomed = takeWithin(parts.slice(0, KEYS_PER_LIST), mostBytes, ({ size }) => size);
  const [first] = doomed;
  if (!first || (first.size > mostBytes && (yield* deleteSomeOf(tx, first, mostBytes)))) return [];
  yield* deleteSingleParts(
    tx,
    doomed.map(({ origin }) => origin),
  );
  return doomed;
}

const originsOf = (parts: readonly SizedPart[]) => new Set(parts.map(({ origin: [id] }) => id));

/**
 * A message goes at once, with its shares. Each part that it brought goes when it has no share. Nobody can take a new
 * one then, since that needs the lock on a stored message which has the part.
 */
export function* deletePinned(tx: Transaction, pinned: Pinned, mostBytes: number) {
  const [garbage, gone] = [pinned.garbage.slice(0, PINNED_PER_BATCH), pinned.gone.slice(0, PINNED_PER_BATCH)];
  const messages = yield* readPartLists(tx, garbage);
  yield* releaseShares(tx, messages);
  yield* removeByIds(tx, 'spoolgc_spool', 'id', garbage);

  const detached = yield* readDetachedParts(tx, gone, FOR_UPDATE_SKIP_LOCKED);
  const mine = new Set(detached.map(({ origin }) => originText(origin)));
  const locked = originsOf(
    (yield* readDetachedParts(tx, gone)).filter(({ origin }) => !mine.has(originText(origin))),
  );
  const brought = messages.flatMap(ownParts);
  // The guard for parts.
  const shared = yield* sharedAmong(tx, [...detached, ...brought]);
  const unshared = [...detached, ...brought].filter(({ origin }) => !shared.has(originText(origin)));
  const deleted = new Set(yield* deletePartsUpTo(tx, unshared, mostBytes));

  const done = detached.filter((part) => deleted.has(part));
  if (done.length > 0) yield* tx.defer(byOrigins(DETACHED_PARTS, done).remove);
  yield* insertDetachedParts(
    tx,
    brought.filter((part) => !deleted.has(part)),
  );
  const left = originsOf([...detached, ...brought].filter((part) => !deleted.has(part)));
  yield* deletePins(
    tx,
    yield* withoutShares(
      tx,
      [...garbage, ...gone].filter((id) => !left.has(id) && !locked.has(id)),
    ),
  );

  const bytes = sumOf(deleted, ({ size }) => size);
  if (messages.length > 0 || bytes > 0) yield* recordPurged(tx, messages.length, bytes);
  const unfinished = originsOf(unshared.filter((part) => !deleted.has(part)));
  const waiting = [...pinned.garbage.slice(PINNED_PER_BATCH), ...pinned.gone.slice(PINNED_PER_BATCH)];
  return { messages: messages.length, bytes, locked: [...locked], postponed: [...unfinished, ...waiting] };
}

/** Only damage leaves a share whose part has no row. The pin then goes on protecting the bytes. */
function* withoutShares(tx: Transaction, ids: readonly Id[]): Steps<Id[]> {
  if (ids.length === 0) return [];
  const rows = yield* tx.rows(
    { origin_id: column.id },
    sql`SELECT DISTINCT t.origin_id FROM ${byIds(SHARES, 'origin_id', ids).rows}`,
  );
  const shared = new Set(rows.map(({ origin_id }) => origin_id));
  return ids.filter((id) => !shared.has(id));
}
