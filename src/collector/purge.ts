import type { Run } from '../batch/run.js';
import { sumOf, takeWithin } from '../core/collections.js';
import { HIGHEST_ID, type Id, LOWEST_ID } from '../core/ids.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { LEDGER } from '../store/ledger/ledger.js';
import { keyOf, pack, packedByKeys, type PackedKey, unpack } from '../store/ledger/packed.js';
import { anythingIsShared } from '../store/sharing/shares.js';
import { deleteUnreferenced } from './delete-messages.js';
import { deleteRange } from './delete-range.js';
import { fairShare, lockPackedRows, sweepPacked } from './sweep-packed.js';

export interface Purged {
  messages: number;
  bytes: number;
}

/** A row of zero_sum, with those of its messages that were locked when this sweep tried them. */
type Nomination = PackedKey & { readonly tried?: ReadonlySet<Id> };

const ZERO_SUM = LEDGER.zeroSum;

/** Below this many messages, trying a range costs more than it saves. */
const FEWEST_FOR_RANGE = 64;

/** Batches that have tried a range. One that runs again met a writer, and goes by keys. */
const rangeTried = new WeakSet<Nomination[]>();

function* purgeBatch(tx: Transaction, keys: Nomination[], limits: { rows: number; bytes: number }) {
  const taken = takeWithin(keys, limits.rows, (key) => key.id_count);
  const { rows, locked } = yield* lockPackedRows(tx, ZERO_SUM, taken, {});

  const count = sumOf(rows, (row) => row.id_count);
  if (count >= FEWEST_FOR_RANGE && count <= limits.rows && !rangeTried.has(keys)) {
    rangeTried.add(keys);
    const ends = rows.flatMap((row) => [row.lowest_id, row.highest_id]).sort();
    const range = { lowest: ends[0] ?? HIGHEST_ID, highest: ends.at(-1) ?? LOWEST_ID };
    const deleted = yield* deleteRange(tx, range, { rows: count, bytes: limits.bytes });
    if (deleted) {
      yield* tx.defer(packedByKeys(ZERO_SUM, rows).remove);
      return { ...deleted, nominates: false, locked, remaining: keys.slice(taken.length) };
    }
  }

  const nominations = rows.map((row) => ({ key: row, ids: unpack(row.ids) }));

  const tried = new Set(taken.flatMap((key) => [...(key.tried ?? [])]));
  const untried = [...new Set(nominations.flatMap(({ ids }) => ids))].filter((id) => !tried.has(id)).sort();
  const deleted = yield* deleteUnreferenced(tx, untried.slice(0, limits.rows), limits.bytes);
  for (const id of deleted.locked) tried.add(id);
  const unsettled = new Set([...tried, ...deleted.postponed, ...untried.slice(limits.rows)]);

  const finished: PackedKey[] = [];
  const unfinished: Nomination[] = [];
  for (const { key, ids } of nominations) {
    const left = unsettled.size > 0 ? ids.filter((id) => unsettled.has(id)) : [];
    if (left.length === 0) {
      finished.push(key);
      continue;
    }
    // The row keeps its key, so a purge that is waiting for it finds what is left.
    if (left.length < ids.length) {
      yield* tx.defer(
        packedByKeys(ZERO_SUM, [key]).update(tx.db, sql`id_count = ${left.length}, ids = ${pack(left)}`),
      );
    }
    const rest = { ...keyOf(key), id_count: left.length };
    if (left.every((id) => tried.has(id))) locked.push(rest);
    else unfinished.push({ ...rest, tried: new Set(left.filter((id) => tried.has(id))) });
  }
  if (finished.length > 0) yield* tx.defer(packedByKeys(ZERO_SUM, finished).remove);
  return { ...deleted, locked, remaining: [...unfinished, ...keys.slice(taken.length)] };
}

/** Deletes the messages that zero_sum lists and that have no reference, and the nominations that it read. */
export async function purgeNominated(run: Run, onProgress?: (purged: Purged) => void): Promise<Purged> {
  const purged: Purged = { messages: 0, bytes: 0 };
  let averageSize = 1;
  let nominatingBatches = 0;
  // Locking many more large messages than the batch has room for would be wasted.
  const limits = () => ({
    rows: Math.min(run.batchSize.rows, run.mostDeleted, Math.ceil(run.batchSize.bytes / averageSize)),
    bytes: run.batchSize.bytes,
  });
  const sweepOnce = () =>
    sweepPacked(run, ZERO_SUM, {
      rowsAre: 'messages that look free, or their rows of zero_sum',
      share: (keys) => takeWithin(keys, fairShare(run, keys, limits().rows), (key) => key.id_count),
      work: (tx, keys) => purgeBatch(tx, keys, limits()),
      committed({ messages, bytes, nominates }) {
        if (nominates) nominatingBatches++;
        // The estimate fades, or one large message would leave the false nominations behind it a batch each.
        averageSize = Math.max(1, messages > 0 ? bytes / messages : averageSize / 2);
        if (messages === 0 && bytes === 0) return;
        run.deleted(messages, bytes);
        purged.messages += messages;
        purged.bytes += bytes;
        onProgress?.({ ...purged });
      },
    });
  await sweepOnce();
  // A message that shared a part nominates the part's origin as it goes, here or in another collector, behind the sweep.
  if (nominatingBatches > 0 || (await run.db.read(anythingIsShared))) await sweepOnce();
  return purged;
}
