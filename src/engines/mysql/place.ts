import * as column from '../../db/columns.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';

// All in hex, which a session's character set cannot change.
const DATABASE = 'HEX(IF(@@lower_case_table_names = 0, DATABASE(), LOWER(DATABASE())))';

/**
 * Names a connection's database and the server that it is on, by whatever route it was reached. MariaDB has no
 * server_uuid, and containers can agree in host name, port and folder, but a UUID ends in the machine's own number.
 */
export const NODE = raw(
  `CONCAT_WS(':', ${DATABASE}, HEX(@@hostname), HEX(@@port), HEX(@@datadir), HEX(RIGHT(UUID(), 12)))`,
);

export interface MysqlPlace {
  readonly node: string;
  /** The same on every node of a cluster, and otherwise the node. */
  readonly place: string;
}

export function* readMysqlPlace(tx: Transaction): Steps<MysqlPlace> {
  const { node, db } = yield* tx.onlyRow(
    { node: column.text, db: column.text },
    sql`SELECT ${NODE} AS node, ${raw(DATABASE)} AS db`,
  );
  for (const nameOfCluster of [
    sql`SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'`,
    sql`SHOW GLOBAL VARIABLES LIKE 'group_replication_group_name'`,
  ]) {
    const cluster = (yield* tx.row({ Value: column.optionalText }, nameOfCluster))?.Value;
    if (cluster && /[^0-]/.test(cluster)) return { node, place: `${db}:${cluster}` };
  }
  return { node, place: node };
}
