import type { Connection } from 'mysql2/promise';
import { settlesWithin } from '../../core/time.js';
import {
  MARK_TRANSACTION,
  throwIfAborted,
  unlessAborted,
  unlessEnded,
  type HandlerAttempt,
  type HandlerTransactions,
} from '../../db/handler-transactions.js';
import { frequent, sql } from '../../db/sql.js';
import { GOODBYE_TIMEOUT } from '../silence.js';
import type { MysqlAddress } from './address.js';
import { mysqlDriver } from './driver.js';
import { mysqlFailure } from './errors.js';
import { MysqlSession } from './session.js';
import { socketOf, withOwnSockets } from './socket.js';

const RELEASE_MARK = sql`RELEASE ${MARK_TRANSACTION}`;
/** Milliseconds for which a mark that was set with the last commit serves the next attempt. */
const MARK_LASTS = 50;

type Concluded = 'committed' | 'changed' | 'no row changed';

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
export class MysqlHandlerTransactions implements HandlerTransactions {
  private readonly open = new Set<Connection>();
  /** With each, when its next transaction was marked. */
  private readonly idle = new Map<Connection, number>();

  constructor(
    private readonly address: MysqlAddress,
    private readonly mostIdle: number,
    /** Whether statements can be sent as a block. Galera would run the rest after aborting the transaction. */
    private readonly takesBlocks: boolean,
  ) {}

  async run(attempt: HandlerAttempt): Promise<void> {
    const [used, markedAt = -Infinity] = [...this.idle].at(-1) ?? [];
    const connection = used ?? this.connect();
    this.idle.delete(connection);
    const session = new MysqlSession(connection, this.address.name);
    // After a longer rest the mark is also what finds a dead connection, before that costs an attempt.
    const mustBegin = attempt.needsCleanSession === true || performance.now() - markedAt > MARK_LASTS;
    const run = async () => {
      if (mustBegin) await this.begin(connection, session, !used, attempt);
      throwIfAborted(attempt.abandon);
      await attempt.use(connection);
      throwIfAborted(attempt.abandon);
      const concluded = await this.conclude(session, attempt);
      if (concluded === 'no row changed') await attempt.finish(connection);
      return concluded;
    };
    let isCommitted;
    try {
      isCommitted = (await unlessAborted(run(), attempt.abandon)) === 'committed';
      if (!isCommitted) await session.commit();
    } catch (error) {
      // The rollback frees the locks before a retry. The cut stops stray queries, and leaves a demoted server.
      if (!attempt.abandon.reason) await session.rollBack();
      cut(connection);
      throw error;
    }
    if (this.open.has(connection) && this.idle.size < this.mostIdle)
      this.idle.set(connection, isCommitted ? performance.now() : -Infinity);
    else cut(connection);
  }

  async close(): Promise<void> {
    const goodbyes = [...this.idle.keys()].map((connection) => connection.end());
    await settlesWithin(Promise.allSettled(goodbyes), GOODBYE_TIMEOUT);
    for (const connection of this.open) cut(connection);
  }

  /** A block also commits, and marks the next transaction, in the same round trip. */
  private async conclude(session: MysqlSession, { conclusion }: HandlerAttempt): Promise<Concluded> {
    if (this.takesBlocks) {
      const block = sql`BEGIN NOT ATOMIC ${RELEASE_MARK}; ${conclusion}; IF ROW_COUNT() > 0 THEN COMMIT; ${MARK_TRANSACTION}; END IF; END`;
      const { affected } = await unlessEnded(() => session.commit(frequent(block)));
      return affected > 0 ? 'committed' : 'no row changed';
    }
    await unlessEnded(() => session.run(RELEASE_MARK));
    return (await session.run(conclusion)).affected > 0 ? 'changed' : 'no row changed';
  }

  private connect(): Connection {
    const core = mysqlDriver().createConnection(withOwnSockets(this.address.options));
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
    attempt: HandlerAttempt,
  ): Promise<void> {
    if (isNew || attempt.needsCleanSession) {
      await (isNew ? connection.connect() : connection.reset()).catch((error: unknown) => {
        session.broken = true;
        throw mysqlFailure(error, this.address.name);
      });
      // A reset takes MySQL back to the server's character set.
      if (!isNew) await session.run(sql`SET NAMES utf8mb4`);
      // Under an older snapshot, a renewed lease could make the acknowledgement fail.
      await session.run(sql`SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED`);
      // What a handler writes after it has swallowed a deadlock must not commit by itself.
      await session.run(sql`SET SESSION autocommit = 0, completion_type = 0`);
    }
    // Without autocommit this begins the transaction too.
    await session.run(MARK_TRANSACTION);
  }
}
