import { chunked, takeWithin } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { idBytes, newId, type Id } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import { NOW, onIndex, onPrimaryKey } from '../db/dialect.js';
import { byKeys, type KeyList } from '../db/key-list.js';
import { list, raw, sql, type Sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** Stands for the whole store where a holder's id is expected. */
export const WHOLE_STORE = 0;

/** And this for all that has ever been purged. */
export const EVER_PURGED = -1;

/** And this for all that was ever published and not stored, since no subscription's filter wanted it. */
export const EVER_UNWANTED = -2;

/** And this for the stories of tracked messages. */
export const STORIES = -3;

/**
 * And this in the log for the time of an acknowledgement: `[ACKNOWLEDGED, holder, time, 0]`. The same with both figures
 * negated follows it, so that a reader that only adds up the changes, as 0.1.0 does, is left with nothing.
 */
const ACKNOWLEDGED = -4;

/** Whether the figures under this id are of what is stored now, rather than a running count. */
export function isStock(id: number): boolean {
  return id >= WHOLE_STORE;
}

export interface Usage {
  messages: number;
  bytes: number;
  expired: number;
}

export type UsageChange = [holderId: number, messages: number, bytes: number, expired: number];

export function usageChanges(value: unknown): UsageChange[] {
  const text = column.text(value);
  try {
    return JSON.parse(text) as UsageChange[];
  } catch (cause) {
    throw new SpoolgcError(
      'DATABASE_ERROR',
      'A row of spoolgc_usage_log is damaged.',
      'Run `spoolgc check --repair`.',
      { cause },
    );
  }
}

/** Usage figures by holder: the changes of a transaction, or the sum of many. */
export class UsageSums {
  readonly byHolder = new Map<number, Usage>();
  /** The subscriptions that acknowledge in this transaction. */
  readonly acknowledging = new Set<number>();
  /** When each last acknowledged, by the rows of the log that were added. */
  readonly acknowledgedAt = new Map<number, number>();

  add(holderId: number, messages: number, bytes: number, expired = 0): this {
    let usage = this.byHolder.get(holderId);
    if (!usage) this.byHolder.set(holderId, (usage = { messages: 0, bytes: 0, expired: 0 }));
    usage.messages += messages;
    usage.bytes += bytes;
    usage.expired += expired;
    return this;
  }

  /** Says that a subscription has just acknowledged. */
  noteAcknowledged(holderId: number): this {
    this.acknowledging.add(holderId);
    return this.add(holderId, 0, 0);
  }

  addAll(changes: readonly UsageChange[]): this {
    for (const change of changes) {
      const [id, holderId, time] = change;
      if (id !== ACKNOWLEDGED) this.add(...change);
      else if (time > (this.acknowledgedAt.get(holderId) ?? 0)) this.acknowledgedAt.set(holderId, time);
    }
    return this;
  }

  of(holderId: number): Usage {
    return this.byHolder.get(holderId) ?? { messages: 0, bytes: 0, expired: 0 };
  }

  /** In the order of the holders, which is the order to lock their totals in. */
  toChanges(): UsageChange[] {
    return [...this.byHolder]
      .sort(([a], [b]) => a - b)
      .map(([holderId, { messages, bytes, expired }]) => [holderId, messages, bytes, expired]);
  }
}

/** The most holders in a row of the log or a page of the totals. Such a row fits the smallest packet. */
const HOLDERS_AT_ONCE = 4_000;

/** The JSON of a row with acknowledgements. The database fills in their time, which takes no statement to read it. */
function stamped(changes: readonly UsageChange[], holderIds: readonly number[]): Sql {
  const stamps = holderIds.map((id) => `[${ACKNOWLEDGED},${id},T,0],[${ACKNOWLEDGED},${-id},-T,0]`);
  const text = `[${[...changes.map((change) => JSON.stringify(change)), ...stamps].join()}]`;
  return sql`REPLACE(${text}, 'T', RTRIM(CAST(${NOW} AS CHAR(20))))`;
}

/** Appends rather than updates, so that no two writers ever wait for the same counter. */
export function* recordUsage(tx: Transaction, changes: UsageSums): Steps<void> {
  const target = 'spoolgc_usage_log (id, changes)';
  for (const some of chunked(changes.toChanges(), HOLDERS_AT_ONCE)) {
    const id = idBytes(newId());
    const acknowledging = some.map(([holderId]) => holderId).filter((one) => changes.acknowledging.has(one));
    yield* acknowledging.length === 0
      ? tx.insert(target, [[id, JSON.stringify(some)]])
      : tx.defer(sql`INSERT INTO ${raw(target)} VALUES (${id}, ${stamped(some, acknowledging)})`);
  }
}

export function recordPurged(tx: Transaction, messages: number, bytes: number): Steps<void> {
  return recordUsage(
    tx,
    new UsageSums().add(WHOLE_STORE, -messages, -bytes).add(EVER_PURGED, messages, bytes),
  );
}

export function* recordUnwanted(tx: Transaction, messages: number, bytes: number): Steps<void> {
  if (messages > 0) yield* recordUsage(tx, new UsageSums().add(EVER_UNWANTED, messages, bytes));
}

export const USAGE_LOG_PAGE = 4_000;
/** A row names every holder that its transaction touched, so a number of rows alone bounds nothing. */
export const USAGE_LOG_BYTES_AT_ONCE = MiB;

export interface UsageLogKey {
  readonly id: Id;
  readonly bytes: number;
}

export function readUsageLogKeys(
  tx: Transaction,
  after: UsageLogKey | undefined,
  limit = USAGE_LOG_PAGE,
): Steps<UsageLogKey[]> {
  return tx.rows(
    { id: column.id, bytes: column.int },
    sql`SELECT id, LENGTH(changes) AS bytes FROM ${onPrimaryKey('spoolgc_usage_log')}
        WHERE id > ${idBytes(after?.id ?? '')} ORDER BY id LIMIT ${limit}`,
  );
}

export function usageTotalsOf(holderIds: readonly number[]): KeyList {
  return byKeys(
    'spoolgc_usage_totals',
    { holder_id: 'int' },
    holderIds.map((id) => [id]),
  );
}

function* addTotals(tx: Transaction, usage: UsageSums, only: readonly number[] | undefined): Steps<void> {
  function* add(from: Sql): Steps<number | undefined> {
    const totals = yield* tx.rows(
      { holder_id: column.int, messages: column.int, bytes: column.int, expired: column.int },
      sql`SELECT t.holder_id, t.messages, t.bytes, t.expired FROM ${from}`,
    );
    for (const total of totals) usage.add(total.holder_id, total.messages, total.bytes, total.expired);
    const last = totals[HOLDERS_AT_ONCE - 1]?.holder_id;
    if (last !== undefined) yield* breathe();
    return last;
  }
  if (only) {
    for (const ids of chunked(only, HOLDERS_AT_ONCE)) yield* add(usageTotalsOf(ids).rows);
    return;
  }
  for (let after: number | undefined = -(2 ** 31); after !== undefined;) {
    after = yield* add(
      sql`spoolgc_usage_totals t WHERE t.holder_id > ${after} ORDER BY t.holder_id LIMIT ${HOLDERS_AT_ONCE}`,
    );
  }
}

/**
 * Totals plus the changes not yet folded, of all holders or `only` of some. Call it in a snapshot, or a fold in
 * between is counted wrongly.
 */
export function* readUsage(tx: Transaction, only?: readonly number[]): Steps<{ usage: UsageSums }> {
  const usage = new UsageSums();
  yield* addTotals(tx, usage, only);
  const wanted = only && new Set([...only, ACKNOWLEDGED]);
  let after: UsageLogKey | undefined;
  do {
    const page: UsageLogKey[] = yield* readUsageLogKeys(tx, after);
    for (let rest = page; rest.length > 0;) {
      const keys = takeWithin(rest, USAGE_LOG_BYTES_AT_ONCE, ({ bytes }) => bytes);
      const rows = yield* tx.rows(
        { changes: usageChanges },
        sql`SELECT changes FROM ${onPrimaryKey('spoolgc_usage_log')}
            WHERE id >= ${idBytes(keys[0]?.id ?? '')} AND id <= ${idBytes(keys.at(-1)?.id ?? '')}`,
      );
      for (const { changes } of rows)
        usage.addAll(wanted ? changes.filter(([id]) => wanted.has(id)) : changes);
      rest = rest.slice(keys.length);
      yield* breathe();
    }
    after = page[USAGE_LOG_PAGE - 1];
  } while (after);
  return { usage };
}

/**
 * The same for the store and some subscriptions, less what they have acknowledged. It is one statement, which
 * needs no snapshot, and reads the whole log at once.
 */
export function* readUsageOf(
  tx: Transaction,
  holderIds: readonly number[],
): Steps<{ usage: UsageSums; unfoldedRows: number }> {
  const rows = yield* tx.rows(
    {
      holder_id: column.int,
      messages: column.int,
      bytes: column.int,
      changes: column.nullable(usageChanges),
    },
    sql`SELECT holder_id, messages, bytes, NULL AS changes FROM spoolgc_usage_totals
        WHERE holder_id IN (${list(holderIds)})
        UNION ALL SELECT r.holder_id, -COUNT(*), -SUM(r.size), NULL FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
        WHERE r.holder_id IN (${list(holderIds)}) AND r.state = 'held' AND r.size >= 0 GROUP BY r.holder_id
        UNION ALL SELECT 0, 0, 0, changes FROM spoolgc_usage_log`,
  );
  const usage = new UsageSums();
  for (const { holder_id, messages, bytes, changes = [] } of rows)
    usage.add(holder_id, messages, bytes).addAll(changes);
  return { usage, unfoldedRows: rows.filter(({ changes }) => changes).length };
}
