import { type Id, idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { NOTHING, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { BODY } from './message.js';
import { type DeliveryTerms, type PartEntry, PARTS, spoolOf, wholeSize } from './spool.js';

// A message's terms stand in the spool's list of parts, at the end of the body's entry. So they are written, copied
// and purged with it, and a plain message has none.

export function withTerms(parts: readonly PartEntry[], terms: DeliveryTerms): readonly PartEntry[] {
  const [[size, contentType = null, , earlier, origin], ...others] = parts as [PartEntry, ...PartEntry[]];
  const hasTerms = Object.values(terms).some((term) => term !== undefined);
  if (!hasTerms && !earlier) return parts;
  if (origin) return [[size, contentType, BODY, hasTerms ? terms : null, origin], ...others];
  return [hasTerms ? [size, contentType, BODY, terms] : [size, contentType], ...others];
}

export function isCancelledFor({ isCancelled, cancelledFor = [] }: DeliveryTerms, holderId: number): boolean {
  return isCancelled ?? cancelledFor.includes(holderId);
}

/** Sets the terms of a message whose row this transaction has locked. */
export function* writeTerms(
  tx: Transaction,
  { id, parts }: { id: Id; parts: readonly PartEntry[] },
  terms: DeliveryTerms,
): Steps<void> {
  const changed = withTerms(parts, terms);
  if (changed !== parts)
    yield* tx.defer(
      sql`UPDATE spoolgc_spool SET parts = ${JSON.stringify(changed)} WHERE id = ${idBytes(id)}`,
    );
}

const TERMED = {
  id: column.id,
  topic: column.text,
  created_at: column.int,
  ordering_key: column.optionalText,
  parts: PARTS,
};

export type Termed = column.Row<typeof TERMED> & { readonly size: number; readonly terms: DeliveryTerms };

/** Those of the messages that are stored. In an old snapshot they must be locked already, by `touchMessages`. */
export function* readTerms(tx: Transaction, ids: readonly Id[]): Steps<Termed[]> {
  if (ids.length === 0) return [];
  const rows = yield* tx.rows(
    TERMED,
    sql`SELECT t.id, t.topic, t.created_at, t.ordering_key, t.parts FROM ${spoolOf(ids).rows}
        WHERE t.state = 'stored' ${tx.hasOldSnapshot ? FOR_UPDATE : NOTHING}`,
  );
  return rows.map((row) => ({ ...row, size: wholeSize(row.parts), terms: row.parts[0]?.[3] ?? {} }));
}
