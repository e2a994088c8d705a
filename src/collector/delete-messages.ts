import { sumOf, takeWithin } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import { FRAGMENT_BYTES } from '../core/limits.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { byIds } from '../db/key-list.js';
import { removeByIds } from '../db/remove-by-ids.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { deleteParts, fragmentsByKeys, readFragmentKeys } from '../store/parts.js';
import { messageIds } from '../store/references.js';
import { isPin } from '../store/sharing/pins.js';
import { spoolOf } from '../store/spool.js';
import { recordPurged } from '../store/usage.js';
import { deletePinned } from './delete-sharing.js';

// Deletes messages by their keys. This, delete-range.ts and delete-sharing.ts are the only code that deletes one.

const WEIGHED = { id: column.id, size: column.int, row_size: column.int };

export interface Deleted {
  messages: number;
  bytes: number;
  /** Without a reference, but locked: perhaps by a hold that is about to commit. */
  locked: Id[];
  /** Garbage for which the batch had no room. */
  postponed: Id[];
  /** Set if it may have nominated the origins of shared parts. */
  nominates?: boolean;
}

/** Those that a holder keeps, and those that have nothing but pins. */
export function* referencedAmong(
  tx: Transaction,
  ids: readonly Id[],
): Steps<{ referenced: Set<Id>; pinned: Set<Id> }> {
  const rows = yield* tx.rows(
    { message_id: column.id, is_pin: column.flag },
    sql`SELECT DISTINCT t.message_id, ${isPin('t')} AS is_pin FROM ${byIds('spoolgc_refs', 'message_id', ids).rows}`,
  );
  const referenced = new Set(messageIds(rows.filter(({ is_pin }) => !is_pin)));
  return { referenced, pinned: new Set(messageIds(rows).filter((id) => !referenced.has(id))) };
}

/** Deletes some fragments of a message that is too large for one batch. Whether any are left. */
function* deleteSomeFragments(tx: Transaction, message: { id: Id }, mostBytes: number): Steps<boolean> {
  const limit = Math.ceil(mostBytes / FRAGMENT_BYTES);
  const fragments = yield* readFragmentKeys(tx, message.id, limit + 1);
  if (fragments.length <= limit) return false;
  // From here on readers do not find it and holds fail. The revision makes each batch conflict on Galera.
  yield* tx.defer(spoolOf([message.id]).update(tx.db, sql`state = 'deleting', revision = revision + 1`));
  yield* tx.defer(fragmentsByKeys(fragments.slice(0, limit)).remove);
  return true;
}

/** Deletes those of the messages that have no reference, up to `mostBytes`. The ids are in order. */
export function* deleteUnreferenced(tx: Transaction, ids: readonly Id[], mostBytes: number): Steps<Deleted> {
  const mine = yield* tx.rows(
    WEIGHED,
    sql`SELECT t.id, t.size, t.row_size FROM ${spoolOf(ids).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  // The guard. It is a new statement, so it sees every reference that committed before we had the locks,
  // and none can be added while we have them.
  const { referenced, pinned } = yield* referencedAmong(tx, ids);

  const got = new Set(mine.map(({ id }) => id));
  const missed = ids.filter((id) => !got.has(id) && !referenced.has(id));
  const locked =
    missed.length > 0 ? yield* tx.rows({ id: column.id }, sql`SELECT t.id FROM ${spoolOf(missed).rows}`) : [];

  const garbage = mine.filter(({ id }) => !referenced.has(id) && !pinned.has(id));
  let doomed = takeWithin(garbage, mostBytes, ({ size, row_size }) => size + row_size);
  const [first] = doomed;
  if (first && first.size > mostBytes && (yield* deleteSomeFragments(tx, first, mostBytes))) doomed = [];

  const bytes = sumOf(doomed, ({ size }) => size);
  if (doomed.length > 0) {
    const doomedIds = doomed.map(({ id }) => id);
    yield* deleteParts(tx, doomedIds);
    yield* removeByIds(tx, 'spoolgc_spool', 'id', doomedIds);
    yield* recordPurged(tx, doomed.length, bytes);
  }
  const lockedIds = locked.map(({ id }) => id);
  const postponed = garbage.slice(doomed.length).map(({ id }) => id);
  if (pinned.size === 0) return { messages: doomed.length, bytes, locked: lockedIds, postponed };

  for (const id of lockedIds) pinned.delete(id);
  if (postponed.length > 0 || bytes >= mostBytes)
    return { messages: doomed.length, bytes, locked: lockedIds, postponed: [...postponed, ...pinned] };
  const all = [...pinned].sort();
  const more = yield* deletePinned(
    tx,
    { garbage: all.filter((id) => got.has(id)), gone: all.filter((id) => !got.has(id)) },
    mostBytes - bytes,
  );
  return {
    messages: doomed.length + more.messages,
    bytes: bytes + more.bytes,
    locked: [...lockedIds, ...more.locked],
    postponed: more.postponed,
    nominates: more.messages > 0,
  };
}
