import { BatchSize } from '../../src/batch/batch-size.js';
import { Run, type RunOptions } from '../../src/batch/run.js';
import type { Store } from '../../src/index.js';
import type { Query } from './driver.js';

export interface BatchLimits {
  rows?: number;
  bytes?: number;
}

/** Limits small enough that a few messages take several batches. */
class FixedPace extends BatchSize {
  constructor(private readonly limits: BatchLimits) {
    super();
  }

  override get rows() {
    return this.limits.rows ?? super.rows;
  }

  override get bytes() {
    return this.limits.bytes ?? super.bytes;
  }
}

/** A run for single steps of the collector. `afterBatch` lets a test act between two of its transactions. */
export function runOn(
  store: Store,
  { rows, bytes, afterBatch, ...options }: BatchLimits & RunOptions & { afterBatch?: () => unknown } = {},
): Run {
  const run = new Run(store.context.db, { batchSize: new FixedPace({ rows, bytes }), ...options });
  const batch = run.batch.bind(run);
  run.batch = async (operation) => {
    const result = await batch(operation);
    await afterBatch?.();
    return result;
  };
  return run;
}

/** The ids in a raw column, packed or single, as the library prints them. */
export function idsIn(bytes: Buffer): string[] {
  const ids = bytes.toString('hex').match(/.{32}/g) ?? [];
  return ids.map((hex) => hex.replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-'));
}

export async function storedIds(db: { query: Query }): Promise<string[]> {
  return (await db.query('SELECT id FROM spoolgc_spool ORDER BY id')).flatMap(({ id }) => idsIn(id));
}

export async function nominatedIds(db: { query: Query }): Promise<string[]> {
  return (await db.query('SELECT ids FROM spoolgc_zero_sum')).flatMap(({ ids }) => idsIn(ids)).sort();
}

/** By message, its total plus its unfolded changes less its counted references: `{}` if all counts are right. */
export async function countErrors(db: { query: Query }): Promise<Record<string, number>> {
  const rows = await db.query(`
    SELECT ids, delta FROM spoolgc_refcount_log_1
    UNION ALL SELECT ids, delta FROM spoolgc_refcount_log_2
    UNION ALL SELECT message_id, total FROM spoolgc_refcount_totals
    UNION ALL SELECT message_id, -1 FROM spoolgc_refs WHERE is_local = 0`);
  const sums = new Map<string, number>();
  for (const { ids, delta } of rows) {
    for (const id of idsIn(ids)) sums.set(id, (sums.get(id) ?? 0) + Number(delta));
  }
  return Object.fromEntries([...sums].filter(([, sum]) => sum !== 0));
}
