import { SpoolgcError } from '../core/errors.js';
import { idBytes, newId } from '../core/ids.js';
import * as column from '../db/columns.js';
import { list, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';

/** Stands for the whole store where a holder's id is expected. */
export const WHOLE_STORE = 0;

/** And this for all that has ever been purged. */
export const EVER_PURGED = -1;

/** And this for all that was ever published and not stored, since no subscription's filter wanted it. */
export const EVER_UNWANTED = -2;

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

  add(holderId: number, messages: number, bytes: number, expired = 0): this {
    let usage = this.byHolder.get(holderId);
    if (!usage) this.byHolder.set(holderId, (usage = { messages: 0, bytes: 0, expired: 0 }));
    usage.messages += messages;
    usage.bytes += bytes;
    usage.expired += expired;
    return this;
  }

  addAll(changes: readonly UsageChange[]): this {
    for (const change of changes) this.add(...change);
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

/** Appends rather than updates, so that no two writers ever wait for the same counter. */
export function* recordUsage(tx: Transaction, changes: UsageSums): Work<void> {
  if (changes.byHolder.size === 0) return;
  yield* tx.insert('spoolgc_usage_log (id, changes)', [
    [idBytes(newId()), JSON.stringify(changes.toChanges())],
  ]);
}

export function recordPurged(tx: Transaction, messages: number, bytes: number): Work<void> {
  return recordUsage(
    tx,
    new UsageSums().add(WHOLE_STORE, -messages, -bytes).add(EVER_PURGED, messages, bytes),
  );
}

export function* recordUnwanted(tx: Transaction, messages: number, bytes: number): Work<void> {
  if (messages > 0) yield* recordUsage(tx, new UsageSums().add(EVER_UNWANTED, messages, bytes));
}

const LOG_PAGE = 10_000;

/** Totals plus the changes not yet folded. Call it in a snapshot, or a fold in between is counted wrongly. */
export function* readUsage(tx: Transaction): Work<{ usage: UsageSums; unfoldedRows: number }> {
  const usage = new UsageSums();
  const totals = yield* tx.rows(
    { holder_id: column.int, messages: column.int, bytes: column.int, expired: column.int },
    sql`SELECT holder_id, messages, bytes, expired FROM spoolgc_usage_totals`,
  );
  for (const total of totals) usage.add(total.holder_id, total.messages, total.bytes, total.expired);
  let unfoldedRows = 0;
  for (let after: Buffer | undefined = Buffer.alloc(0); after;) {
    const page: { id: Buffer; changes: UsageChange[] }[] = yield* tx.rows(
      { id: column.bytes, changes: usageChanges },
      sql`SELECT id, changes FROM spoolgc_usage_log WHERE id > ${after} ORDER BY id LIMIT ${LOG_PAGE}`,
    );
    for (const { changes } of page) usage.addAll(changes);
    unfoldedRows += page.length;
    after = page[LOG_PAGE - 1]?.id;
  }
  return { usage, unfoldedRows };
}

/** The same for some holders, in one statement, which needs no snapshot. It reads the whole log at once. */
export function* readUsageOf(
  tx: Transaction,
  holderIds: readonly number[],
): Work<{ usage: UsageSums; unfoldedRows: number }> {
  const rows = yield* tx.rows(
    {
      holder_id: column.int,
      messages: column.int,
      bytes: column.int,
      changes: column.nullable(usageChanges),
    },
    sql`SELECT holder_id, messages, bytes, NULL AS changes FROM spoolgc_usage_totals
        WHERE holder_id IN (${list(holderIds)})
        UNION ALL SELECT 0, 0, 0, changes FROM spoolgc_usage_log`,
  );
  const usage = new UsageSums();
  for (const { holder_id, messages, bytes, changes = [] } of rows)
    usage.add(holder_id, messages, bytes).addAll(changes);
  return { usage, unfoldedRows: rows.filter(({ changes }) => changes).length };
}
