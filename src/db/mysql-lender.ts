import { createConnection } from 'mysql2';
import type { Connection } from 'mysql2/promise';
import { settlesWithin } from '../core/time.js';
import type { MysqlAddress } from './address.js';
import { databaseFailure } from './failures.js';
import { MARK_LOAN, unlessAborted, whileLent, type Lender, type Loan } from './lender.js';
import { GOODBYE_TIMEOUT, MysqlSession } from './mysql-session.js';
import { socketOf, withOwnSockets } from './mysql-socket.js';
import { sql } from './sql.js';

/** Rolls back, and fails the queries that are pending or still to come. */
function cut(connection: Connection): void {
  socketOf(connection).destroy(new Error("The worker has ended the handler's connection."));
}

/**
 * The connections have the driver's and the server's defaults, as an application's own would.
 *
 * They come from no pool. A handler could `release()` a pool's connection with its transaction open, and a pool
 * cannot cut one that is still connecting.
 */
export class MysqlLender implements Lender {
  private readonly open = new Set<Connection>();
  private readonly idle = new Set<Connection>();

  constructor(
    private readonly address: MysqlAddress,
    private readonly mostIdle: number,
    /** Whether two statements can be sent as one. Galera would run the second after aborting the transaction. */
    private readonly takesBlocks: boolean,
  ) {}

  async lend(loan: Loan): Promise<void> {
    const [used] = this.idle;
    const connection = used ?? this.connect();
    this.idle.delete(connection);
    const session = new MysqlSession(connection, this.address.name);
    try {
      await unlessAborted(this.begin(connection, session, !used, loan), loan.abandon);
      await unlessAborted(loan.use(connection), loan.abandon);
      await unlessAborted(this.conclude(connection, session, loan), loan.abandon);
      await session.commit();
    } catch (error) {
      // The rollback frees the locks before a retry. The cut stops stray queries, and leaves a demoted server.
      if (!loan.abandon.aborted) await session.rollBack();
      cut(connection);
      throw error;
    }
    if (this.open.has(connection) && this.idle.size < this.mostIdle) this.idle.add(connection);
    else cut(connection);
  }

  async close(): Promise<void> {
    const goodbyes = [...this.idle].map((connection) => connection.end());
    await settlesWithin(Promise.allSettled(goodbyes), GOODBYE_TIMEOUT);
    for (const connection of this.open) cut(connection);
  }

  private async conclude(connection: Connection, session: MysqlSession, loan: Loan): Promise<void> {
    const release = sql`RELEASE ${MARK_LOAN}`;
    const first = this.takesBlocks ? sql`BEGIN NOT ATOMIC ${release}; ${loan.conclusion}; END` : release;
    const outcome = await whileLent(() => session.run(first));
    const { affected } = this.takesBlocks ? outcome : await session.run(loan.conclusion);
    if (affected === 0) await loan.finish(connection);
  }

  private connect(): Connection {
    const core = createConnection(withOwnSockets(this.address.options));
    const connection = core.promise();
    const forget = () => {
      this.open.delete(connection);
      this.idle.delete(connection);
    };
    core.on('error', () => {
      forget();
      cut(connection);
    });
    socketOf(connection).once('close', forget);
    this.open.add(connection);
    return connection;
  }

  private async begin(
    connection: Connection,
    session: MysqlSession,
    isNew: boolean,
    loan: Loan,
  ): Promise<void> {
    if (isNew || loan.needsCleanSession) {
      await (isNew ? connection.connect() : connection.reset()).catch((error: unknown) => {
        session.broken = true;
        throw databaseFailure(error, this.address.name);
      });
      // A reset takes MySQL back to the server's character set.
      if (!isNew) await session.run(sql`SET NAMES utf8mb4`);
      // Under an older snapshot, a renewed lease could make the acknowledgement fail.
      await session.run(sql`SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED`);
      // What a handler writes after it has swallowed a deadlock must not commit by itself.
      await session.run(sql`SET SESSION autocommit = 0, completion_type = 0`);
    }
    // Without autocommit this begins the transaction too.
    await session.run(MARK_LOAN);
  }
}
