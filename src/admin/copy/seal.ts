import { hasCode, SpoolgcError } from '../../core/errors.js';
import type { Database } from '../../db/database.js';
import { SEALED } from '../../db/failures.js';
import { byEngine, raw, sql } from '../../db/sql.js';
import type { Context } from '../../store/context.js';
import { MOVED, readMovedTo } from '../../store/notes.js';
import { readTables } from './tables.js';

// A seal is a trigger that fails, on every table and every kind of write. So it stops plain SQL and old
// snapshots too, and costs an unsealed store nothing. Making a trigger waits for the open transactions that
// have used its table, so once all are there, no write is still under way.

async function triggersOf(db: Database): Promise<{ name: string; event: string; table: string }[]> {
  const tables = (await db.read(readTables))
    .map(({ name }) => name)
    .filter((name) => name !== 'spoolgc_job_runs');
  return [...tables, 'spoolgc_store'].flatMap((table) =>
    ['INSERT', 'UPDATE', 'DELETE'].map((event) => ({
      name: `${table}_seal_${event.toLowerCase()}`,
      event,
      table,
    })),
  );
}

/** Whether there was a seal. */
export async function unseal(store: Context): Promise<boolean> {
  const { db } = store;
  const wasSealed = (await db.read(readMovedTo)) !== undefined;
  if (!wasSealed) return false;
  for (const { name } of await triggersOf(db))
    await db.autocommit((tx) => tx.write(sql`DROP TRIGGER IF EXISTS ${raw(name)}`));
  await store.reroute({}, (tx) => MOVED.write(tx, {}));
  return true;
}

/** Safe to repeat. `to` is an address without its password. */
export async function seal(store: Context, to: string): Promise<void> {
  const { db } = store;
  const earlier = await db.read(readMovedTo);
  // Two live copies would deliver everything twice, and the triggers would go on naming the first.
  if (earlier !== undefined && earlier !== to) {
    throw new SpoolgcError(
      'STORE_MOVED',
      `The source is already sealed by its move to ${earlier}.`,
      'Move that store on instead. If it is not in use, run `spoolgc copy --unseal` first.',
    );
  }
  // Only harmless characters, since a trigger's text takes no values.
  const text = `${SEALED} ${to.replace(/\?.*/, '').replace(/[^\w:/.@-]/g, '_')}`.slice(0, 128);
  const fail = byEngine({
    mysql: raw(`SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '${text}'`),
    sqlite: raw(`BEGIN SELECT RAISE(ABORT, '${text}'); END`),
  });
  await store.reroute({}, (tx) => MOVED.write(tx, { to }));
  try {
    for (const { name, event, table } of await triggersOf(db)) {
      await db.autocommit((tx) =>
        tx.write(
          sql`CREATE TRIGGER IF NOT EXISTS ${raw(`${name} BEFORE ${event} ON ${table}`)} FOR EACH ROW ${fail}`,
        ),
      );
    }
  } catch (cause) {
    if (!hasCode(cause, 'LOCK_TIMEOUT', 'ACCESS_DENIED')) throw cause;
    // Where it was refused at the first trigger, dropping is refused too, and only the note is left to undo.
    // An earlier seal stays, since its copy may be in use.
    if (earlier === undefined)
      await unseal(store).catch(() =>
        cause.code === 'ACCESS_DENIED' ? store.reroute({}, (tx) => MOVED.write(tx, {})) : undefined,
      );
    const hint =
      cause.code === 'LOCK_TIMEOUT'
        ? 'End the transaction that has been open for long, and run it again.'
        : 'It takes the TRIGGER privilege and, with a binary log, SUPER or log_bin_trust_function_creators. Then run it again, with the same target.';
    throw new SpoolgcError(
      cause.code,
      `The source could not be sealed, so nothing was copied. ${cause.message}`,
      hint,
      { cause },
    );
  }
}
