import type { Client } from 'pg';
import { hasCode } from '../../core/errors.js';
import { SECOND, settlesWithin } from '../../core/time.js';
import * as column from '../../db/columns.js';
import { IDLE_TIMEOUT } from '../../db/database.js';
import {
  handlerEndedTransaction,
  throwIfAborted,
  unlessAborted,
  type HandlerAttempt,
  type HandlerTransactions,
} from '../../db/handler-transactions.js';
import { sql } from '../../db/sql.js';
import { GOODBYE_TIMEOUT } from '../silence.js';
import { postgresFailure } from './errors.js';
import type { ServerDatabase } from './server.js';
import { PostgresSession, socketOf } from './session.js';

/** It vanishes with the transaction. A savepoint would too, but would give each handler a subtransaction. */
export const MARK = sql`SET LOCAL spoolgc.handler = 'on'`;
const IS_MARKED = sql`current_setting('spoolgc.handler', true) = 'on'`;

/** Rolls back, and fails the queries that are pending or still to come. */
function cut(client: Client): void {
  socketOf(client).destroy(new Error("The worker has ended the handler's connection."));
}

/**
 * The connections have the driver's and the server's defaults, as an application's own would. They come from no
 * pool, since a handler could release a pool's connection with its transaction open.
 */
export class PostgresHandlerTransactions implements HandlerTransactions {
  private readonly open = new Set<Client>();
  private idle: Client[] = [];

  constructor(
    private readonly db: ServerDatabase,
    private readonly mostIdle: number,
  ) {}

  async run(attempt: HandlerAttempt): Promise<void> {
    const used = this.idle.pop();
    const client = used ?? (await this.connectFor(attempt));
    const session = new PostgresSession(client, { store: this.db.name, renderer: this.db.renderer });
    const run = async () => {
      // Behind a pooler, this would reach some other session.
      if (used && attempt.needsCleanSession && this.db.server.isDirect) await session.run(sql`DISCARD ALL`);
      // Under an older snapshot, a renewed lease would make the acknowledgement fail.
      await session.queue(sql`BEGIN ISOLATION LEVEL READ COMMITTED`);
      await session.run(MARK);
      throwIfAborted(attempt.abandon);
      await attempt.use(client);
      throwIfAborted(attempt.abandon);
      if (await this.conclude(session, attempt)) return;
      await attempt.finish(client);
    };
    try {
      await unlessAborted(run(), attempt.abandon);
      await session.commit();
    } catch (error) {
      // The rollback frees the locks before a retry. The cut stops stray queries, and leaves a demoted server.
      if (!attempt.abandon.reason) await session.rollBack();
      cut(client);
      throw error;
    }
    if (this.open.has(client) && this.idle.length < this.mostIdle) this.idle.push(client);
    else void client.end();
  }

  async close(): Promise<void> {
    await settlesWithin(Promise.allSettled(this.idle.map((client) => client.end())), GOODBYE_TIMEOUT);
    for (const client of this.open) cut(client);
  }

  /** Whether the conclusion changed a row. */
  private async conclude(session: PostgresSession, { conclusion }: HandlerAttempt): Promise<boolean> {
    const statement = sql`WITH concluded AS (${conclusion} AND ${IS_MARKED} RETURNING 1)
      SELECT ${IS_MARKED} AS is_marked, (SELECT COUNT(*) FROM concluded) AS changed`;
    const { rows } = await session.run(statement).catch((cause: unknown) => {
      throw hasCode(cause, 'INVALID_CONNECTION') ? handlerEndedTransaction(cause) : cause;
    });
    if (!rows[0]?.is_marked) throw handlerEndedTransaction();
    return column.flag(rows[0].changed);
  }

  private connectFor({ abandon }: HandlerAttempt): Promise<Client> {
    const connecting = this.connect();
    return unlessAborted(connecting, abandon).catch((error: unknown) => {
      connecting.then(cut, () => undefined);
      throw error;
    });
  }

  private async connect(): Promise<Client> {
    const client = await this.db.connector.connect().catch((error: unknown) => {
      throw postgresFailure(error, this.db.name);
    });
    const forget = () => {
      this.open.delete(client);
      this.idle = this.idle.filter((other) => other !== client);
    };
    // Each idle connection is a process on the server, and an activation may have had a hundred readers.
    socketOf(client)
      .setTimeout(IDLE_TIMEOUT * SECOND)
      .on('timeout', () => {
        if (!this.idle.includes(client)) return;
        forget();
        void client.end();
      });
    this.open.add(client.on('error', forget).once('end', forget));
    return client;
  }
}
