import { chunked, groupBy } from '../../core/collections.js';
import { formatId, type Id, idBytes } from '../../core/ids.js';
import { timeOfId } from '../../core/time-range.js';
import { isoTime } from '../../core/time.js';
import * as column from '../../db/columns.js';
import { joinByKey, onPrimaryKey } from '../../db/dialect.js';
import { byIds } from '../../db/key-list.js';
import { sql, type Sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LEDGER } from '../../store/ledger/ledger.js';
import { LOG_NUMBERS, logTable } from '../../store/ledger/logs.js';
import { readTotals } from '../../store/ledger/totals.js';
import { RELEASED } from '../../store/ordering/queues.js';
import { TRACKED } from '../../store/references.js';
import { PARTS, spoolOf, wholeSize } from '../../store/spool.js';
import { idBelow } from '../id-ranges.js';
import { visitPacked } from './packed-ids.js';

/** Messages whose references one statement counts. Each can have thousands. */
const COUNTED_AT_ONCE = 100;
const HOLDERS_NAMED = 10;

/** The references that a log adds and releases. */
export interface LogChanges {
  added: number;
  released: number;
}

/** What the collector has on one message, beside the truth. */
export interface RefcountRow {
  id: string;
  /** False if only the collector's tables still mention it. Then it has no topic or size. */
  stored: boolean;
  topic: string | undefined;
  size: number | undefined;
  publishedAt: string;
  /** Its folded count. Undefined if it has none. */
  total: number | undefined;
  /** The sum of its changes in both logs. */
  pending: number;
  log1: LogChanges;
  log2: LogChanges;
  /** Whether it is in zero-sum. */
  nominated: boolean;
  /** The holders that actually keep it, and the names of the first ten. */
  references: number;
  holders: string[];
  /** References that the logs do not count, such as that of an only holder. */
  uncounted: number;
  /** False if the total and the pending changes do not add up to the counted references. */
  agrees: boolean;
}

const referencesTo = (ids: readonly Id[]) => byIds('spoolgc_refs', 'message_id', ids).rows;

/** `counted` includes those that are acknowledged, but whose release is not yet in a log. */
export function* countReferences(tx: Transaction, ids: readonly Id[]) {
  const counts = new Map<Id, { held: number; uncounted: number; counted: number }>();
  const isHeld = sql`CASE WHEN t.lease_token <> ${RELEASED} THEN 1 ELSE 0 END`;
  const isLocal = sql`(t.is_local % ${TRACKED})`;
  for (const batch of chunked(ids, COUNTED_AT_ONCE)) {
    const rows = yield* tx.rows(
      { id: column.id, held: column.int, uncounted: column.int, counted: column.int },
      sql`SELECT t.message_id AS id, SUM(${isHeld}) AS held, SUM(${isLocal} * ${isHeld}) AS uncounted,
            SUM(1 - ${isLocal}) AS counted
          FROM ${referencesTo(batch)} GROUP BY t.message_id`,
    );
    for (const { id, ...count } of rows) counts.set(id, count);
  }
  return counts;
}

/** `references` gives a table called `t`. */
function readHolders(tx: Transaction, references: Sql) {
  return tx.rows(
    { id: column.id, holder_id: column.int, name: column.optionalText },
    sql`SELECT t.message_id AS id, t.holder_id, h.name
        FROM ${references} ${joinByKey('left', 'spoolgc_holders', 'h', sql`h.id = t.holder_id`)}
        WHERE t.lease_token <> ${RELEASED} ORDER BY t.holder_id`,
  );
}

function* nameHolders(tx: Transaction, counts: ReadonlyMap<Id, { held: number }>) {
  const few = [...counts].flatMap(([id, { held }]) => (held <= HOLDERS_NAMED ? id : []));
  const found = few.length > 0 ? [...(yield* readHolders(tx, referencesTo(few.sort())))] : [];
  for (const [id, { held }] of counts) {
    if (held <= HOLDERS_NAMED) continue;
    const first = sql`(SELECT message_id, holder_id, lease_token FROM ${onPrimaryKey('spoolgc_refs')}
      WHERE message_id = ${idBytes(id)} AND lease_token <> ${RELEASED} ORDER BY holder_id LIMIT ${HOLDERS_NAMED}) t`;
    found.push(...(yield* readHolders(tx, first)));
  }
  return groupBy(found, ({ id }) => id);
}

/** `ids` are in order. It needs a snapshot, or a fold between two reads would make a count look wrong. */
export function* readRefcountRows(tx: Transaction, ids: readonly Id[]): Steps<RefcountRow[]> {
  const [first, last] = [ids[0], ids.at(-1)];
  if (first === undefined || last === undefined) return [];
  const none = () => ({ added: 0, released: 0 });
  const packed = new Map(ids.map((id) => [id, { log1: none(), log2: none(), nominated: false }]));
  const range = { after: idBelow(first), last: () => last };
  for (const log of LOG_NUMBERS) {
    yield* visitPacked(tx, logTable(log), range, (listed, delta) => {
      for (const id of listed) {
        const changes = packed.get(id)?.[`log${log}`];
        if (changes) changes[delta > 0 ? 'added' : 'released'] += Math.abs(delta);
      }
    });
  }
  yield* visitPacked(tx, LEDGER.zeroSum, range, (listed) => {
    for (const entry of listed.map((id) => packed.get(id))) if (entry) entry.nominated = true;
  });

  const totals = new Map((yield* readTotals(tx, ids)).map(({ id, total }) => [id, total]));
  const stored = yield* tx.rows(
    { id: column.id, topic: column.text, parts: PARTS, created_at: column.int },
    sql`SELECT t.id, t.topic, t.parts, t.created_at FROM ${spoolOf(ids).rows}`,
  );
  const messages = new Map(stored.map((message) => [message.id, message]));
  const counts = yield* countReferences(tx, ids);
  const holders = yield* nameHolders(tx, counts);

  return [...packed].map(([id, { log1, log2, nominated }]) => {
    const [message, total] = [messages.get(id), totals.get(id)];
    const { held = 0, uncounted = 0, counted = 0 } = counts.get(id) ?? {};
    const pending = log1.added - log1.released + log2.added - log2.released;
    return {
      id: formatId(id),
      stored: message !== undefined,
      topic: message?.topic,
      size: message && wholeSize(message.parts),
      publishedAt: isoTime(message?.created_at ?? timeOfId(id)),
      total,
      pending,
      log1,
      log2,
      nominated,
      references: held,
      holders: (holders.get(id) ?? []).map(({ name, holder_id }) => name ?? `holder ${holder_id}`),
      uncounted,
      agrees: (total ?? 0) + pending === counted,
    };
  });
}
