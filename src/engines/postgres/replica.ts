import type { Client } from 'pg';
import { settlesWithin } from '../../core/time.js';
import type { Operation } from '../../db/database.js';
import { perform } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { GOODBYE_TIMEOUT } from '../silence.js';
import type { PostgresAddress } from './address.js';
import { Connector } from './connector.js';
import { postgresFailure } from './errors.js';
import type { ServerDatabase } from './server.js';
import { PostgresSession } from './session.js';

/** One connection to a replica, which is opened when it is needed, and again after any failure. */
export class ReplicaConnection {
  private connector: Connector | undefined;
  private client: Client | undefined;

  constructor(
    private readonly db: ServerDatabase,
    private readonly address: PostgresAddress,
  ) {}

  /** A replica has all of its primary's databases, so `database` serves if the address names none. */
  async read<T>(database: string, operation: Operation<T>): Promise<T> {
    const { address, db } = this;
    try {
      const config = { ...address.config, database: address.config.database || database };
      this.connector ??= await Connector.for({ ...address, config });
      this.client ??= (await this.connector.connect()).once('end', () => (this.client = undefined));
      const session = new PostgresSession(this.client, { store: address.name, renderer: db.renderer });
      return await perform(operation(new Transaction(db, session)));
    } catch (error) {
      this.cut();
      throw postgresFailure(error, address.name);
    }
  }

  cut(): void {
    this.connector?.cutAll();
    [this.connector, this.client] = [undefined, undefined];
  }

  async close(): Promise<void> {
    if (this.client) await settlesWithin(this.client.end(), GOODBYE_TIMEOUT);
    // The connector stays, since it opens no more.
    this.connector?.cutAll();
  }
}
