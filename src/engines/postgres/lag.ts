import { messageOf, SpoolgcError } from '../../core/errors.js';
import { SECOND, settlesWithin, sleep } from '../../core/time.js';
import { formatDuration } from '../../core/units.js';
import * as column from '../../db/columns.js';
import { NOW } from '../../db/dialect.js';
import type { LagWatch, Pause } from '../../db/maintenance.js';
import { sql } from '../../db/sql.js';
import type { Transaction } from '../../db/transaction.js';
import { REPLICA_PATIENCE } from '../silence.js';
import { parsePostgresUrl, type PostgresAddress } from './address.js';
import { ReplicaConnection } from './replica.js';
import { STARTED, type ServerDatabase } from './server.js';

// A replica's lag is the time since the last moment of which it is known to have everything: its last replayed commit,
// or a look at the primary whose place in the WAL it has passed. The commit alone would look old beside an idle primary.
// All times are by the primary's clock, and nothing here takes a privilege.

/** How long a first look lets a replica catch up, in milliseconds. The first write after a quiet hour is not an hour's lag. */
const [FIRST_WAIT, ASK_EVERY] = [SECOND, 50];

const SERVER = sql`(SELECT system_identifier FROM pg_control_system()) AS cluster, ${STARTED} AS started`;
const OF_SERVER = {
  cluster: column.text,
  started: column.int,
  position: (value: unknown) => BigInt(String(value)),
};
const OF_PRIMARY = { ...OF_SERVER, database: column.text, at: column.int };

function readPrimary(tx: Transaction) {
  return tx.onlyRow(
    OF_PRIMARY,
    sql`SELECT ${SERVER}, current_database() AS database, ${NOW} AS at,
          CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0' AS position`,
  );
}

function readReplica(tx: Transaction) {
  return tx.onlyRow(
    { ...OF_SERVER, state: column.oneOf<State>(), committed: column.int },
    // Without pg_monitor, the receiver's row is there but its status is hidden.
    sql`SELECT ${SERVER}, COALESCE(pg_last_wal_replay_lsn() - '0/0', 0) AS position,
          floor(date_part('epoch', pg_last_xact_replay_timestamp()) * 1000) AS committed,
          CASE WHEN NOT pg_is_in_recovery() THEN 'primary' WHEN pg_is_wal_replay_paused() THEN 'paused'
            WHEN EXISTS (SELECT FROM pg_stat_wal_receiver) THEN 'streaming' ELSE 'disconnected' END AS state`,
  );
}

type State = 'primary' | 'paused' | 'streaming' | 'disconnected';
type Primary = column.Row<typeof OF_PRIMARY>;

const STOPPED: Record<Exclude<State, 'streaming'>, string> = {
  primary: 'is not replicating.',
  paused: 'is not replicating: its replay is paused.',
  disconnected: 'is not replicating: it has no connection to its primary.',
};

/** Waiting for such a server would never end. */
function notAReplica(name: string): SpoolgcError {
  return new SpoolgcError(
    'UNSUPPORTED_SERVER',
    `The server ${name} is not a standby of the store's server, so its lag cannot be watched.`,
    'Name only streaming replicas. Leave the primary and logical subscribers out, and use a rate if need be.',
  );
}

class Replica {
  readonly connection: ReplicaConnection;
  private readonly name: string;
  /** One that stops being a standby, as in a failover, is no mistake in the options. */
  private wasStandby = false;
  /** The recent looks at the primary that it has not yet passed, oldest first. */
  private ahead: Primary[] = [];
  /** It has all that was written until this time. */
  private completeAt = 0;

  constructor(
    db: ServerDatabase,
    address: PostgresAddress,
    private readonly maxLag: number,
  ) {
    this.name = address.name;
    this.connection = new ReplicaConnection(db, address);
  }

  async look(primary: Primary): Promise<Pause | undefined> {
    this.ahead = this.ahead.filter(({ at }) => primary.at - at <= this.maxLag);
    const waitUntil =
      performance.now() + (this.isUnobserved(primary) ? Math.min(FIRST_WAIT, this.maxLag) : 0);
    this.ahead.push(primary);
    for (;;) {
      const pause = await this.compareWith(primary);
      if (!pause?.isPassing || performance.now() >= waitUntil) return pause;
      await sleep(ASK_EVERY);
    }
  }

  /** Whether no earlier look is recent enough to clear it. */
  private isUnobserved(primary: Primary): boolean {
    return this.ahead.length === 0 && primary.at - this.completeAt > this.maxLag;
  }

  private async compareWith(primary: Primary): Promise<Pause | undefined> {
    const reading = this.connection.read(primary.database, readReplica);
    if (!(await settlesWithin(reading, REPLICA_PATIENCE))) {
      this.connection.cut();
      return this.pause('does not answer.', false);
    }
    const found = await reading.catch(messageOf);
    if (typeof found === 'string') return this.pause(`cannot be checked. ${found}`, false);
    const isRelated = found.cluster === primary.cluster;
    const state = isRelated ? found.state : 'primary';
    this.wasStandby ||= state !== 'primary';
    if (!this.wasStandby) throw notAReplica(this.name);
    // It has been promoted, and the store has followed it.
    if (isRelated && state === 'primary' && found.started === primary.started) return undefined;
    if (state !== 'streaming') return this.pause(STOPPED[state], false);

    const passed = this.ahead.findLast(({ position }) => position <= found.position);
    this.completeAt = Math.max(this.completeAt, found.committed, passed?.at ?? 0);
    this.ahead = this.ahead.filter(({ at }) => at > this.completeAt);
    const lag = primary.at - this.completeAt;
    if (lag <= this.maxLag) return undefined;
    // Since its start, it may have replayed no commit.
    const amount = this.completeAt > 0 ? formatDuration(Math.ceil(lag / SECOND) * SECOND) : 'an unknown time';
    return this.pause(`lags by ${amount}, and the limit is ${formatDuration(this.maxLag)}.`, true);
  }

  private pause(problem: string, isPassing: boolean): Pause {
    return { reason: `The replica ${this.name} ${problem}`, isPassing };
  }
}

export function watchReplicas(db: ServerDatabase, addresses: readonly string[], maxLag: number): LagWatch {
  const replicas = addresses.map((address) => new Replica(db, parsePostgresUrl(address), maxLag));
  return {
    look() {
      if (replicas.length === 0) return [];
      const primary = db.read(readPrimary);
      return replicas.map(async (replica) => replica.look(await primary));
    },
    close: () => Promise.all(replicas.map(({ connection }) => connection.close())),
  };
}
