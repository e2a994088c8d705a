import { idBytes } from '../core/ids.js';
import { SECOND } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Query } from '../db/procedures.js';
import { sql } from '../db/sql.js';
import { leaseLost } from '../delivery/acknowledge.js';
import type { Delivery } from '../delivery/delivery.js';
import { type TransactionalHandler, work } from '../delivery/work.js';
import type { Worker } from '../delivery/worker.js';
import type { Context } from '../store/context.js';
import { callOf } from './calls.js';
import type { Definitions } from './catalogue.js';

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
    maxReaders: activation.maxReaders,
    needsCleanSession: true,
  });
}
