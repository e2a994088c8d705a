import { sumOf } from '../core/collections.js';
import { LOWEST_ID, type Id } from '../core/ids.js';
import { onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { LEDGER } from '../store/ledger/ledger.js';
import {
  afterKey,
  IDS_PER_ROW,
  PACKED_ROW,
  PACKED_TABLES,
  packedColumns,
  unpack,
  type PackedKey,
} from '../store/ledger/packed.js';
import { readZeroTotals } from '../store/ledger/totals.js';

const IDS_PER_PAGE = 20_000;
const MOST_ROWS_PER_PAGE = 2_000;

/** What the collector has yet to act on for one message. */
export interface Pending {
  /** The sum of its unfolded changes. */
  delta: number;
  nominated: boolean;
}

interface Source {
  /** Nothing that it has yet to give is lower. Undefined once it has given everything. */
  reached: Id | undefined;
  /** Reads a page, and returns the new `reached`. */
  advance(): Steps<Id | undefined>;
}

/** Told of each page of packed rows before it is netted. A message can have thousands of changes. */
type OnRead = (rows: number, changes: number) => void;

function packedSource(tx: Transaction, table: string, entryOf: (id: Id) => Pending, onRead: OnRead): Source {
  const isLog = table !== LEDGER.zeroSum;
  let after: PackedKey | undefined;
  let limit = IDS_PER_PAGE / IDS_PER_ROW;
  return {
    reached: LOWEST_ID,
    *advance() {
      const rows = yield* tx.rows(
        PACKED_ROW,
        sql`SELECT ${packedColumns(table)} FROM ${onPrimaryKey(table, 't')}
            WHERE ${afterKey(after)} ORDER BY lowest_id, nonce LIMIT ${limit}`,
      );
      const changes = sumOf(rows, (row) => row.id_count);
      onRead(rows.length, changes);
      for (const { ids, delta } of rows) {
        for (const entry of unpack(ids).map(entryOf)) {
          entry.delta += delta;
          entry.nominated ||= !isLog;
        }
      }
      after = rows[limit - 1];
      const perRow = Math.max(1, changes / limit);
      limit = Math.min(MOST_ROWS_PER_PAGE, 4 * limit, Math.ceil(IDS_PER_PAGE / perRow));
      return after?.lowest_id;
    },
  };
}

function zeroTotalsSource(tx: Transaction, entryOf: (id: Id) => Pending): Source {
  let after: Id | undefined;
  return {
    reached: LOWEST_ID,
    *advance() {
      const ids = yield* readZeroTotals(tx, after, IDS_PER_PAGE);
      ids.forEach(entryOf);
      return (after = ids[IDS_PER_PAGE - 1]);
    },
  };
}

/**
 * Nets both logs, the zero totals and zero_sum without writing, and shows `visit` each message that they
 * mention, once. They are merged in the order of the ids, so memory does not grow with the backlog.
 */
export function* visitPending(
  tx: Transaction,
  onRead: OnRead,
  visit: (batch: [Id, Pending][]) => Steps<void>,
): Steps<void> {
  const entries = new Map<Id, Pending>();
  const entryOf = (id: Id) => {
    let entry = entries.get(id);
    if (!entry) entries.set(id, (entry = { delta: 0, nominated: false }));
    return entry;
  };

  const sources = [
    ...PACKED_TABLES.map((table) => packedSource(tx, table, entryOf, onRead)),
    zeroTotalsSource(tx, entryOf),
  ];

  for (let visitAt = IDS_PER_PAGE; ;) {
    const [behind] = sources
      .filter(({ reached }) => reached !== undefined)
      .sort((a, b) => ((a.reached ?? '') < (b.reached ?? '') ? -1 : 1));
    const frontier = behind?.reached;
    if (frontier === undefined || entries.size >= visitAt) {
      const complete = [...entries].filter(([id]) => frontier === undefined || id < frontier);
      for (const [id] of complete) entries.delete(id);
      yield* visit(complete);
      visitAt = 2 * entries.size + IDS_PER_PAGE;
    }
    if (!behind) return;
    behind.reached = yield* behind.advance();
    if (behind.reached !== undefined) yield* breathe();
  }
}
