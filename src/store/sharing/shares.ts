import { chunked } from '../../core/collections.js';
import { type Id, idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onlyIf, onPrimaryKey } from '../../db/dialect.js';
import { byIds, byKeys, type KeyList, KEYS_PER_LIST } from '../../db/key-list.js';
import { list, NOTHING, raw, type Sql, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LEDGER } from '../ledger/ledger.js';
import { nominate } from '../ledger/logs.js';
import { PACKED_COLUMNS, packedRows } from '../ledger/packed.js';
import { type Origin, type PartEntry, PARTS, spoolOf } from '../spool.js';
import { TicketedTransaction } from '../ticket.js';

// A part stays where its first message, the origin, wrote it. Each later message that uses it has a share, which is
// to the part what a reference is to a message. Losing a share nominates the origin, and the shares then decide.

export const SHARES = 'spoolgc_shares';
export const DETACHED_PARTS = 'spoolgc_detached_parts';

/** Some bytes that may be shared. */
export interface SizedPart {
  readonly origin: Origin;
  readonly size: number;
}

/** A message, or an arrival, with its list of parts. */
export interface PartList {
  readonly id: Id;
  readonly parts: readonly PartEntry[];
}

export const originText = ([id, partNo]: Origin) => `${id}/${partNo}`;

/** The parts that a message shares from others, each once. */
export function sharedParts(parts: readonly PartEntry[]): SizedPart[] {
  const shared = parts.flatMap(([size, , , , origin]) => (origin ? { origin, size } : []));
  return [...new Map(shared.map((part) => [originText(part.origin), part])).values()];
}

/** The parts whose bytes are under the message's own id. */
export function ownParts({ id, parts }: PartList): SizedPart[] {
  return parts.flatMap(([size, , , , origin], partNo) =>
    origin || size === 0 ? [] : { origin: [id, partNo], size },
  );
}

export function byOrigins(table: string, parts: readonly SizedPart[]): KeyList {
  return byKeys(
    table,
    { origin_id: 'id', part_no: 'int' },
    parts.map(({ origin }) => origin),
  );
}

export type ShareKey = readonly [...Origin, messageId: Id];

export function shareKeysOf({ id, parts }: PartList): ShareKey[] {
  return sharedParts(parts).map(({ origin }) => [...origin, id]);
}

export function sharesByKeys(keys: readonly ShareKey[]): KeyList {
  return byKeys(SHARES, { origin_id: 'id', part_no: 'int', message_id: 'id' }, keys);
}

/** The statements that delete the shares of these messages. */
function shareRemovals(messages: readonly PartList[]): Sql[] {
  const keys = messages.flatMap(shareKeysOf);
  return chunked(keys, KEYS_PER_LIST).map((some) => sharesByKeys(some).remove);
}

export function insertShares(tx: Transaction, messages: readonly PartList[], ending?: Sql): Steps<void> {
  const rows = messages.flatMap(({ id, parts }) =>
    sharedParts(parts).map(({ origin: [originId, partNo], size }) => [
      idBytes(originId),
      partNo,
      idBytes(id),
      size,
    ]),
  );
  return tx.insert(`${SHARES} (origin_id, part_no, message_id, size)`, rows, ending);
}

const originsSharedBy = (messages: readonly PartList[]) => [
  ...new Set(messages.flatMap(({ parts }) => sharedParts(parts).map(({ origin: [id] }) => id))),
];

/** For a call that fails in a caller's transaction, which may have committed its shares already. */
export function releaseSharesOnFailure(tx: TicketedTransaction, messages: readonly PartList[]): void {
  const zeroSum = raw(`${LEDGER.zeroSum} (${PACKED_COLUMNS})`);
  for (const row of packedRows(originsSharedBy(messages)))
    tx.onFailure(sql`INSERT INTO ${zeroSum} SELECT ${list(row)} ${onlyIf(sql`1 = 1`)}`);
  for (const removal of shareRemovals(messages)) tx.onFailure(removal);
}

/** For messages that are being deleted, or that were never stored after all. */
export function* releaseShares(tx: Transaction, messages: readonly PartList[]): Steps<void> {
  for (const removal of shareRemovals(messages)) yield* tx.defer(removal);
  yield* nominate(tx, originsSharedBy(messages));
}

/** Those of the parts that have a share, by `originText`. It stops at the first of each, which can have thousands. */
export function* sharedAmong(tx: Transaction, parts: readonly SizedPart[]): Steps<Set<string>> {
  const shared = new Set<string>();
  for (const some of chunked(parts, 100)) {
    const firsts = some.map(
      ({ origin: [id, partNo] }) =>
        sql`SELECT origin_id, part_no FROM (SELECT origin_id, part_no FROM ${onPrimaryKey(SHARES)}
            WHERE origin_id = ${idBytes(id)} AND part_no = ${partNo} LIMIT 1) s`,
    );
    for (const row of yield* tx.rows(
      { origin_id: column.id, part_no: column.int },
      list(firsts, ' UNION ALL '),
    ))
      shared.add(originText([row.origin_id, row.part_no]));
  }
  return shared;
}

/** The parts that these purged messages have left behind. */
export function* readDetachedParts(tx: Transaction, ids: readonly Id[], lock = NOTHING): Steps<SizedPart[]> {
  if (ids.length === 0) return [];
  const rows = yield* tx.rows(
    { origin_id: column.id, part_no: column.int, size: column.int },
    sql`SELECT t.origin_id, t.part_no, t.size FROM ${byIds(DETACHED_PARTS, 'origin_id', ids).rows} ${lock}`,
  );
  return rows.map(({ origin_id, part_no, size }) => ({ origin: [origin_id, part_no], size }));
}

export function insertDetachedParts(tx: Transaction, parts: readonly SizedPart[]): Steps<void> {
  const rows = parts.map(({ origin: [id, partNo], size }) => [idBytes(id), partNo, size]);
  return tx.insert(`${DETACHED_PARTS} (origin_id, part_no, size)`, rows);
}

/** False in a store where nothing is shared, which is then spared all further looks. */
export function* anythingIsShared(tx: Transaction): Steps<boolean> {
  const any = (table: string) =>
    sql`(SELECT 1 FROM ${onPrimaryKey(table)} ORDER BY origin_id LIMIT 1) IS NOT NULL`;
  return (yield* tx.onlyRow(
    { found: column.flag },
    sql`SELECT (${any(SHARES)} OR ${any(DETACHED_PARTS)}) AS found`,
  )).found;
}

/** Those of the messages that have a row, with their lists of parts. */
export function readPartLists(tx: Transaction, ids: readonly Id[]): Steps<PartList[]> {
  return tx.rows({ id: column.id, parts: PARTS }, sql`SELECT t.id, t.parts FROM ${spoolOf(ids).rows}`);
}
