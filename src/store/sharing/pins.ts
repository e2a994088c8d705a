import { randomInt } from 'node:crypto';
import { type Id, idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { byIds } from '../../db/key-list.js';
import { raw, type Sql, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { RELEASED } from '../ordering/queues.js';
import { messageIds, UNBOOKED } from '../references.js';

// A pin is a row of refs that belongs to no holder. Every origin of a shared part has one, and so has every message
// that shares. Any purge, even that of 0.1.0, takes it for a reference and deletes nothing; ours then goes on to look
// at the shares. So the purge of all other messages need not know of sharing. A pin is marked as released and unbooked,
// which keeps it out of reports and usage figures, and it stays until all that it stands for is deleted.

/** A condition on the reference `alias`. */
export function isPin(alias: string): Sql {
  return sql`${raw(alias)}.holder_id < 0`;
}

const HOLDER_IDS = 2 ** 31 - 1;
/**
 * Starts at random, so that open transactions that pin the same message do not wait for each other. Then it counts,
 * since a caller's transaction pins it again with every call, and must not draw a number twice.
 */
let lastPin = randomInt(HOLDER_IDS);

export function insertPins(tx: Transaction, ids: readonly Id[]): Steps<void> {
  lastPin = (lastPin % HOLDER_IDS) + 1;
  const rows = ids.map((id) => [idBytes(id), -lastPin, 'held', 1, 1, UNBOOKED, 0, RELEASED]);
  return tx.insert(
    'spoolgc_refs (message_id, holder_id, state, available_at, is_local, size, created_at, lease_token)',
    rows,
  );
}

export function* pinnedAmong(tx: Transaction, ids: readonly Id[]): Steps<Set<Id>> {
  if (ids.length === 0) return new Set();
  const rows = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT t.message_id FROM ${byIds('spoolgc_refs', 'message_id', ids).rows} WHERE ${isPin('t')}`,
  );
  return new Set(messageIds(rows));
}

export function* deletePins(tx: Transaction, ids: readonly Id[]): Steps<void> {
  // Spelt so that the index of the holders is of no use.
  if (ids.length > 0)
    yield* tx.defer(byIds('spoolgc_refs', 'message_id', ids).removeIf(sql`holder_id - 1 < -1`));
}
