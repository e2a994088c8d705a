import type { EventEmitter } from 'node:events';
import type { Client, ClientConfig } from 'pg';
import { sql } from '../../db/sql.js';
import { badAddress } from '../address-query.js';
import { encode } from '../server-url.js';
import { nameOf, withSearchPath, type PostgresAddress } from './address.js';
import { Connector } from './connector.js';
import { postgresFailure } from './errors.js';
import { Renderer } from './executor.js';
import { readServer } from './server.js';
import { PostgresSession } from './session.js';

type Hook = (client: Client) => unknown;
type Resolved = ClientConfig & { user: string; host: string; port: number; database?: string };

/** A pool of an application's pg, of any version. */
interface CallersPool extends EventEmitter {
  readonly options: ClientConfig & { onConnect?: Hook };
  readonly Client: new (config: ClientConfig) => { connectionParameters: Resolved };
}

export function isPostgresPool(given: unknown): given is CallersPool {
  return ['totalCount', 'options', 'Client'].every((member) => member in Object(given));
}

/** As with mysql2, a pool only lends its address. */
export function addressOfPostgresPool(pool: CallersPool): PostgresAddress {
  const { stream, onConnect, enableChannelBinding, ...options } = pool.options;
  // A client that is never connected shows what that pg makes of its options, its URL and the environment.
  const resolved = new pool.Client({ ...options, password: pool.options.password }).connectionParameters;
  const {
    user,
    host,
    port,
    database,
    password,
    ssl,
    sslnegotiation = 'postgres',
    application_name,
  } = resolved;
  if (!database) throw badAddress('names no database');
  const place = { user, host, port, database };
  const hooks = [onConnect, ...(pool.listeners('connect') as Hook[])].filter((hook) => hook !== undefined);
  const runHooks = async (client: Client) => {
    for (const hook of hooks) await hook.call(pool, client);
  };
  return {
    name: nameOf(place, resolved.options ? [`options=${encode(resolved.options)}`] : []),
    config: {
      ...place,
      password,
      ssl: ssl ?? false,
      sslnegotiation,
      enableChannelBinding,
      stream,
      application_name,
      options: resolved.options,
    },
    onConnect: hooks.length > 0 ? runHooks : undefined,
  };
}

/** Many pools set their search path in a hook. It runs once, on a connection that is used for nothing else. */
export async function withSearchPathOfHooks(address: PostgresAddress): Promise<PostgresAddress> {
  const { name, config, onConnect } = address;
  if (!onConnect) return address;
  const connector = await Connector.for(address);
  try {
    const client = await connector.connect();
    await onConnect(client);
    const session = new PostgresSession(client, { store: name, renderer: new Renderer('public') });
    const { isDirect, defaultSchema } = await readServer(client, session, address);
    const { rows } = await session.run(sql`SELECT current_setting('search_path') AS path`);
    void client.end();
    // For handlers' connections. A pooler would refuse it.
    const options = isDirect ? withSearchPath(config.options, String(rows[0]?.path)) : config.options;
    return { ...address, schema: defaultSchema, config: { ...config, options } };
  } catch (error) {
    throw postgresFailure(error, name);
  } finally {
    connector.cutAll();
  }
}
