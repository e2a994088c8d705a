import { checkName } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { FOR_UPDATE, joinByKey, onPrimaryKey } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { holdersNamed, type Holder } from '../store/holders.js';
import { openFolder } from './folder/index.js';

// What the store knows of each folder that an archive writes to, or once did.

const RECORD = {
  id: column.text,
  holder_id: column.int,
  in_use: column.flag,
  folder: column.text,
  keep_for: column.optionalInt,
  last_segment: column.int,
  segments: column.int,
  messages: column.int,
  bytes: column.int,
  sealed_at: column.int,
  verified_through: column.int,
  verified_at: column.int,
  failure: column.optionalText,
  failing_since: column.optionalInt,
  name: column.text,
  created_at: column.int,
};

export type ArchiveRecord = column.Row<typeof RECORD>;

/** The records `a` that meet `condition`, each with the name and the age of its archive. */
export function readRecords(tx: Transaction, condition: Sql): Steps<ArchiveRecord[]> {
  return tx.rows(
    RECORD,
    sql`SELECT a.*, h.name, h.created_at FROM ${onPrimaryKey('spoolgc_archives', 'a')}
        ${joinByKey('inner', 'spoolgc_holders', 'h', sql`h.id = a.holder_id`)} WHERE ${condition} ORDER BY a.id`,
  );
}

export function readRecordsInUse(tx: Transaction): Steps<ArchiveRecord[]> {
  return readRecords(tx, sql`a.in_use = 1`);
}

export function* readRecord(tx: Transaction, id: string): Steps<ArchiveRecord | undefined> {
  return (yield* readRecords(tx, sql`a.id = ${id}`))[0];
}

/** Whoever changes a folder's segments locks its record first. Returns the highest number that is recorded. */
export function* lockRecord(tx: Transaction, id: string): Steps<number> {
  const statement = sql`SELECT last_segment FROM spoolgc_archives WHERE id = ${id} ${FOR_UPDATE}`;
  return (yield* tx.onlyRow({ last_segment: column.int }, statement)).last_segment;
}

export function updateRecord(tx: Transaction, id: string, assignments: Sql): Steps<void> {
  return tx.defer(sql`UPDATE spoolgc_archives SET ${assignments} WHERE id = ${id}`);
}

export interface Archive {
  readonly holder: Holder;
  readonly record: ArchiveRecord;
}

export function* findArchive(tx: Transaction, name: string): Steps<Archive | undefined> {
  const holder = (yield* holdersNamed(tx, name)).find(({ kind }) => kind === 'archive');
  const [record] = holder ? yield* readRecords(tx, sql`a.holder_id = ${holder.id} AND a.in_use = 1`) : [];
  return holder && record && { holder, record };
}

export function* archiveNamed(tx: Transaction, name: string): Steps<Archive> {
  const archive = yield* findArchive(tx, name);
  if (archive) return archive;
  throw new SpoolgcError(
    'UNKNOWN_ARCHIVE',
    `There is no archive named ${quoted(name)}.`,
    'See the names with `spoolgc archive list`.',
  );
}

/** The record and the folder of the archive that has this name. */
export async function openNamed(db: Database, name: string) {
  checkName(name, "The archive's name");
  const { record } = await db.snapshot((tx) => archiveNamed(tx, name));
  return { record, folder: await openFolder(record.folder, { id: record.id }) };
}
