import { takeWithin } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { pack, packedByKeys, unpack, type PackedKey } from '../store/packed.js';
import { deleteUnreferenced } from './delete-messages.js';
import type { Run } from './run.js';
import { lockPackedRows, sweepPacked } from './sweep-packed.js';

export interface Purged {
  messages: number;
  bytes: number;
}

/** A row of zero_sum, with those of its messages that were locked when this sweep tried them. */
type Nomination = PackedKey & { readonly tried?: ReadonlySet<Id> };

function* purgeBatch(tx: Transaction, keys: Nomination[], limits: { rows: number; bytes: number }) {
  const taken = takeWithin(keys, limits.rows, (key) => key.id_count);
  const { rows, locked } = yield* lockPackedRows(tx, 'spoolgc_zero_sum', taken, {});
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
      yield* tx.write(
        packedByKeys('spoolgc_zero_sum', [key]).update(sql`id_count = ${left.length}, ids = ${pack(left)}`),
      );
    }
    const rest = { lowest_id: key.lowest_id, nonce: key.nonce, id_count: left.length };
    if (left.every((id) => tried.has(id))) locked.push(rest);
    else unfinished.push({ ...rest, tried: new Set(left.filter((id) => tried.has(id))) });
  }
  if (finished.length > 0) yield* tx.write(packedByKeys('spoolgc_zero_sum', finished).remove);
  return { ...deleted, locked, remaining: [...unfinished, ...keys.slice(taken.length)] };
}

/** Deletes the messages that zero_sum lists and that have no reference, and the nominations that it read. */
export async function purgeNominated(run: Run, onProgress?: (purged: Purged) => void): Promise<Purged> {
  const purged: Purged = { messages: 0, bytes: 0 };
  let averageSize = 1;
  await sweepPacked(run, 'spoolgc_zero_sum', {
    rowsAre: 'messages that look free, or their rows of zero_sum',
    work(tx, keys) {
      const { rows, bytes } = run.pace;
      // Locking many more large messages than the batch has room for would be wasted.
      return purgeBatch(tx, keys, { rows: Math.min(rows, Math.ceil(bytes / averageSize)), bytes });
    },
    committed({ messages, bytes }) {
      // The estimate fades, or one large message would leave the false nominations behind it a batch each.
      averageSize = Math.max(1, messages > 0 ? bytes / messages : averageSize / 2);
      if (messages === 0) return;
      purged.messages += messages;
      purged.bytes += bytes;
      onProgress?.({ ...purged });
    },
  });
  return purged;
}
