import { idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import {
  FOR_UPDATE_SKIP_LOCKED,
  joinByKey,
  NOW,
  onConflictKeep,
  onConflictUpdate,
  onPrimaryKey,
  proposed,
} from '../../db/dialect.js';
import { byKeys, type KeyList, KEYS_PER_LIST } from '../../db/key-list.js';
import { list, raw, sql, type Sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import type { Reference } from '../../store/references.js';
import type { Receipt } from '../receipt.js';

// A subscription has a row for each delivery that may be under way. A slot is taken while the delivery that it names is
// leased, which holds across Galera nodes, and also while its row is locked: an activation's call locks it, so a call
// that the server is still running for a killed daemon counts too.

export const MOST_SLOTS = KEYS_PER_LIST;

/** The reference `r` is the delivery that has the slot `t`, and its lease stands. */
const UNDER_WAY = joinByKey(
  'left',
  'spoolgc_refs',
  'r',
  sql`r.message_id = t.message_id AND r.holder_id = t.holder_id AND r.lease_token = t.lease_token AND r.available_at > ${NOW}`,
);

function slotsOf(subscription: string, slots: readonly number[]): KeyList {
  return byKeys(
    'spoolgc_reader_slots',
    { activation: 'text', slot: 'int' },
    slots.map((slot) => [subscription, slot]),
  );
}

function* readSlots(tx: Transaction, statement: Sql): Steps<number[]> {
  return (yield* tx.rows({ slot: column.int }, statement)).map(({ slot }) => slot);
}

/** Locks up to `wanted` of the subscription's `count` slots that are free. */
export function* lockFreeSlots(
  tx: Transaction,
  subscription: string,
  count: number,
  wanted: number,
): Steps<number[]> {
  const all = yield* tx.rows(
    { slot: column.int, is_taken: column.flag },
    sql`SELECT t.slot, r.message_id IS NOT NULL AS is_taken FROM ${onPrimaryKey('spoolgc_reader_slots', 't')} ${UNDER_WAY}
        WHERE t.activation = ${subscription}`,
  );
  const known = new Map(all.map(({ slot, is_taken }) => [slot, is_taken]));
  const candidates = [...Array(count).keys()].filter((slot) => !known.get(slot));
  const missing = candidates.filter((slot) => !known.has(slot)).map((slot) => [subscription, slot]);
  yield* tx.insert(
    'spoolgc_reader_slots (activation, slot)',
    missing,
    onConflictKeep('spoolgc_reader_slots', 'slot'),
  );

  // Slots beyond the count are still taken for a while after the limit has been lowered.
  const most = Math.min(wanted, count - all.filter(({ is_taken }) => is_taken).length);
  let free: number[] = [];
  while (free.length < most && candidates.length > 0) {
    const tried = slotsOf(subscription, candidates.splice(0, most - free.length));
    const locked = yield* readSlots(tx, sql`SELECT t.slot FROM ${tried.rows} ${FOR_UPDATE_SKIP_LOCKED}`);
    if (locked.length === 0) continue;
    const stillFree = sql`SELECT t.slot FROM ${slotsOf(subscription, locked).rows} ${UNDER_WAY} WHERE r.message_id IS NULL`;
    free = free.concat(yield* readSlots(tx, stillFree));
  }
  return free;
}

/** Those of the leases that a slot still names. These slots are locked, so that no claim takes one meanwhile. */
export function* lockOwnSlots(
  tx: Transaction,
  subscription: string,
  leases: readonly Receipt[],
): Steps<Receipt[]> {
  const shape = {
    slot: column.int,
    message_id: column.nullable(column.id),
    lease_token: column.nullable(column.int),
  };
  const select = sql`SELECT t.slot, t.message_id, t.lease_token FROM`;
  const tokens = new Map(leases.map(({ messageId, token }) => [messageId, token]));
  const isOwn = ({ message_id, lease_token }: column.Row<typeof shape>) =>
    message_id !== undefined && tokens.has(message_id) && tokens.get(message_id) === lease_token;
  const all = sql`${select} ${onPrimaryKey('spoolgc_reader_slots', 't')} WHERE t.activation = ${subscription}`;
  const found = (yield* tx.fresh((own) => own.rows(shape, all))).filter(isOwn).map(({ slot }) => slot);
  if (found.length === 0) return [];
  const locked = yield* tx.rows(
    shape,
    sql`${select} ${slotsOf(subscription, found).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  const kept = new Set(locked.filter(isOwn).map(({ message_id }) => message_id));
  return leases.filter(({ messageId }) => kept.has(messageId));
}

/** For a subscription that has been removed. One that has since taken its name keeps the slots that it uses. */
export function forgetSlots(tx: Transaction, subscription: string, holderId: number): Steps<void> {
  return tx.defer(
    sql`DELETE FROM spoolgc_reader_slots WHERE activation = ${subscription} AND (holder_id IS NULL OR holder_id = ${holderId})`,
  );
}

/** Gives locked slots to deliveries that were leased together. */
export function takeSlots(
  tx: Transaction,
  subscription: string,
  slots: readonly number[],
  taken: readonly Reference[],
  token: number,
): Steps<void> {
  const assignments = ['message_id', 'holder_id', 'lease_token'].map(
    (name) => sql`${raw(name)} = ${proposed(name)}`,
  );
  return tx.insert(
    'spoolgc_reader_slots (activation, slot, message_id, holder_id, lease_token)',
    taken.map(({ message_id, holder_id }, index) => [
      subscription,
      slots[index] ?? 0,
      idBytes(message_id),
      holder_id,
      token,
    ]),
    onConflictUpdate('spoolgc_reader_slots', list(assignments)),
  );
}
