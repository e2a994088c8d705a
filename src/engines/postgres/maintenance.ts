import type {
  CompactPlan,
  Contents,
  DeadRows,
  Disk,
  LagWatch,
  Maintenance,
  Trigger,
} from '../../db/maintenance.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { compactTables } from './compacting.js';
import { planCompaction } from './compaction-plan.js';
import { advanceSequences, createRefusal, dropRefusal } from './copying.js';
import { readDeadRows } from './dead-rows.js';
import { watchReplicas } from './lag.js';
import { applyMigration } from './migrating.js';
import type { ServerDatabase } from './server.js';
import { truncateEmptyLogs } from './truncate-logs.js';

export class PostgresMaintenance implements Maintenance {
  readonly volume = undefined;

  constructor(private readonly db: ServerDatabase) {}

  migrate(statements: readonly string[]): Promise<void> {
    return applyMigration(this.db, statements);
  }

  afterOpening(): Promise<void> {
    return Promise.resolve();
  }

  *readDisk(tx: Transaction, contents: Contents): Steps<Disk & { reusableBytes: number }> {
    const { plan, reusableBytes } = yield* planCompaction(tx, contents, this.db.server.version);
    return {
      fileBytes: plan.fileBytes,
      reclaimableBytes: plan.reclaimableBytes,
      reusableBytes,
      isEstimate: false,
    };
  }

  readDeadRows(tx: Transaction): Steps<DeadRows> {
    return readDeadRows(tx);
  }

  *planCompaction(tx: Transaction, contents: Contents): Steps<CompactPlan> {
    return (yield* planCompaction(tx, contents, this.db.server.version)).plan;
  }

  rebuild({ tables }: CompactPlan): Promise<void> {
    return compactTables(this.db, tables);
  }

  shrink(): Promise<void> {
    return truncateEmptyLogs(this.db);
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
