import { messageOf, SpoolgcError } from '../../core/errors.js';
import { SECOND, settlesWithin } from '../../core/time.js';
import { formatDuration } from '../../core/units.js';
import * as column from '../../db/columns.js';
import type { LagWatch, Pause } from '../../db/maintenance.js';
import { sql } from '../../db/sql.js';
import { REPLICA_PATIENCE } from '../silence.js';
import type { ServerDatabase } from './server.js';

/** The share of the time that the cluster may have spent in flow control since the last look. */
const MOST_FLOW_CONTROL = 0.1;

/** MariaDB's names, and MySQL's. */
const REPLICATION = {
  Slave_IO_Running: column.optionalText,
  Slave_SQL_Running: column.optionalText,
  Seconds_Behind_Master: column.optionalInt,
  Replica_IO_Running: column.optionalText,
  Replica_SQL_Running: column.optionalText,
  Seconds_Behind_Source: column.optionalInt,
};

/** Replicas that have shown a status. One that loses it, as in a failover, only pauses the collector. */
const knownReplicas = new WeakSet<ServerDatabase>();

/** Waiting for such a server would never end. */
function notAReplica({ name }: ServerDatabase): SpoolgcError {
  return new SpoolgcError(
    'UNSUPPORTED_SERVER',
    `The server ${name} shows no replica status, so its lag cannot be watched.`,
    "Name only servers that replicate from a binary log. Aurora's readers and Galera's nodes do not: leave them out, and use a rate if need be.",
  );
}

async function lookAtReplica(replica: ServerDatabase, maxLag: number): Promise<Pause | undefined> {
  const stopped = (problem: string) => ({
    reason: `The replica ${replica.name} ${problem}`,
    isPassing: false,
  });
  const reading = replica.read((tx) =>
    tx.rows(REPLICATION, replica.server.isMariaDb ? sql`SHOW ALL SLAVES STATUS` : sql`SHOW REPLICA STATUS`),
  );
  if (!(await settlesWithin(reading, REPLICA_PATIENCE))) return stopped('does not answer.');
  const channels = await reading.catch(messageOf);
  if (typeof channels === 'string') return stopped(`cannot be checked. ${channels}`);
  if (channels.length > 0) knownReplicas.add(replica);
  if (!knownReplicas.has(replica)) throw notAReplica(replica);
  const lags = channels.map((channel) => {
    const threads = [
      channel.Slave_IO_Running ?? channel.Replica_IO_Running,
      channel.Slave_SQL_Running ?? channel.Replica_SQL_Running,
    ];
    const seconds = channel.Seconds_Behind_Master ?? channel.Seconds_Behind_Source;
    return threads.every((state) => state === 'Yes') && seconds !== undefined ? seconds * SECOND : NaN;
  });
  if (lags.length === 0 || lags.some(Number.isNaN)) return stopped('is not replicating.');
  const lag = Math.max(...lags);
  const reason = `The replica ${replica.name} lags by ${formatDuration(lag)}, and the limit is ${formatDuration(maxLag)}.`;
  return lag > maxLag ? { reason, isPassing: true } : undefined;
}

/** Watches replicas, and a Galera cluster's slowest node. */
export class MysqlLagWatch implements LagWatch {
  private flowControl: { at: number; pausedMs: number } | undefined;

  constructor(
    private readonly db: ServerDatabase,
    private readonly replicas: readonly ServerDatabase[],
    private readonly maxLag: number,
  ) {}

  look(): Promise<Pause | undefined>[] {
    return [...this.replicas.map((replica) => lookAtReplica(replica, this.maxLag)), this.lookAtCluster()];
  }

  close(): Promise<unknown> {
    return Promise.all(this.replicas.map((replica) => replica.close()));
  }

  private async lookAtCluster(): Promise<Pause | undefined> {
    if (!this.db.isCluster) return undefined;
    const rows = await this.db.read((tx) =>
      tx.rows(
        { Variable_name: column.text, Value: column.text },
        sql`SHOW GLOBAL STATUS LIKE 'wsrep_flow_control%'`,
      ),
    );
    const status = (name: string) =>
      rows.find((row) => row.Variable_name === `wsrep_flow_control_${name}`)?.Value;
    const [before, now] = [
      this.flowControl,
      { at: performance.now(), pausedMs: Number(status('paused_ns')) / 1e6 },
    ];
    this.flowControl = now;
    const wasOften = before && now.pausedMs - before.pausedMs > MOST_FLOW_CONTROL * (now.at - before.at);
    const reason = 'The Galera cluster is in flow control: a node cannot keep up.';
    return status('active') === 'true' || wasOften ? { reason, isPassing: true } : undefined;
  }
}
