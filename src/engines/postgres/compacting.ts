import { hasCode, quoted, SpoolgcError } from '../../core/errors.js';
import { SECOND, sleep } from '../../core/time.js';
import * as column from '../../db/columns.js';
import { sql } from '../../db/sql.js';
import { HAS_REINDEX_NAME, IS_OWN, IS_OWN_TABLE } from './catalogue.js';
import { quoteName, verbatim } from './executor.js';
import type { ServerDatabase } from './server.js';

/** Milliseconds that a rewrite waits for its lock, and that it may then keep it. Writers queue during both. */
const [LOCK_WAIT, REWRITE_TIME] = [250, 1_750];
export const LONGEST_PAUSE = LOCK_WAIT + REWRITE_TIME;
const LOCK_TRIES = 3;
/** Lets the writers that have queued catch up. */
const REST = SECOND / 2;

const qualified = (db: ServerDatabase, name: string) => `${quoteName(db.renderer.schema)}.${quoteName(name)}`;

/** For statements that cannot be in a transaction. None of them blocks writers, so they may take their time. */
function runAlone(db: ServerDatabase, statements: readonly string[]): Promise<void> {
  return db.maintain(function* (tx) {
    // Behind a pooler, a setting would stay for the connection's next user.
    if (db.server.isDirect) {
      yield* tx.defer(
        sql`SELECT set_config('statement_timeout', '0', false), set_config('lock_timeout', '0', false)`,
      );
    }
    for (const statement of statements) yield* tx.defer(verbatim(statement));
  });
}

/** VACUUM only warns of a table that is somebody else's, and would seem to have worked. */
async function readOwnedTables(db: ServerDatabase) {
  const tables = await db.read((tx) =>
    tx.rows(
      { name: column.text, key: column.text, owner: column.text, is_owned: column.flag },
      sql`SELECT c.relname::text AS name, pg_get_userbyid(c.relowner)::text AS owner, pg_has_role(c.relowner, 'USAGE') AS is_owned,
            (SELECT relname::text FROM pg_class WHERE oid = i.indexrelid) AS key
          FROM pg_class c JOIN pg_index i ON i.indrelid = c.oid AND i.indisprimary WHERE ${IS_OWN_TABLE}`,
    ),
  );
  const foreign = tables.find(({ is_owned }) => !is_owned);
  if (!foreign) return tables;
  throw new SpoolgcError(
    'ACCESS_DENIED',
    `Only the owner of the tables can compact them, and ${foreign.name} belongs to ${quoted(foreign.owner)}. Nothing was changed.`,
    'Run it as that role, or as a member of it.',
  );
}

/** A REINDEX CONCURRENTLY that fails leaves an invalid index, which every write would keep up. */
async function dropInvalidIndexes(db: ServerDatabase): Promise<void> {
  const left = await db.read((tx) =>
    tx.rows(
      { name: column.text },
      sql`SELECT c.relname::text AS name FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid
          WHERE ${IS_OWN} AND ${HAS_REINDEX_NAME} AND NOT i.indisvalid`,
    ),
  );
  for (const { name } of left)
    await runAlone(db, [`DROP INDEX CONCURRENTLY IF EXISTS ${qualified(db, name)}`]);
}

/** Not the whole table's: only a superuser could drop what a failure leaves of its TOAST index. */
async function reindex(db: ServerDatabase, index: string): Promise<void> {
  try {
    await runAlone(db, [`REINDEX INDEX CONCURRENTLY ${qualified(db, index)}`]);
  } catch (error) {
    // If the server is out of reach, the next compaction does it.
    await dropInvalidIndexes(db).catch(() => undefined);
    throw error;
  }
}

/**
 * CLUSTER keeps the rows that older snapshots need, as VACUUM FULL does and ALTER TABLE does not. Unlike VACUUM FULL
 * it runs in a transaction, where limits hold behind a pooler too, and it reads by the index, not the whole file.
 * All of this travels with the COMMIT, so a process that freezes keeps no lock.
 */
function rewrite(db: ServerDatabase, { name, key }: { name: string; key: string }): Promise<void> {
  const table = qualified(db, name);
  const statements = [
    // This one lets writers pass, and may wait for long enough to make autovacuum yield.
    `LOCK TABLE ${table} IN SHARE UPDATE EXCLUSIVE MODE`,
    `SET LOCAL lock_timeout = ${LOCK_WAIT}`,
    `LOCK TABLE ${table} IN ACCESS EXCLUSIVE MODE`,
    `SET LOCAL statement_timeout = ${REWRITE_TIME}`,
    `CLUSTER ${table} USING ${quoteName(key)}`,
    `ALTER TABLE ${table} SET WITHOUT CLUSTER`,
  ];
  return db.transaction(
    function* (tx) {
      for (const statement of statements) yield* tx.defer(verbatim(statement));
    },
    { patience: 0 },
  );
}

/** Returns the failure if it gave up for the writers' sake. */
async function tryRewrite(db: ServerDatabase, table: { name: string; key: string }): Promise<unknown> {
  for (let tries = 1; ; tries++) {
    try {
      await rewrite(db, table);
      return undefined;
    } catch (error) {
      if (!hasCode(error, 'LOCK_TIMEOUT', 'TRANSACTION_TOO_LARGE')) throw error;
      await sleep(REST);
      if (tries === LOCK_TRIES || !hasCode(error, 'LOCK_TIMEOUT')) return error;
    }
  }
}

/** Vacuums every table, and then rebuilds the tables and indexes that are named. */
export async function compactTables(db: ServerDatabase, names: readonly string[]): Promise<void> {
  const tables = await readOwnedTables(db);
  await dropInvalidIndexes(db);
  await runAlone(
    db,
    tables.map(({ name }) => `VACUUM (INDEX_CLEANUP ON) ${qualified(db, name)}`),
  );
  for (const [done, name] of names.entries()) {
    const table = tables.find((one) => one.name === name);
    if (!table) await reindex(db, name);
    const cause = table && (await tryRewrite(db, table));
    if (cause === undefined) continue;
    const [why, hint] = hasCode(cause, 'LOCK_TIMEOUT')
      ? ['an open transaction uses it', 'Run it again once that transaction has ended.']
      : [
          'rewriting it takes too long',
          'Run it again when the store holds less, or the server is less busy.',
        ];
    const message = `Gave up on ${name}, having rebuilt ${done} of ${names.length}: ${why}, and writers would have queued.`;
    throw new SpoolgcError('LOCK_TIMEOUT', message, hint, { cause });
  }
}
