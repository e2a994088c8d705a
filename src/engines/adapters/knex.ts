import type { ConnectionAdapter } from '../../db/connection.js';
import { adapterOf, has, notOpen } from './adapter.js';
import { onDriver } from './on-driver.js';

interface KnexTransaction {
  readonly client: { acquireConnection(): unknown };
  isCompleted(): boolean;
}

/** A Knex transaction, as a call's `connection`. */
export const fromKnex = adapterOf('fromKnex', (trx: KnexTransaction): ConnectionAdapter => {
  return onDriver(trx, async () => {
    // Once the transaction has ended, its connection may be serving another.
    if (!has(trx, 'isCompleted') || trx.isCompleted()) throw notOpen('Knex', 'knex.transaction(...)');
    return await trx.client.acquireConnection();
  });
});
