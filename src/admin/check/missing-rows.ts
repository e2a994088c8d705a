import { sumOf } from '../../core/collections.js';
import { type Id, idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { HOLDER } from '../../store/holders.js';
import { isPin } from '../../store/sharing/pins.js';
import type { PartEntry, SpoolRow } from '../../store/spool.js';

/** A missing message's row, as its references and parts tell it. Undefined if bytes are missing too. */
export function* rebuildRow(
  tx: Transaction,
  id: Id,
  found: readonly { part_no: number; bytes: number }[],
): Steps<SpoolRow | undefined> {
  const { size, created_at, topic, ordering_key } = yield* tx.onlyRow(
    {
      size: column.int,
      created_at: column.int,
      topic: HOLDER.topic,
      ordering_key: column.optionalText,
    },
    sql`SELECT MAX(r.size) AS size, MIN(r.created_at) AS created_at, MAX(h.topic) AS topic, MIN(r.ordering_key) AS ordering_key
        FROM spoolgc_refs r LEFT JOIN spoolgc_holders h ON h.id = r.holder_id WHERE r.message_id = ${idBytes(id)} AND NOT ${isPin('r')}`,
  );
  if (size !== sumOf(found, ({ bytes }) => bytes)) return undefined;
  // An empty part has no fragment.
  const parts = Array.from(
    { length: 1 + Math.max(0, ...found.map((part) => part.part_no)) },
    (_, partNo): PartEntry => {
      const bytes = found.find((part) => part.part_no === partNo)?.bytes ?? 0;
      return partNo === 0 ? [bytes] : [bytes, null, `recovered-${partNo}`];
    },
  );
  return {
    id,
    state: 'stored',
    topic: topic ?? 'recovered',
    size,
    createdAt: created_at,
    orderingKey: ordering_key,
    properties: '{}',
    parts,
  };
}
