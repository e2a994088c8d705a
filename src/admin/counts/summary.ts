import type { Id } from '../../core/ids.js';
import { timeOfId } from '../../core/time-range.js';
import { isoTime, letOthersRun } from '../../core/time.js';
import * as column from '../../db/columns.js';
import type { Database } from '../../db/database.js';
import { onPrimaryKey } from '../../db/dialect.js';
import { list, raw, sql } from '../../db/sql.js';
import { LEDGER, type LogNumber } from '../../store/ledger/ledger.js';
import { logTable, readActiveLog } from '../../store/ledger/logs.js';
import { EVERY_ID, narrowed, within } from '../id-ranges.js';
import { REFERENCE_COUNT, stretchesOf } from '../scan.js';
import type { LogChanges } from './rows.js';

const ROWS_PER_READ = 20_000;

interface Waiting {
  /** When the oldest message there was published. The collector's tables keep no times of their own. */
  oldest: string | undefined;
}

/** `changes` has one for each message in each row. */
type Log = Waiting & LogChanges & { rows: number; changes: number };

export interface RefcountSummary {
  /** The stored messages by their number of references, from the lowest. */
  distribution: { count: number; messages: number; bytes: number }[];
  activeLog: LogNumber;
  log1: Log;
  log2: Log;
  /** `zero` wait to be promoted, and `negative` for a change that is still in a log. */
  totals: Waiting & { messages: number; zero: number; negative: number };
  /** A message that was nominated twice counts twice. */
  zeroSum: Waiting & { rows: number; messages: number };
}

/** Sums expressions over a table whose key begins with a message's id, in short reads. */
async function survey<Name extends string>(
  db: Database,
  table: string,
  key: string,
  terms: Record<Name, string>,
) {
  const names = Object.keys(terms) as Name[];
  const sums = Object.fromEntries(names.map((name) => [name, 0])) as Record<Name, number>;
  const first = await db.read((tx) =>
    tx.row(
      { id: column.id },
      sql`SELECT ${raw(key)} AS id FROM ${onPrimaryKey(table)} ORDER BY ${raw(key)} LIMIT 1`,
    ),
  );
  const columns = Object.fromEntries(names.map((_, index) => [`s${index}`, column.int]));
  const selected = list(names.map((name, index) => raw(`SUM(${terms[name]}) AS s${index}`)));
  let after: Id | undefined;
  do {
    const span = await db.read((tx) => narrowed(tx, { after, last: undefined }, table, key, ROWS_PER_READ));
    const row = await db.read((tx) =>
      tx.onlyRow(columns, sql`SELECT ${selected} FROM ${onPrimaryKey(table)} WHERE ${within(span, key)}`),
    );
    for (const [index, name] of names.entries()) sums[name] += row[`s${index}`] ?? 0;
    after = span.last;
    await letOthersRun();
  } while (after !== undefined);
  return { ...sums, oldest: first && isoTime(timeOfId(first.id)) };
}

function surveyLog(db: Database, log: LogNumber): Promise<Log> {
  return survey(db, logTable(log), 'lowest_id', {
    rows: '1',
    changes: 'id_count',
    added: 'CASE WHEN delta > 0 THEN delta * id_count ELSE 0 END',
    released: 'CASE WHEN delta < 0 THEN -delta * id_count ELSE 0 END',
  });
}

/** Goes by the references, since a message with one holder has no count in the ledger. */
async function readDistribution(db: Database, onProgress?: (scanned: number) => void) {
  const byCount = new Map<number, { count: number; messages: number; bytes: number }>();
  let scanned = 0;
  for await (const stretch of stretchesOf(db, { span: EVERY_ID, readsReferences: true })) {
    const rows = await db.read((tx) =>
      tx.rows(
        { held: column.int, messages: column.int, bytes: column.int },
        sql`SELECT held, COUNT(*) AS messages, SUM(size) AS bytes
            FROM (SELECT ${REFERENCE_COUNT} AS held, t.size FROM ${stretch.rows} AND t.state = 'stored') m GROUP BY held`,
      ),
    );
    for (const { held: count, messages, bytes } of rows) {
      const before = byCount.get(count) ?? { messages: 0, bytes: 0 };
      byCount.set(count, { count, messages: before.messages + messages, bytes: before.bytes + bytes });
    }
    scanned += stretch.messages;
    onProgress?.(scanned);
  }
  return [...byCount.values()].sort((a, b) => a.count - b.count);
}

/** No snapshot is kept open for it, so on a busy store its figures are of slightly different moments. */
export async function readSummary(
  db: Database,
  onProgress?: (scanned: number) => void,
): Promise<RefcountSummary> {
  const { totals, idColumn, zeroSum } = LEDGER;
  return {
    distribution: await readDistribution(db, onProgress),
    activeLog: await db.read(readActiveLog),
    log1: await surveyLog(db, 1),
    log2: await surveyLog(db, 2),
    totals: await survey(db, totals, idColumn, {
      messages: '1',
      zero: 'CASE WHEN total = 0 THEN 1 ELSE 0 END',
      negative: 'CASE WHEN total < 0 THEN 1 ELSE 0 END',
    }),
    zeroSum: await survey(db, zeroSum, 'lowest_id', { rows: '1', messages: 'id_count' }),
  };
}
