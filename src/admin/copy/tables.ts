import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { chunked } from '../../core/collections.js';
import { SpoolgcError } from '../../core/errors.js';
import * as column from '../../db/columns.js';
import { asBytes, binaryColumn, onPrimaryKey, sortsAfter } from '../../db/dialect.js';
import { list, raw, sql, type Sql, type Value } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import type { Runner } from './held-open.js';

/** What is a store's own, and stays behind: its identity, its schema, and what its daemons left. */
const NOT_COPIED = ['store', 'migrations', 'store_owner', 'notes'].map((name) => `spoolgc_${name}`);

/** Few enough that a page of the widest rows, fragments, is 32 MiB. */
const ROWS_PER_PAGE = 128;

export interface Table {
  readonly name: string;
  readonly columns: readonly { name: string; type: 'integer' | 'text' | 'bytes' }[];
  readonly key: readonly string[];
}

/** A row as every engine gives it: text is its bytes. */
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

function isRow(table: Table, cells: Cells): Sql {
  return list(
    Object.entries(keyOf(table, cells)).map(([name, value]) => sql`${raw(name)} = ${value}`),
    ' AND ',
  );
}

/** Deletes a page of rows, and no other. */
export function* deleteRows(tx: Transaction, table: Table, rows: Cells[]): Steps<void> {
  for (const some of chunked(rows, tx.db.prefersPlainLists ? rows.length : 1)) {
    const keys = some.map((cells) => isRow(table, cells));
    yield* tx.defer(sql`DELETE FROM ${raw(table.name)} WHERE ${list(keys, ' OR ')}`);
  }
}

/** What a driver puts in the place of bytes that are not UTF-8. */
const REPLACEMENT = Buffer.from('\uFFFD');

/** Plain SQL can store such bytes as text. This puts them back into a row that was read. */
function* restoreBrokenText(tx: Transaction, table: Table, cells: Cells): Steps<void> {
  for (const [index, { name, type }] of table.columns.entries()) {
    const cell = cells[index];
    if (type !== 'text' || table.key.includes(name) || !Buffer.isBuffer(cell) || !cell.includes(REPLACEMENT))
      continue;
    const { stored } = yield* tx.onlyRow(
      { stored: column.bytes },
      sql`SELECT ${asBytes(name)} AS stored FROM ${raw(table.name)} WHERE ${isRow(table, cells)}`,
    );
    if (!isUtf8(stored)) cells[index] = stored;
  }
}

/** Writing it as text would alter it. */
export function refuseBrokenText(table: Table, cells: Cells): void {
  for (const [index, { name, type }] of table.columns.entries()) {
    const cell = cells[index];
    if (type !== 'text' || !Buffer.isBuffer(cell) || isUtf8(cell)) continue;
    const key = Object.entries(keyOf(table, cells)).map(
      ([part, value]) => `${part} ${Buffer.isBuffer(value) ? value.toString('hex') : JSON.stringify(value)}`,
    );
    throw new SpoolgcError(
      'COPY_UNFINISHED',
      `The row of ${table.name} with ${key.join(' and ')} cannot be copied, because its ${name} is not UTF-8.`,
      'Correct or delete that row in the source, and copy again.',
    );
  }
}

function* readPage(tx: Transaction, table: Table, after: Cells | undefined): Steps<Cells[]> {
  const toBytes = (value: unknown) =>
    value instanceof Uint8Array ? column.bytes(value) : Buffer.from(String(value));
  const readers = Object.fromEntries(
    table.columns.map(({ name, type }) => [
      name,
      column.nullable<number | Buffer>(type === 'integer' ? column.int : toBytes),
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
  const rows = page.map((row) => Object.values(row).map((cell) => cell ?? null));
  for (const cells of rows) yield* restoreBrokenText(tx, table, cells);
  return rows;
}

/** Changes a row on its way, and leaves its key as it is. */
export type Amend = (table: Table, cells: Cells) => Cells;

/**
 * Shows `visit` all rows, in pages, in the order of the key, which is the same on every engine. Returns the checksum
 * of what it has shown.
 */
export async function scanTable(
  read: Runner,
  table: Table,
  visit: (rows: Cells[]) => Promise<void> | undefined,
  amend?: Amend,
): Promise<string> {
  const hash = createHash('sha256');
  let after: Cells | undefined;
  do {
    const page = await read((tx) => readPage(tx, table, after));
    const rows = amend ? page.map((cells) => amend(table, cells)) : page;
    for (const row of rows) {
      hash.update(`${row.map((cell) => (Buffer.isBuffer(cell) ? `${cell.length}b` : String(cell))).join()};`);
      for (const cell of row) if (Buffer.isBuffer(cell)) hash.update(cell);
    }
    if (rows.length > 0) await visit(rows);
    after = rows[ROWS_PER_PAGE - 1];
    // SQLite never pauses, and the other database's connection needs the event loop.
    await setImmediate();
  } while (after);
  return hash.digest('hex');
}

/** Each batch begins behind the last one, so that none steps over rows that are deleted but not yet cleared away. */
export async function emptyInBatches(write: Runner): Promise<void> {
  for (const table of await write(readTables)) {
    const keys = { ...table, columns: table.columns.filter(({ name }) => table.key.includes(name)) };
    let after: Cells | undefined;
    do {
      after = await write(function* (tx) {
        const rows = yield* readPage(tx, keys, after);
        yield* deleteRows(tx, keys, rows);
        return rows[ROWS_PER_PAGE - 1];
      });
    } while (after);
  }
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
