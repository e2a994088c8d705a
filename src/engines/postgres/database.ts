import type { Client, Pool, PoolClient } from 'pg';
import { hasCode } from '../../core/errors.js';
import type { Id } from '../../core/ids.js';
import { MiB } from '../../core/limits.js';
import { settlesWithin } from '../../core/time.js';
import {
  DEFAULT_PATIENCE,
  type Address,
  type Channel,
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
import { sql, type Sql } from '../../db/sql.js';
import { perform } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { DEFAULT_CONNECTIONS, onLiveConnection, type Connections } from '../pool.js';
import { GOODBYE_TIMEOUT, MAINTENANCE_SILENCE_LIMIT } from '../silence.js';
import type { PostgresAddress } from './address.js';
import { PostgresChannel } from './channel.js';
import { Connector } from './connector.js';
import { postgresDialect } from './dialect.js';
import { postgresFailure, sqlStateOf } from './errors.js';
import { quoteName, Renderer, verbatim } from './executor.js';
import { PostgresHandlerTransactions } from './handler-transactions.js';
import { PostgresJoining, readPostgresPlace } from './joining.js';
import { LiveArrivals } from './live-arrivals.js';
import { PostgresMaintenance } from './maintenance.js';
import { PreparedStatements } from './pipeline.js';
import { withSearchPathOfHooks } from './pool-address.js';
import { PostgresProcedures } from './procedures.js';
import { readServer, type ServerDatabase, type Server } from './server.js';
import { PostgresSession, SET_FOR_SESSION, SET_FOR_TRANSACTION, socketOf } from './session.js';

const DATABASE_EXISTS: unknown[] = ['42P04', '23505'];

/** What begins each kind of use. */
const USES = {
  single: [],
  transaction: [sql`BEGIN ISOLATION LEVEL READ COMMITTED`],
  // A log that is truncated would look empty to an older snapshot. LOCK takes no snapshot, so it comes first.
  snapshot: [
    sql`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`,
    sql`LOCK TABLE spoolgc_refcount_log_1 IN ACCESS SHARE MODE`,
    sql`LOCK TABLE spoolgc_refcount_log_2 IN ACCESS SHARE MODE`,
  ],
};
type Use = keyof typeof USES;

export const POSTGRES: Engine = {
  name: 'postgres',
  dialect: postgresDialect,
  hasOneWriter: false,
  locksOnlyResults: true,
  keepsDeadRows: true,
  callersIsolation: { hasOldSnapshot: true, locksGaps: false, hidesNewerRows: true },
  hasRoutines: true,
  schemaPreamble: '',
  withoutStore: 'STORE_NOT_FOUND',
};

export class PostgresDatabase implements ServerDatabase {
  readonly engine = POSTGRES;
  readonly isCluster = false;
  readonly logsDeletedRows = false;
  readonly prefersPlainLists = false;
  readonly statementBytes = 4 * MiB;
  readonly maintenance: Maintenance = new PostgresMaintenance(this);
  readonly procedures: Procedures = new PostgresProcedures(this);
  readonly name: string;
  /** As the newest connection found it. */
  server: Server = { version: 0, isDirect: false, defaultSchema: 'public' };
  renderer: Renderer;
  private readonly pool: Pool;
  private readonly connections: Connections<PoolClient>;
  private readonly inFlight = new InFlight();
  private readonly liveArrivals = new LiveArrivals(this);
  /** The connections that have been looked at. One that is direct has its prepared statements. */
  private readonly known = new WeakMap<Client, { prepared: PreparedStatements | undefined }>();

  private constructor(
    private readonly address: PostgresAddress,
    readonly connector: Connector,
    limit = DEFAULT_CONNECTIONS,
  ) {
    this.name = address.name;
    this.renderer = new Renderer(address.schema ?? 'public');
    const { pool, take } = connector.pool(limit);
    this.pool = pool;
    this.connections = {
      limit,
      take: async () => {
        this.inFlight.refuseIfCutOff();
        return take().catch((error: unknown) => this.refuse(error));
      },
      isNew: (client) => !this.known.has(client),
    };
  }

  static async open(
    address: PostgresAddress,
    options: Parameters<Address['open']>[0],
  ): Promise<PostgresDatabase> {
    const { mayCreate, connections = address.connections } = options;
    try {
      return await PostgresDatabase.connect(address, connections);
    } catch (error) {
      if (!mayCreate || !hasCode(error, 'STORE_NOT_FOUND')) throw error;
      await PostgresDatabase.create(address);
      return PostgresDatabase.connect(address, connections);
    }
  }

  private static async connect(given: PostgresAddress, connections?: number): Promise<PostgresDatabase> {
    const address = await withSearchPathOfHooks(given);
    const db = new PostgresDatabase(address, await Connector.for(address), connections);
    try {
      await db.read(function* () {});
      db.renderer = new Renderer(address.schema ?? db.server.defaultSchema);
      return db;
    } catch (error) {
      await db.close();
      throw error;
    }
  }

  private static async create({ name, config, ...rest }: PostgresAddress): Promise<void> {
    const address = { ...rest, name, onConnect: undefined, config: { ...config, database: 'postgres' } };
    const server = await PostgresDatabase.open(address, { mayCreate: false });
    try {
      await server.maintain((tx) => tx.defer(verbatim(`CREATE DATABASE ${quoteName(config.database)}`)));
    } catch (error) {
      if (!DATABASE_EXISTS.includes(sqlStateOf(error))) throw error;
    } finally {
      await server.close();
    }
  }

  transaction<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.use('transaction', operation, options.patience);
  }

  autocommit<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.use('single', operation, options.patience);
  }

  read<T>(operation: Operation<T>): Promise<T> {
    return this.use('single', operation);
  }

  snapshot<T>(operation: Operation<T>): Promise<T> {
    return this.use('snapshot', operation);
  }

  maintain<T>(operation: Operation<T>): Promise<T> {
    return this.inFlight.track(async () => {
      const client = await this.connector.connect().catch((error: unknown) => this.refuse(error));
      const session = new PostgresSession(client, {
        store: this.name,
        renderer: this.renderer,
        silenceLimit: MAINTENANCE_SILENCE_LIMIT,
      });
      try {
        return await perform(
          operation(new Transaction(this, { run: (statement) => session.run(statement) })),
        );
      } finally {
        await settlesWithin(client.end(), GOODBYE_TIMEOUT);
      }
    });
  }

  skipDeadArrivals(): Sql | undefined {
    return this.liveArrivals.condition();
  }

  openChannel(storedId: Id): Channel {
    return new PostgresChannel(this, storedId);
  }

  handlerTransactions(concurrency: number): HandlerTransactions {
    return new PostgresHandlerTransactions(this, concurrency);
  }

  async joining(storedId: Id): Promise<Joining> {
    return new PostgresJoining(this, storedId, await this.read(readPostgresPlace));
  }

  async close(): Promise<void> {
    await this.inFlight.close();
    if (!this.pool.ending) await settlesWithin(this.pool.end(), GOODBYE_TIMEOUT);
    this.connector.cutAll();
  }

  private refuse(error: unknown): never {
    this.inFlight.refuseIfCutOff();
    throw postgresFailure(error, this.name);
  }

  private use<T>(use: Use, operation: Operation<T>, patience = DEFAULT_PATIENCE): Promise<T> {
    const once = () => onLiveConnection(this.connections, (client) => this.attempt(client, use, operation));
    return this.inFlight.track(() => retrying(once, patience));
  }

  private async prepare(client: Client): Promise<{ prepared: PreparedStatements | undefined }> {
    const session = new PostgresSession(client, { store: this.name, renderer: this.renderer });
    const { isDirect } = (this.server = await readServer(client, session, this.address));
    if (isDirect) await session.run(SET_FOR_SESSION);
    const known = { prepared: isDirect ? new PreparedStatements() : undefined };
    this.known.set(client, known);
    return known;
  }

  private async attempt<T>(client: PoolClient, use: Use, operation: Operation<T>): Promise<T> {
    let session: PostgresSession | undefined;
    try {
      const { prepared } = this.known.get(client) ?? (await this.prepare(client));
      const own = (session = new PostgresSession(client, {
        store: this.name,
        renderer: this.renderer,
        prepared,
      }));
      const begin = prepared ? USES[use] : [...USES[use], SET_FOR_TRANSACTION];
      const open = () => begin.forEach((statement) => void own.queue(statement));
      if (use === 'single') {
        const run = (statement: Sql) => (open(), own.run(statement));
        return await perform(operation(new Transaction(this, { run })));
      }
      open();
      const result = await perform(operation(new Transaction(this, own)));
      await (use === 'transaction' ? own.commit() : own.rollBack());
      return result;
    } catch (error) {
      if (use !== 'single') await session?.rollBack();
      throw error;
    } finally {
      const isBroken = session?.broken ?? true;
      if (isBroken) socketOf(client).destroy();
      client.release(isBroken);
    }
  }
}
