import { hasCode } from '../../core/errors.js';
import { SMALLEST_PACKET } from '../../core/limits.js';
import { formatCount } from '../../core/units.js';
import * as column from '../../db/columns.js';
import { IDLE_TIMEOUT, type Database, type Executor, type Operation } from '../../db/database.js';
import { raw, sql } from '../../db/sql.js';
import { unsupported } from '../server-failures.js';

/** For SET SESSION. In a transaction MariaDB goes by three other timeouts, unless they are 0. */
export const END_WHEN_IDLE = `wait_timeout = ${IDLE_TIMEOUT}
  /*M! , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0 */`;
/** How long one statement waits for a lock, in seconds. Longer waits are retries, which free the connection. */
const LOCK_WAIT = 2;

export interface Server {
  readonly isMariaDb: boolean;
  readonly isCluster: boolean;
  readonly logsDeletedRows: boolean;
  readonly packetBytes: number;
  /** Whether it knows innodb_snapshot_isolation, which any session may have on. */
  readonly hasSnapshotIsolation?: boolean;
}

/** They speak MySQL's protocol and give a MySQL version, but do not lock rows as InnoDB does. */
const LOOK_ALIKES =
  /\b(TiDB|Vitess|PlanetScale|OceanBase|SingleStore|MemSQL|Dolt|Doris|StarRocks|ClickHouse|MatrixOne|Xpand)/i;

/**
 * MariaDB 10.6 brought SKIP LOCKED and JSON_TABLE. MySQL has the INDEX hint, which keeps a purge from scanning, since
 * 8.0.20, and SHOW REPLICA STATUS since 8.0.22.
 */
export function checkVersion(version: string, comment = ''): void {
  const hint = 'Use MariaDB 10.6, MySQL 8.0.22 or later.';
  const [lookAlike] = LOOK_ALIKES.exec(`${version} ${comment}`) ?? [];
  if (lookAlike) {
    throw unsupported(
      `The server is ${lookAlike} (${version}), and a purge is safe only under the row locks of MySQL or MariaDB.`,
      hint,
    );
  }
  const [major = 0, minor = 0, patch = 0] = version
    .replace(/^5\.5\.5-/, '')
    .split(/\D/, 3)
    .map(Number);
  if (major * 1e6 + minor * 1e3 + patch < (/mariadb/i.test(version) ? 10_006_000 : 8_000_022))
    throw unsupported(`The server's version, ${version}, is too old.`, hint);
}

/** Not from SHOW VARIABLES, which a look-alike may lack, or pass on to a MySQL behind it. */
async function readVersion(executor: Executor): Promise<string> {
  const { rows } = await executor.run(
    sql`SELECT VERSION() AS version, @@version_comment AS remark LIMIT 1`,
    true,
  );
  const version = column.text(rows[0]?.version);
  checkVersion(version, column.optionalText(rows[0]?.remark));
  return version;
}

/** With full row images, purging would write each body to the disk again. False if this user may not change that. */
async function logOnlyKeys(executor: Executor): Promise<boolean> {
  try {
    await executor.run(sql`SET SESSION binlog_row_image = 'MINIMAL'`, false);
    return true;
  } catch (error) {
    if (hasCode(error, 'ACCESS_DENIED')) return false;
    throw error;
  }
}

/** Refuses a server that the store cannot work on, and sets all that it relies on in a new session. */
export async function prepareSession(executor: Executor): Promise<Server> {
  const version = await readVersion(executor);
  const { rows } = await executor.run(
    sql`SHOW VARIABLES WHERE Variable_name IN
          ('max_allowed_packet', 'log_bin', 'binlog_format', 'binlog_row_image', 'wsrep_on', 'innodb_snapshot_isolation')`,
    true,
  );
  const variables = new Map(rows.map((row) => [column.text(row.Variable_name), column.text(row.Value)]));
  const packetBytes = Number(variables.get('max_allowed_packet'));
  if (packetBytes < SMALLEST_PACKET) {
    throw unsupported(
      `The server's max_allowed_packet is only ${formatCount(packetBytes)} bytes.`,
      'Set it to 1M or more.',
    );
  }
  if (variables.get('log_bin') === 'ON' && variables.get('binlog_format') === 'STATEMENT') {
    throw unsupported(
      'The server has binlog_format=STATEMENT, under which InnoDB refuses READ COMMITTED writes.',
      'Set binlog_format to ROW or MIXED.',
    );
  }
  const isGalera = variables.get('wsrep_on') === 'ON';
  const isMariaDb = /mariadb/i.test(version);
  await executor.run(
    sql`SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, completion_type = 0,
          sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615,
          innodb_lock_wait_timeout = ${LOCK_WAIT}, lock_wait_timeout = ${LOCK_WAIT},
          ${raw(END_WHEN_IDLE)}, net_read_timeout = ${IDLE_TIMEOUT}, net_write_timeout = ${IDLE_TIMEOUT}
          ${raw(isGalera ? ', wsrep_sync_wait = 7' : '')}
          ${raw(isMariaDb ? '' : ', information_schema_stats_expiry = 0')}`,
    false,
  );
  const logsRows =
    (isGalera || variables.get('log_bin') === 'ON') && variables.get('binlog_row_image') === 'FULL';
  return {
    isMariaDb,
    isCluster: isGalera,
    packetBytes,
    hasSnapshotIsolation: variables.has('innodb_snapshot_isolation'),
    logsDeletedRows: logsRows && !(await logOnlyKeys(executor)),
  };
}

/** A database on a server, as the engine's own parts see it. */
export interface ServerDatabase extends Database {
  readonly server: Server;
  /** Statements that may take hours, tried once, on a connection that is not used again. */
  maintain<T>(operation: Operation<T>): Promise<T>;
}
