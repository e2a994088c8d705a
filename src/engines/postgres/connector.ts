import type { Client, Pool, PoolClient } from 'pg';
import { messageOf } from '../../core/errors.js';
import { SECOND } from '../../core/time.js';
import { storeClosed, type DriverError } from '../../db/failures.js';
import { CONNECT_TIMEOUT, POOL_IDLE_TIMEOUT } from '../pool.js';
import type { PostgresAddress } from './address.js';
import { requireChannelBinding } from './channel-binding.js';
import { NO_TLS } from './errors.js';
import { socketOf } from './session.js';

/** Soon enough that no firewall forgets a connection that only listens. */
const KEEP_ALIVE_AFTER = 30 * SECOND;
const NO_HBA_ENTRY = '28000';

/** Opens connections to one address, and can cut them all. */
export class Connector {
  /** Once it is, it opens no more. */
  isCut = false;
  private readonly clients = new Set<Client>();
  private readonly Client: new () => Client;
  /** Where TLS is optional: whether the server was last found to have none. */
  private isPlain = false;

  private constructor(
    private readonly driver: typeof import('pg').default,
    private readonly address: PostgresAddress,
  ) {
    const { clients } = this;
    const { config, needsChannelBinding } = address;
    const tls = () => (this.isPlain ? { ssl: false, enableChannelBinding: false } : {});
    this.Client = class extends driver.Client {
      constructor() {
        super({
          fallback_application_name: 'spoolgc',
          keepAlive: true,
          keepAliveInitialDelayMillis: KEEP_ALIVE_AFTER,
          ...config,
          ...tls(),
          connectionTimeoutMillis: config.connectionTimeoutMillis ?? CONNECT_TIMEOUT,
          // A server's address names no database, and pg would take PGDATABASE or the user's name.
          database: config.database || 'postgres',
        });
        clients.add(this);
        if (needsChannelBinding) requireChannelBinding(this);
        // pg leaves the socket open when it gives up a login.
        this.connection.on('error', () => socketOf(this).destroy());
        // Whoever uses the connection next meets the failure.
        this.on('error', () => undefined).once('end', () => clients.delete(this));
      }
    };
  }

  /** The driver is loaded only now, so that a program on another engine does without it. */
  static async for(address: PostgresAddress): Promise<Connector> {
    return new Connector((await import('pg')).default, address);
  }

  connect(): Promise<Client> {
    return this.negotiating(async () => {
      const client = new this.Client();
      await client.connect();
      return client;
    });
  }

  /** `take` gives one of its connections. */
  pool(max: number): { pool: Pool; take: () => Promise<PoolClient> } {
    const pool = new this.driver.Pool({
      Client: this.Client,
      max,
      idleTimeoutMillis: POOL_IDLE_TIMEOUT,
    });
    pool.on('error', () => undefined);
    return { pool, take: () => this.negotiating(() => pool.connect()) };
  }

  /** A silent server never closes its end, which would keep the process alive. */
  cutAll(): void {
    this.isCut = true;
    for (const client of this.clients) socketOf(client).destroy();
  }

  /** sslmode=prefer, which pg lacks. Only a server that says that it has no TLS gets plain text. */
  private async negotiating<T>(connect: () => Promise<T>): Promise<T> {
    if (this.isCut) throw storeClosed();
    const wasPlain = this.isPlain;
    try {
      return await connect();
    } catch (error) {
      const hasNoTls = NO_TLS.test(messageOf(error));
      const mayWantTls =
        wasPlain && ((error as DriverError).code === NO_HBA_ENTRY || messageOf(error) === 'SSL required');
      if (!this.address.isTlsOptional || !(hasNoTls || mayWantTls)) throw error;
      this.isPlain = hasNoTls;
      return hasNoTls ? connect() : this.negotiating(connect);
    }
  }
}
