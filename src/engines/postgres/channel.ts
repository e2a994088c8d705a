import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import type { Client } from 'pg';
import { chunked } from '../../core/collections.js';
import { newNonce, type Id } from '../../core/ids.js';
import { SECOND } from '../../core/time.js';
import type { Channel } from '../../db/database.js';
import { sql } from '../../db/sql.js';
import { isDirectTo, type ServerDatabase } from './server.js';
import { socketOf } from './session.js';
import { arrayOf } from './values.js';

/** NOTIFY takes a lock that all of the server's notifying commits share, so a process rests this long after each, in milliseconds. */
const REST = 10;
/** As many of the longest names as fit a notification, even if each character is escaped. */
const NAMES_PER_PAYLOAD = 15;
const RECONNECT_AFTER = SECOND;

/** LISTEN and NOTIFY. A payload is the sender and the names of subscriptions, as JSON. */
export class PostgresChannel implements Channel {
  private readonly name: string;
  private readonly sender = newNonce();
  private readonly unsent = new Set<string>();
  private isSending = false;

  constructor(
    private readonly db: ServerDatabase,
    storedId: Id,
  ) {
    this.name = `spoolgc_${storedId}`;
  }

  send(subscriptions: readonly string[]): void {
    for (const name of subscriptions) this.unsent.add(name);
    if (!this.isSending && this.unsent.size > 0) void this.sendUnsent();
  }

  listen(hear: (subscriptions: readonly string[]) => void): () => void {
    const ended = new AbortController();
    void this.keepListening(hear, ended.signal);
    return () => ended.abort();
  }

  private async sendUnsent(): Promise<void> {
    this.isSending = true;
    const payloads = chunked([...this.unsent], NAMES_PER_PAYLOAD).map((names) =>
      JSON.stringify([this.sender, ...names]),
    );
    this.unsent.clear();
    const statement = sql`SELECT set_config('synchronous_commit', 'off', true), pg_notify(${this.name}, payload)
      FROM unnest(${arrayOf('text', payloads)}) payload`;
    await this.db.autocommit((tx) => tx.defer(statement), { patience: 0 }).catch(() => undefined);
    setTimeout(() => {
      this.isSending = false;
      this.send([]);
    }, REST).unref();
  }

  /** Behind a pooler, LISTEN would stay on a connection that goes on to serve others. */
  private async keepListening(
    hear: (subscriptions: readonly string[]) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const { connector } = this.db;
    while (!signal.aborted && !connector.isCut) {
      if (this.db.server.isDirect) {
        await connector
          .connect()
          .then((client) => this.listenOn(client, hear, signal))
          .catch(() => undefined);
      }
      await delay(RECONNECT_AFTER, undefined, { signal, ref: false }).catch(() => undefined);
    }
  }

  private async listenOn(
    client: Client,
    hear: (subscriptions: readonly string[]) => void,
    signal: AbortSignal,
  ): Promise<void> {
    socketOf(client).unref();
    client.on('notification', ({ payload = '' }) => {
      const [sender, ...names] = readPayload(payload);
      if (sender !== this.sender) hear(names.filter((name) => typeof name === 'string'));
    });
    const listen = async () => {
      // The address may have come to lead to a pooler since the store last looked.
      const { rows } = await client.query<{ pid: unknown }>('SELECT pg_backend_pid() AS pid');
      if (isDirectTo(client, rows[0]?.pid))
        await client.query(`SET idle_session_timeout = 0; LISTEN ${this.name}`);
    };
    try {
      await Promise.all([once(client, 'end', { signal }), listen()]);
    } finally {
      void client.end();
    }
  }
}

/** Any user of the database may notify. */
function readPayload(payload: string): unknown[] {
  try {
    return [JSON.parse(payload)].flat();
  } catch {
    return [];
  }
}
