import type { Client } from 'pg';
import { SpoolgcError } from '../../core/errors.js';
import type { Database, Executor, Operation } from '../../db/database.js';
import { raw, sql, type Sql } from '../../db/sql.js';
import { unsupported } from '../server-failures.js';
import type { PostgresAddress } from './address.js';
import type { Connector } from './connector.js';
import type { Renderer } from './executor.js';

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
  /\b(CockroachDB|YugabyteDB|YB(?=-)|Redshift|Greenplum|Materialize|CrateDB|QuestDB|RisingWave)/i;

/** `description` is what `version()` gives. Returns the version as a number. */
export function checkPostgresVersion(description: string): number {
  const hint = 'Use PostgreSQL 14 or later.';
  const [lookAlike] = LOOK_ALIKES.exec(description) ?? [];
  if (lookAlike)
    throw unsupported(
      `The server is ${lookAlike === 'YB' ? 'YugabyteDB' : lookAlike}, and a purge is safe only under the row locks of PostgreSQL.`,
      hint,
    );
  const [, major, minor = 0] = /^\D*(\d+)(?:\.(\d+))?/.exec(description) ?? [];
  if (Number(major) >= 14) return Number(major) * 10_000 + Number(minor);
  throw unsupported(`The server's version, ${description.split(' ', 2).join(' ')}, is too old.`, hint);
}

/** A pooler makes up the process id that it gives to its clients. */
export function isDirectTo(client: Client, backendPid: unknown): boolean {
  return Number(backendPid) === (client as Client & { processID?: number }).processID;
}

/** The first schema that a search path names, whether or not it exists. */
function firstSchemaIn(searchPath: string): string | undefined {
  return [...searchPath.matchAll(/"((?:[^"]|"")*)"|[^\s,]+/g)]
    .map(
      ([word, quoted]) =>
        quoted?.replaceAll('""', '"') ?? word.replace(/[A-Z]/g, (letter) => letter.toLowerCase()),
    )
    .find((name) => name !== '' && name !== '$user' && !name.startsWith('pg_'));
}

function checkTarget({ name, target }: PostgresAddress, isStandby: boolean, isReadOnly: boolean): void {
  if (!target) return;
  const access = isReadOnly ? 'read-only' : 'read-write';
  const role = isStandby ? 'standby' : 'primary';
  const found = target.startsWith('read-') ? access : role;
  if (found === target) return;
  throw new SpoolgcError(
    isReadOnly ? 'READ_ONLY' : 'UNSUPPORTED_SERVER',
    `The server (${name}) is ${found}, but target_session_attrs asks for ${target}.`,
    'Name another server, or remove the option.',
  );
}

/** Refuses a server that the store cannot work on. */
export async function readServer(
  client: Client,
  executor: Executor,
  address: PostgresAddress,
): Promise<Server> {
  const read = async (statement: Sql) => (await executor.run(statement, true)).rows[0] ?? {};
  // By itself, since an old server or a look-alike may fail on the rest.
  const description = String((await read(sql`SELECT version() AS description`)).description);
  const version = checkPostgresVersion(description);
  const { encoding, pid, schema, path, is_standby, read_only } = await read(
    sql`SELECT current_setting('server_encoding') AS encoding, pg_backend_pid() AS pid,
          pg_is_in_recovery()::text AS is_standby, current_setting('transaction_read_only') AS read_only,
          current_setting('search_path') AS path,
          COALESCE((SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                    WHERE c.oid = to_regclass('spoolgc_migrations')), current_schema()) AS schema`,
  );
  if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII')
    throw unsupported(
      `The database's encoding is ${String(encoding)}, which cannot hold all text.`,
      'Use a database in UTF8.',
    );
  checkTarget(address, is_standby === 'true', read_only === 'on');
  return {
    version,
    isDirect: !address.isPooled && isDirectTo(client, pid),
    defaultSchema: (schema as string | null) ?? firstSchemaIn(String(path)) ?? 'public',
  };
}

/** A database on a server, as the engine's own parts see it. */
export interface ServerDatabase extends Database {
  readonly server: Server;
  readonly connector: Connector;
  readonly renderer: Renderer;
  /** Statements that may take hours, tried once, each by itself, with the server's own settings. */
  maintain<T>(operation: Operation<T>): Promise<T>;
}
