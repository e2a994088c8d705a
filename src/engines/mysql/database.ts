import type { Duplex } from 'node:stream';
import type { Pool, PoolConnection } from 'mysql2/promise';
import { hasCode } from '../../core/errors.js';
import type { Id } from '../../core/ids.js';
import { KiB, MiB, SMALLEST_PACKET } from '../../core/limits.js';
import { settlesWithin } from '../../core/time.js';
import {
  DEFAULT_PATIENCE,
  type Address,
  type Engine,
  type Operation,
  type TransactionOptions,
} from '../../db/database.js';
import type { HandlerTransactions } from '../../db/handler-transactions.js';
import { InFlight } from '../../db/in-flight.js';
import type { Joining } from '../../db/joining.js';
import type { Maintenance } from '../../db/maintenance.js';
import type { Procedures } from '../../db/procedures.js';
import { retrying } from '../../db/retry.js';
import { raw } from '../../db/sql.js';
import { perform } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import {
  CONNECT_TIMEOUT,
  DEFAULT_CONNECTIONS,
  onLiveConnection,
  POOL_IDLE_TIMEOUT,
  type Connections,
} from '../pool.js';
import { GOODBYE_TIMEOUT, MAINTENANCE_SILENCE_LIMIT } from '../silence.js';
import type { MysqlAddress } from './address.js';
import { mysqlDialect } from './dialect.js';
import { loadMysqlDriver, mysqlDriver } from './driver.js';
import { mysqlFailure } from './errors.js';
import { MysqlHandlerTransactions } from './handler-transactions.js';
import { MysqlJoining } from './joining.js';
import { MysqlMaintenance } from './maintenance.js';
import { readMysqlPlace } from './place.js';
import { MysqlProcedures } from './procedures.js';
import { prepareSession, type Server, type ServerDatabase } from './server.js';
import { MysqlSession } from './session.js';
import { socketOf, withOwnSockets } from './socket.js';

/** What begins each kind of use. */
const USES = {
  single: [],
  maintenance: [],
  transaction: ['START TRANSACTION'],
  snapshot: [
    'SET TRANSACTION ISOLATION LEVEL REPEATABLE READ',
    'START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY',
  ],
};
type Use = keyof typeof USES;

export const MYSQL: Engine = {
  name: 'mysql',
  dialect: mysqlDialect,
  hasOneWriter: false,
  locksOnlyResults: false,
  keepsDeadRows: false,
  // REPEATABLE READ is the server's default.
  callersIsolation: { hasOldSnapshot: true, locksGaps: true, hidesNewerRows: false },
  hasRoutines: true,
  schemaPreamble: '',
  withoutStore: 'STORE_NOT_FOUND',
};

export class MysqlDatabase implements ServerDatabase {
  readonly engine = MYSQL;
  readonly maintenance: Maintenance = new MysqlMaintenance(this, (address) => new MysqlDatabase(address, 2));
  readonly procedures: Procedures = new MysqlProcedures(this);
  readonly name: string;
  /** As the newest connection found it. */
  server: Server = {
    isMariaDb: true,
    isCluster: false,
    logsDeletedRows: false,
    packetBytes: SMALLEST_PACKET,
  };
  private readonly pool: Pool;
  private readonly connections: Connections<PoolConnection>;
  private readonly inFlight = new InFlight();
  private readonly sockets = new Set<Duplex>();
  private readonly prepared = new WeakMap<object, Server>();

  constructor(
    readonly address: MysqlAddress,
    limit = DEFAULT_CONNECTIONS,
  ) {
    this.name = address.name;
    this.pool = mysqlDriver()
      .createPool({
        ...withOwnSockets(address.options, (socket) => this.track(socket)),
        connectTimeout: CONNECT_TIMEOUT,
        connectionLimit: limit,
        // The pool closes idle connections only if maxIdle is below its limit.
        maxIdle: limit - 1,
        gracefulEnd: true,
        idleTimeout: POOL_IDLE_TIMEOUT,
        multipleStatements: true,
        flags: ['-LOCAL_FILES'],
        trace: false,
      })
      .promise();
    this.connections = {
      limit,
      take: () => this.take(),
      isNew: ({ connection }) => !this.prepared.has(connection),
    };
  }

  static async open(address: MysqlAddress, options: Parameters<Address['open']>[0]): Promise<MysqlDatabase> {
    await loadMysqlDriver();
    const db = new MysqlDatabase(address, options.connections ?? address.connections);
    try {
      if (options.mayCreate) await db.createIfMissing();
      return db;
    } catch (error) {
      await db.close();
      throw mysqlFailure(error, db.name);
    }
  }

  /** MariaDB takes a third less time for a plain list than for a join. */
  get prefersPlainLists(): boolean {
    return this.server.isMariaDb;
  }

  get logsDeletedRows(): boolean {
    return this.server.logsDeletedRows;
  }

  get isCluster(): boolean {
    return this.server.isCluster;
  }

  get statementBytes(): number {
    return Math.min(this.server.packetBytes - 64 * KiB, 4 * MiB);
  }

  transaction<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.use('transaction', operation, options.patience);
  }

  autocommit<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.use('single', operation, options.patience);
  }

  maintain<T>(operation: Operation<T>): Promise<T> {
    return this.use('maintenance', operation);
  }

  read<T>(operation: Operation<T>): Promise<T> {
    return this.use('single', operation);
  }

  snapshot<T>(operation: Operation<T>): Promise<T> {
    return this.use('snapshot', operation);
  }

  handlerTransactions(concurrency: number): HandlerTransactions {
    return new MysqlHandlerTransactions(this.address, concurrency, this.server.isMariaDb && !this.isCluster);
  }

  async joining(storedId: Id): Promise<Joining> {
    // In a transaction, which a proxy sends to the primary.
    return new MysqlJoining(this, storedId, await this.transaction(readMysqlPlace));
  }

  private async createIfMissing(): Promise<void> {
    try {
      await this.read(function* () {});
    } catch (error) {
      if (!hasCode(error, 'STORE_NOT_FOUND')) throw error;
      const { database, ...server } = this.address.options;
      const connection = mysqlDriver()
        .createConnection(withOwnSockets(server))
        .on('error', () => undefined)
        .promise();
      try {
        await connection.query(`CREATE DATABASE IF NOT EXISTS ${mysqlDriver().escapeId(database, true)}`);
      } finally {
        await connection.end().catch(() => undefined);
      }
    }
  }

  async close(): Promise<void> {
    await this.inFlight.close();
    await settlesWithin(this.pool.end(), GOODBYE_TIMEOUT);
    // A silent server never closes its end, which would keep the process alive.
    for (const socket of this.sockets) socket.destroy();
  }

  private track(socket: Duplex): void {
    this.sockets.add(socket.once('close', () => this.sockets.delete(socket)));
  }

  private use<T>(use: Use, operation: Operation<T>, patience = DEFAULT_PATIENCE): Promise<T> {
    const once = () =>
      onLiveConnection(this.connections, (connection) => this.attempt(connection, use, operation));
    return this.inFlight.track(() => (use === 'maintenance' ? once() : retrying(once, patience)));
  }

  private async take(): Promise<PoolConnection> {
    this.inFlight.refuseIfCutOff();
    return this.pool.getConnection().catch((error: unknown) => {
      this.inFlight.refuseIfCutOff();
      throw mysqlFailure(error, this.name);
    });
  }

  private async attempt<T>(connection: PoolConnection, use: Use, operation: Operation<T>): Promise<T> {
    const begin = USES[use];
    const session = new MysqlSession(
      connection,
      this.name,
      use === 'maintenance' ? MAINTENANCE_SILENCE_LIMIT : undefined,
    );
    const socket = socketOf(connection);
    try {
      if (!this.prepared.has(connection.connection)) {
        this.server = await prepareSession(session);
        this.prepared.set(connection.connection, this.server);
      }
      session.mayQueue = this.prepared.get(connection.connection)?.isCluster === false;
      if (begin.length === 0) {
        return await perform(
          operation(new Transaction(this, { run: (statement) => session.run(statement) })),
        );
      }
      for (const statement of begin) await session.queue(raw(statement));
      const result = await perform(operation(new Transaction(this, session)));
      await (use === 'transaction' ? session.commit() : session.rollBack());
      return result;
    } catch (error) {
      // A session that was refused, as for an expired password, stays so after the cause is gone.
      if (!this.prepared.has(connection.connection)) session.broken = true;
      if (begin.length > 0) await session.rollBack();
      throw error;
    } finally {
      if (session.broken || use === 'maintenance') {
        connection.destroy();
        socket.destroy();
      } else {
        connection.release();
      }
    }
  }
}
