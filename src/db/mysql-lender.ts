import { createPool, type Pool } from 'mysql2/promise';
import { hasCode } from '../core/errors.js';
import { settlesWithin } from '../core/time.js';
import type { MysqlAddress } from './address.js';
import { databaseFailure } from './failures.js';
import { endedByBorrower, unlessAborted, type Lender, type Loan } from './lender.js';
import { MysqlSession, socketOf } from './mysql-session.js';
import { sql } from './sql.js';

/** The connections have the driver's and the server's defaults, as an application's own would. */
export class MysqlLender implements Lender {
  private readonly pool: Pool;
  private readonly sockets = new Set<{ destroy(): void }>();

  constructor(
    private readonly address: MysqlAddress,
    connections: number,
  ) {
    this.pool = createPool({ ...address.options, connectionLimit: connections, enableKeepAlive: true });
  }

  async lend(loan: Loan): Promise<void> {
    const connection = await this.pool.getConnection().catch((error: unknown) => {
      throw databaseFailure(error, this.address.name);
    });
    const socket = socketOf(connection);
    const session = new MysqlSession(connection, this.address.name);
    try {
      if (!this.sockets.has(socket)) {
        this.sockets.add(socket.once('close', () => this.sockets.delete(socket)));
        // Under an older snapshot, a renewed lease could make the acknowledgement fail.
        await session.run(sql`SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED`);
        // What a handler writes after it has swallowed a deadlock must not commit by itself.
        await session.run(sql`SET SESSION autocommit = 0, completion_type = 0`);
      }
      await session.run(sql`START TRANSACTION`);
      await session.run(sql`SAVEPOINT spoolgc_loan`);
      await unlessAborted(loan.use(connection), loan.abandon);
      await session.run(sql`RELEASE SAVEPOINT spoolgc_loan`).catch((error: unknown) => {
        throw hasCode(error, 'DATABASE_ERROR') ? endedByBorrower(error) : error;
      });
      await unlessAborted(loan.finish(connection), loan.abandon);
      await session.commit();
      connection.release();
    } catch (error) {
      // Ending the connection rolls back, stops a handler's stray queries, and leaves a demoted server.
      if (!loan.abandon.aborted) await session.rollBack();
      connection.destroy();
      socket.destroy();
      throw error;
    }
  }

  async close(): Promise<void> {
    await settlesWithin(this.pool.end(), 500);
    for (const socket of this.sockets) socket.destroy();
  }
}
