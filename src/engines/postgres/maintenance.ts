import * as column from '../../db/columns.js';
import type { CompactPlan, Disk, LagWatch, Maintenance, Trigger } from '../../db/maintenance.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { advanceSequences, createRefusal, dropRefusal } from './copying.js';
import { OWN_SCHEMA } from './dialect.js';
import { watchReplicas } from './lag.js';
import { applyMigration } from './migrating.js';
import type { PostgresStore } from './server.js';

export class PostgresMaintenance implements Maintenance {
  readonly volume = undefined;

  constructor(private readonly db: PostgresStore) {}

  migrate(statements: readonly string[]): Promise<void> {
    return applyMigration(this.db, statements);
  }

  afterOpening(): Promise<void> {
    return Promise.resolve();
  }

  *readDisk(tx: Transaction): Steps<Disk & { reusableBytes: number }> {
    const { bytes } = yield* tx.onlyRow(
      { bytes: column.int },
      sql`SELECT SUM(pg_total_relation_size(oid)) AS bytes FROM pg_class
          WHERE relnamespace = ${OWN_SCHEMA} AND relkind = 'r' AND relname LIKE 'spoolgc\\_%'`,
    );
    return { fileBytes: bytes, reclaimableBytes: 0, reusableBytes: 0, isEstimate: false };
  }

  *planCompaction(tx: Transaction): Steps<CompactPlan> {
    const { fileBytes } = yield* this.readDisk(tx);
    return { fileBytes, reclaimableBytes: 0, roomNeeded: 0, tables: [], blocksWriters: false };
  }

  rebuild(): Promise<void> {
    return Promise.resolve();
  }

  shrink(): Promise<void> {
    return Promise.resolve();
  }

  createRefusal(tx: Transaction, trigger: Trigger, text: string): Steps<void> {
    return createRefusal(tx, this.db.renderer.schema, trigger, text);
  }

  dropRefusal(tx: Transaction, trigger: Trigger): Steps<void> {
    return dropRefusal(tx, this.db.renderer.schema, trigger);
  }

  afterCopy(tx: Transaction): Steps<void> {
    return advanceSequences(tx);
  }

  watchLag(replicas: readonly string[], maxLag: number): LagWatch {
    return watchReplicas(this.db, replicas, maxLag);
  }

  isOwnFile(): boolean {
    return false;
  }
}
