import { createHash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import * as column from '../../db/columns.js';
import { binaryColumn, onPrimaryKey, sortsAfter } from '../../db/dialect.js';
import { list, raw, sql, type Value } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import type { Runner } from './held-open.js';

/** What is a store's own, and stays behind: its identity, its schema, and what its daemons left. */
export const NOT_COPIED = ['store', 'migrations', 'store_owner', 'notes'].map((name) => `spoolgc_${name}`);

/** Few enough that a page of the widest rows, fragments, is 32 MiB. */
const ROWS_PER_PAGE = 128;

export interface Table {
  readonly name: string;
  readonly columns: readonly { name: string; type: 'integer' | 'text' | 'bytes' }[];
  readonly key: readonly string[];
}

/** A row as both engines give it: text is its bytes. */
export type Cells = (number | Buffer | null)[];

/** From the database's own catalogue, so that a new table or column cannot be forgotten. */
export function* readTables(tx: Transaction): Steps<Table[]> {
  const rows = yield* tx.rows(
    { table_name: column.text, name: column.text, type: column.text, key_place: column.int },
    tx.db.engine.dialect.listColumns,
  );
  rows.sort((a, b) => (a.name < b.name ? -1 : 1));
  const names = [...new Set(rows.map((row) => row.table_name))]
    .filter((name) => !NOT_COPIED.includes(name))
    .sort();
  return names.map((name) => {
    const own = rows.filter((row) => row.table_name === name);
    return {
      name,
      columns: own.map((row) => ({
        name: row.name,
        type: /int/i.test(row.type) ? 'integer' : /text$|^enum$/i.test(row.type) ? 'text' : 'bytes',
      })),
      key: own
        .filter((row) => row.key_place > 0)
        .sort((a, b) => a.key_place - b.key_place)
        .map((row) => row.name),
    };
  });
}

export function columnList({ columns }: Table): string {
  return columns.map(({ name }) => name).join(', ');
}

/** As this table's own engine wants them bound. */
export function valuesFor({ columns }: Table, cells: Cells): Value[] {
  return cells.map((cell, index) =>
    columns[index]?.type === 'text' && Buffer.isBuffer(cell) ? cell.toString() : cell,
  );
}

function keyOf(table: Table, cells: Cells): Record<string, Value> {
  const values = valuesFor(table, cells);
  const valueOf = (name: string) => values[table.columns.findIndex((one) => one.name === name)] ?? null;
  return Object.fromEntries(table.key.map((name) => [name, valueOf(name)]));
}

/** Deletes a page of rows, and no other. */
export function deleteRows(tx: Transaction, table: Table, rows: Cells[]): Steps<void> {
  const isRow = (cells: Cells) =>
    list(
      Object.entries(keyOf(table, cells)).map(([name, value]) => sql`${raw(name)} = ${value}`),
      ' AND ',
    );
  return tx.defer(sql`DELETE FROM ${raw(table.name)} WHERE ${list(rows.map(isRow), ' OR ')}`);
}

function* readPage(tx: Transaction, table: Table, after: Cells | undefined): Steps<Cells[]> {
  const asBytes = (value: unknown) =>
    value instanceof Uint8Array ? column.bytes(value) : Buffer.from(String(value));
  const readers = Object.fromEntries(
    table.columns.map(({ name, type }) => [
      name,
      column.nullable<number | Buffer>(type === 'integer' ? column.int : asBytes),
    ]),
  );
  // On SQLite a key of one INTEGER column may be the rowid, which has no index to name.
  const from = table.key.length > 1 ? onPrimaryKey(table.name) : raw(table.name);
  const selected = table.columns.map(({ name, type }) =>
    type === 'bytes' && !table.key.includes(name) ? sql`${binaryColumn(name)} AS ${raw(name)}` : raw(name),
  );
  const rest = after ? sortsAfter(keyOf(table, after)) : sql`1 = 1`;
  const page = yield* tx.rows(
    readers,
    sql`SELECT ${list(selected)} FROM ${from} WHERE ${rest} ORDER BY ${raw(table.key.join(', '))} LIMIT ${ROWS_PER_PAGE}`,
  );
  return page.map((row) => Object.values(row).map((cell) => cell ?? null));
}

/** Shows `visit` all rows, in pages, in the order of the key, which is the same on both engines. Returns their checksum. */
export async function scanTable(
  read: Runner,
  table: Table,
  visit?: (rows: Cells[]) => Promise<void> | undefined,
): Promise<string> {
  const hash = createHash('sha256');
  let after: Cells | undefined;
  do {
    const rows = await read((tx) => readPage(tx, table, after));
    for (const row of rows) {
      hash.update(`${row.map((cell) => (Buffer.isBuffer(cell) ? `${cell.length}b` : String(cell))).join()};`);
      for (const cell of row) if (Buffer.isBuffer(cell)) hash.update(cell);
    }
    if (rows.length > 0) await visit?.(rows);
    after = rows[ROWS_PER_PAGE - 1];
    // SQLite never pauses, and the other database's connection needs the event loop.
    await setImmediate();
  } while (after);
  return hash.digest('hex');
}

export type Checksums = Record<string, string>;

/** Of every table. `visit` is shown each page. */
export async function readChecksums(
  read: Runner,
  visit?: (table: Table, rows: Cells[]) => Promise<void>,
): Promise<Checksums> {
  const checksums: Checksums = {};
  for (const table of await read(readTables))
    checksums[table.name] = await scanTable(read, table, (rows) => visit?.(table, rows));
  return checksums;
}
