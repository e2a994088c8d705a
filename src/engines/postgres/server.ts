import type { Client } from 'pg';
import { SpoolgcError } from '../../core/errors.js';
import type { Database, Executor, Operation } from '../../db/database.js';
import { raw, sql } from '../../db/sql.js';
import { Connector } from './connector.js';
import { Renderer } from './executor.js';

/** When the server was started, in microseconds. Together with the database's name, it tells a store from its copies. */
export const STARTED = raw("(date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint");

/** What a connection has found. */
export interface Server {
  /** Such as 150004. */
  readonly version: number;
  /** False behind a pooler, where no setting, prepared statement or LISTEN outlasts a transaction. */
  readonly isDirect: boolean;
  /** Where the search path finds a store, or else would put one. */
  readonly defaultSchema: string;
}

/** Servers that speak the protocol, but do not lock rows as PostgreSQL does. */
const LOOK_ALIKES =
  /\b(CockroachDB|YugabyteDB|YB-|Redshift|Greenplum|Materialize|CrateDB|QuestDB|RisingWave)/i;

function unsupported(problem: string, hint: string): SpoolgcError {
  return new SpoolgcError('UNSUPPORTED_SERVER', problem, hint);
}

export function checkPostgresVersion(description: string, version: number): void {
  const hint = 'Use PostgreSQL 14 or later.';
  const [lookAlike] = LOOK_ALIKES.exec(description) ?? [];
  if (lookAlike)
    throw unsupported(
      `The server is ${lookAlike}, and a purge is safe only under the row locks of PostgreSQL.`,
      hint,
    );
  if (version < 140_000)
    throw unsupported(`The server's version, ${description.split(' ')[1] ?? ''}, is too old.`, hint);
}

/** Refuses a server that the store cannot work on. */
export async function readServer(client: Client, executor: Executor): Promise<Server> {
  const { rows } = await executor.run(
    sql`SELECT version() AS description, current_setting('server_version_num') AS version,
          current_setting('server_encoding') AS encoding, pg_backend_pid() AS pid,
          COALESCE((SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                    WHERE c.oid = to_regclass('spoolgc_migrations')), current_schema(), 'public') AS schema`,
    true,
  );
  const { description, version, encoding, pid, schema } = rows[0] as Record<string, string>;
  checkPostgresVersion(String(description), Number(version));
  if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII')
    throw unsupported(
      `The database's encoding is ${String(encoding)}, which cannot hold all text.`,
      'Use a database in UTF8.',
    );
  // A pooler makes up the process id that it gives to its clients.
  const isDirect = Number(pid) === (client as Client & { processID?: number }).processID;
  return { version: Number(version), isDirect, defaultSchema: String(schema) };
}

/** A database on a server, as the engine's own parts see it. */
export interface PostgresStore extends Database {
  readonly server: Server;
  readonly connector: Connector;
  readonly renderer: Renderer;
  /** Statements that may take hours, tried once, each by itself, with the server's own settings. */
  maintain<T>(operation: Operation<T>): Promise<T>;
}
