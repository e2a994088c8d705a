import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { NOW, onPrimaryKey } from '../../db/dialect.js';
import { byIds } from '../../db/key-list.js';
import { raw, sql } from '../../db/sql.js';
import { breathe, type Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { readHoldersAmong } from '../../store/holder-lists.js';
import { UPLOADS } from '../../store/holders.js';
import { UNBOOKED } from '../../store/references.js';
import { DETACHED_PARTS } from '../../store/sharing/shares.js';
import { isStock, readUsage, recordUsage, UsageSums, WHOLE_STORE } from '../../store/usage.js';
import { narrowed, within } from '../id-ranges.js';
import type { Damage } from './findings.js';

const ROWS_PER_STATEMENT = 20_000;
const LOG_ROWS_PER_STEP = 500;

/** Adds up a table in bounded statements, and notes the holders that have deliveries. */
function* addUp(
  tx: Transaction,
  table: 'spoolgc_spool' | 'spoolgc_refs',
  sums: UsageSums,
  delivering: Set<number>,
  isOver: () => boolean,
): Steps<void> {
  const [id, holder, grouping] =
    table === 'spoolgc_refs'
      ? ['message_id', 'holder_id', 'GROUP BY holder_id']
      : ['id', `${WHOLE_STORE}`, ''];
  let after: Id | undefined;
  do {
    const span = yield* narrowed(tx, { after, last: undefined }, table, id, ROWS_PER_STATEMENT);
    const rows = yield* tx.rows(
      { holder: column.int, messages: column.int, bytes: column.int, delivers: column.flag },
      sql`SELECT ${raw(holder)} AS holder, COUNT(*) AS messages, SUM(size) AS bytes, COUNT(CASE WHEN state <> 'held' THEN 1 END) AS delivers
          FROM ${onPrimaryKey(table)} WHERE ${within(span, id)} AND size <> ${UNBOOKED} ${raw(grouping)}`,
    );
    for (const row of rows) {
      sums.add(row.holder, row.messages, row.bytes);
      if (row.delivers) delivering.add(row.holder);
    }
    after = span.last;
    yield* breathe();
  } while (after && !isOver());
}

function isReadable(changes: string): boolean {
  try {
    return (JSON.parse(changes) as unknown[][]).every(
      (change) => change.length === 4 && change.every(Number.isInteger),
    );
  } catch {
    return false;
  }
}

/** An unreadable row is deleted. The figures are then corrected like any that have drifted. */
export function* examineUsageLog(
  tx: Transaction,
  after: Id | undefined,
): Steps<{ damage: Damage[]; next: Id | undefined }> {
  const rows = yield* tx.rows(
    { id: column.id, changes: column.text },
    sql`SELECT id, changes FROM spoolgc_usage_log WHERE ${within({ after, last: undefined }, 'id')} ORDER BY id LIMIT ${LOG_ROWS_PER_STEP}`,
  );
  const damaged = rows.filter(({ changes }) => !isReadable(changes)).map(({ id }) => id);
  const mend = (own: Transaction) => own.defer(byIds('spoolgc_usage_log', 'id', damaged).remove);
  return {
    damage: [{ kind: 'log-row', count: damaged.length, mend }],
    next: rows[LOG_ROWS_PER_STEP - 1]?.id,
  };
}

function* recoverHolder(tx: Transaction, id: number, delivers: boolean): Steps<void> {
  const [kind, name] =
    id === UPLOADS ? ['upload', 'spoolgc:uploads'] : [delivers ? 'subscription' : 'hold', `recovered-${id}`];
  yield* tx.defer(
    sql`INSERT INTO spoolgc_holders (id, kind, name, live_name, settings, revision, created_at)
        VALUES (${id}, ${kind}, ${name}, ${name}, '{}', 0, ${NOW})`,
  );
}

/** Compares the usage figures and the holders with what is stored. It needs one snapshot for all of it. */
export function* examineUsage(tx: Transaction, isOver: () => boolean): Steps<Damage[]> {
  const actual = new UsageSums();
  const delivering = new Set<number>();
  yield* addUp(tx, 'spoolgc_spool', actual, delivering, isOver);
  yield* addUp(tx, 'spoolgc_refs', actual, delivering, isOver);
  if (isOver()) return [];
  const detached = yield* tx.onlyRow(
    { bytes: column.int },
    sql`SELECT SUM(size) AS bytes FROM ${raw(DETACHED_PARTS)}`,
  );
  actual.add(WHOLE_STORE, 0, detached.bytes);

  const { usage } = yield* readUsage(tx);
  const corrections = new UsageSums();
  for (const id of new Set([...usage.byHolder.keys(), ...actual.byHolder.keys()])) {
    const [messages, bytes] = [
      actual.of(id).messages - usage.of(id).messages,
      actual.of(id).bytes - usage.of(id).bytes,
    ];
    if (isStock(id) && (messages !== 0 || bytes !== 0)) corrections.add(id, messages, bytes);
  }
  const known = new Set((yield* readHoldersAmong(tx, [...actual.byHolder.keys()])).map(({ id }) => id));
  const missing = [...actual.byHolder.keys()].filter((id) => id !== WHOLE_STORE && !known.has(id));
  return [
    { kind: 'usage-drift', count: corrections.byHolder.size, mend: (own) => recordUsage(own, corrections) },
    {
      kind: 'missing-holder',
      count: missing.length,
      *mend(own) {
        for (const id of missing) yield* recoverHolder(own, id, delivering.has(id));
      },
    },
  ];
}
