import { idBytes } from '../core/ids.js';
import { SECOND } from '../core/time.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED, joinByKey, NOW } from '../db/dialect.js';
import { byKeys } from '../db/key-list.js';
import type { Query } from '../db/procedures.js';
import { sql } from '../db/sql.js';
import { leaseLost } from '../delivery/acknowledge.js';
import type { Delivery } from '../delivery/delivery.js';
import type { Gate } from '../delivery/source.js';
import { work, type TransactionalHandler } from '../delivery/work.js';
import type { Worker } from '../delivery/worker.js';
import type { Context } from '../store/context.js';
import { callOf } from './calls.js';
import type { Definitions } from './catalogue.js';

// An activation has a row for each reader that it may have. A slot is taken while the delivery that it names is
// leased, which holds across Galera nodes, and also while its row is locked: the call's own transaction locks it,
// so a call that the server is still running for a killed daemon counts too.

/** The reference `r` is the delivery that has the slot `t`, and its lease stands. */
const IS_UNDER_WAY = sql`r.message_id = t.message_id AND r.holder_id = t.holder_id AND r.lease_token = t.lease_token
  AND r.available_at > ${NOW}`;

function slotsOf(activation: string, slots: readonly number[]) {
  return byKeys(
    'spoolgc_reader_slots',
    { activation: 'text', slot: 'int' },
    slots.map((slot) => [activation, slot]),
  );
}

function slotGate(activation: string, maxReaders: number): Gate {
  return function* (tx, wanted, take) {
    const all = slotsOf(activation, [...Array(maxReaders).keys()]);
    const unlocked = yield* tx.rows(
      { slot: column.int },
      sql`SELECT t.slot FROM ${all.rows} ${FOR_UPDATE_SKIP_LOCKED}`,
    );
    const free = yield* tx.rows(
      { slot: column.int },
      sql`SELECT t.slot FROM ${
        slotsOf(
          activation,
          unlocked.map(({ slot }) => slot),
        ).rows
      }
          ${joinByKey('left', 'spoolgc_refs', 'r', IS_UNDER_WAY)}
          WHERE r.message_id IS NULL`,
    );
    if (free.length === 0) return { deliveries: [], more: false };
    const claimed = yield* take(Math.min(wanted, free.length));
    for (const [index, { lease }] of claimed.deliveries.entries()) {
      const taken = sql`message_id = ${idBytes(lease.messageId)}, holder_id = ${lease.holderId}, lease_token = ${lease.token}`;
      yield* tx.defer(slotsOf(activation, [free[index]?.slot ?? 0]).update(tx.db, taken));
    }
    return claimed;
  };
}

/** Returns the activation as it is now, unless it has been removed: a change may have dropped the wrapper that it had. */
async function lockSlot(
  query: Query,
  activation: string,
  { lease }: Delivery,
): Promise<Definitions['activation'] | undefined> {
  const isOurs = sql`activation = ${activation} AND message_id = ${idBytes(lease.messageId)} AND lease_token = ${lease.token}`;
  // Found first and then locked by its key, or it would wait for the other readers' slots.
  const [found] = await query(
    sql`SELECT slot, (SELECT definition FROM spoolgc_catalogue WHERE kind = 'activation' AND name = ${activation}) AS definition
        FROM spoolgc_reader_slots WHERE ${isOurs}`,
  );
  const locked =
    found &&
    (await query(
      sql`SELECT slot FROM spoolgc_reader_slots WHERE slot = ${column.int(found.slot)} AND ${isOurs} FOR UPDATE`,
    ));
  if (!locked?.length) throw leaseLost([lease], 'Its reader slot has gone to another.');
  return column.nullable(column.json<Definitions['activation']>())(found?.definition);
}

/** Calls the activation's procedure or statement for each message, in the transaction that acknowledges it. */
export function startReaders(store: Context, name: string, activation: Definitions['activation']): Worker {
  const handler: TransactionalHandler = async (delivery, { connection }) => {
    const lock = (query: Query) => lockSlot(query, name, delivery);
    await store.db.procedures.call(connection, { name, target: activation }, await callOf(delivery), lock);
  };
  const options = {
    transactional: true,
    concurrency: activation.maxReaders,
    stopTimeout: 4 * SECOND,
  };
  return work(store, name, handler, options, {
    gate: slotGate(name, activation.maxReaders),
    needsCleanSession: true,
  });
}
