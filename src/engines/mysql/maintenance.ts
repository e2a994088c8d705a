import { sumOf } from '../../core/collections.js';
import { hasCode, SpoolgcError } from '../../core/errors.js';
import type { CompactPlan, Contents, Disk, LagWatch, Maintenance, Trigger } from '../../db/maintenance.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { parseServerAddress, type MysqlAddress } from './address.js';
import { MysqlLagWatch } from './lag.js';
import { createUnlessPresent } from './routines.js';
import type { ServerDatabase } from './server.js';
import { readTableSizes } from './table-sizes.js';

/** The longest that writers can queue behind a rebuild, in seconds. MySQL allows no less. */
const METADATA_LOCK_WAIT = 1;

export class MysqlMaintenance implements Maintenance {
  readonly volume = undefined;

  constructor(
    private readonly db: ServerDatabase,
    private readonly connectTo: (replica: MysqlAddress) => ServerDatabase,
  ) {}

  migrate(statements: readonly string[]): Promise<void> {
    return this.db.autocommit(function* (tx) {
      for (const statement of statements) yield* tx.defer(raw(statement));
    });
  }

  afterOpening(): Promise<void> {
    return Promise.resolve();
  }

  *readDisk(tx: Transaction, contents: Contents): Steps<Disk & { reusableBytes: number }> {
    const { tables, isEstimate, sharedFreeBytes } = yield* readTableSizes(
      tx,
      contents,
      this.db.server.isMariaDb,
    );
    const reclaimableBytes = sumOf(tables, (table) => table.reclaimableBytes);
    const fileBytes = sumOf(tables, (table) => table.fileBytes);
    return { fileBytes, reclaimableBytes, isEstimate, reusableBytes: sharedFreeBytes + reclaimableBytes };
  }

  *planCompaction(tx: Transaction, contents: Contents): Steps<CompactPlan> {
    const { tables } = yield* readTableSizes(tx, contents, this.db.server.isMariaDb);
    // Smallest first: what each gives back is room for the next.
    const rebuilt = tables
      .filter((table) => table.reclaimableBytes > 0)
      .sort((a, b) => a.neededBytes - b.neededBytes);
    return {
      fileBytes: sumOf(tables, (table) => table.fileBytes),
      reclaimableBytes: sumOf(tables, (table) => table.reclaimableBytes),
      roomNeeded: Math.max(0, ...rebuilt.map((table) => table.neededBytes)),
      tables: rebuilt.map(({ name }) => name),
      blocksWriters: false,
    };
  }

  async rebuild({ tables }: CompactPlan): Promise<void> {
    const { db } = this;
    if (db.isCluster && tables.length > 0) {
      throw new SpoolgcError(
        'UNSUPPORTED_SERVER',
        'On Galera a rebuild would stop writes on every node. Nothing was changed.',
        `Take one node at a time out of service, and there run: SET SESSION wsrep_OSU_method = 'RSU'; ${tables.map((table) => `ALTER TABLE ${table} FORCE;`).join(' ')}`,
      );
    }
    for (const [done, table] of tables.entries()) {
      await db
        .maintain(function* (tx) {
          yield* tx.defer(sql`SET SESSION lock_wait_timeout = ${METADATA_LOCK_WAIT}`);
          yield* tx.defer(sql`ALTER TABLE ${raw(table)} FORCE, ALGORITHM = INPLACE, LOCK = NONE`);
        })
        .catch((cause: unknown) => {
          if (!hasCode(cause, 'LOCK_TIMEOUT', 'RETRY_TRANSACTION')) throw cause;
          const message = `Gave up on ${table}, having rebuilt ${done} of ${tables.length} tables: an open transaction uses it, and writers would have queued.`;
          throw new SpoolgcError('LOCK_TIMEOUT', message, 'Run it again once that transaction has ended.', {
            cause,
          });
        });
    }
  }

  /** InnoDB's files never shrink by themselves. */
  shrink(): Promise<void> {
    return Promise.resolve();
  }

  createRefusal(tx: Transaction, { name, event, table }: Trigger, text: string): Steps<void> {
    return createUnlessPresent(
      tx,
      `CREATE TRIGGER ${name} BEFORE ${event} ON ${table} FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '${text}'`,
    );
  }

  dropRefusal(tx: Transaction, { name }: Trigger): Steps<void> {
    return tx.defer(raw(`DROP TRIGGER IF EXISTS ${name}`));
  }

  watchLag(replicas: readonly string[], maxLag: number): LagWatch {
    return new MysqlLagWatch(this.db, replicas.map(parseServerAddress).map(this.connectTo), maxLag);
  }

  isOwnFile(): boolean {
    return false;
  }
}
