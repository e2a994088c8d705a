import { Run } from '../batch/run.js';
import { releaseRemovedHolder } from '../collector/removed-holders.js';
import { checkFields, checkFlag, checkName } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { counted } from '../core/units.js';
import * as column from '../db/columns.js';
import { onIndex } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Context } from '../store/context.js';
import { markRemoved } from '../store/holders.js';
import { closeGate } from '../store/routing-gate.js';
import { archiveNamed, updateRecord } from './records.js';

export interface RemoveArchiveResult {
  name: string;
  /** It is left as it is. */
  folder: string;
  /** Messages that were still waiting, and are now never archived. */
  dropped: number;
}

export async function removeArchive(
  store: Context,
  name: string,
  options: { force?: boolean },
): Promise<RemoveArchiveResult> {
  checkName(name, "The archive's name");
  const force = checkFlag(checkFields(options, 'The options', ['force']).force, 'force');
  const { record, dropped } = await store.reroute({}, function* (tx) {
    yield* closeGate(tx);
    const { holder, record } = yield* archiveNamed(tx, name);
    const { count } = yield* tx.onlyRow(
      { count: column.int },
      sql`SELECT COUNT(*) AS count FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder')} WHERE holder_id = ${holder.id}`,
    );
    if (count > 0 && !force) {
      throw new SpoolgcError(
        'WOULD_DROP_MESSAGES',
        `Removing archive ${quoted(name)} would leave ${counted(count, 'message')} unarchived. Nothing was changed.`,
        'Write them first with `spoolgc run archive`, or pass force: true (--force).',
      );
    }
    yield* markRemoved(tx, holder.id, { setsAside: !force });
    yield* updateRecord(tx, record.id, sql`in_use = 0`);
    return { record, dropped: count };
  });
  await releaseRemovedHolder(new Run(store.db), record.holder_id);
  return { name, folder: record.folder, dropped };
}
