import type { Client, Pool, PoolClient } from 'pg';
import { SECOND } from '../../core/time.js';
import { IDLE_TIMEOUT } from '../../db/database.js';
import type { PostgresAddress } from './address.js';
import { socketOf } from './session.js';

export const CONNECT_TIMEOUT = 10_000;

/** Opens connections to one address, and can cut them all. */
export class Connector {
  private readonly clients = new Set<Client>();
  private readonly Client: new () => Client;

  private constructor(
    private readonly driver: typeof import('pg').default,
    { config }: PostgresAddress,
  ) {
    const { clients } = this;
    this.Client = class extends driver.Client {
      constructor() {
        super({
          fallback_application_name: 'spoolgc',
          keepAlive: true,
          connectionTimeoutMillis: CONNECT_TIMEOUT,
          ...config,
        });
        clients.add(this);
        // Whoever uses the connection next meets the failure.
        this.on('error', () => undefined).once('end', () => clients.delete(this));
      }
    };
  }

  /** The driver is loaded only now, so that a program on another engine does without it. */
  static async for(address: PostgresAddress): Promise<Connector> {
    return new Connector((await import('pg')).default, address);
  }

  async connect(): Promise<Client> {
    const client = new this.Client();
    await client.connect();
    return client;
  }

  /** `take` gives one of its connections. */
  pool(max: number): { pool: Pool; take: () => Promise<PoolClient> } {
    const pool = new this.driver.Pool({
      Client: this.Client,
      max,
      idleTimeoutMillis: (IDLE_TIMEOUT - 4) * SECOND,
    });
    pool.on('error', () => undefined);
    return { pool, take: () => pool.connect() };
  }

  /** A silent server never closes its end, which would keep the process alive. */
  cutAll(): void {
    for (const client of this.clients) socketOf(client).destroy();
  }
}
