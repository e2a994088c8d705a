import { formatId, idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { joinByKey, onPrimaryKey } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { BODY } from '../store/message.js';
import { messageIds } from '../store/references.js';
import { isPin, pinnedAmong } from '../store/sharing/pins.js';
import { DETACHED_PARTS, type PartList, SHARES } from '../store/sharing/shares.js';
import { storedAmong } from '../store/spool.js';
import { type Span, within } from './id-ranges.js';

// What reports say of shared parts.

const SHARERS_NAMED = 10;

export interface SharedPart {
  name: string;
  size: number;
  /** The first of the other messages that have the same bytes. */
  sharedWith: string[];
  /** How many others there are besides. */
  more: number;
}

/** The parts of a message that other messages have too. */
export function* readSharedParts(tx: Transaction, { id, parts }: PartList): Steps<SharedPart[]> {
  if (!(yield* pinnedAmong(tx, [id])).has(id)) return [];
  const found: SharedPart[] = [];
  for (const [partNo, [size, , name = BODY, , [originId, originPart] = [id, partNo]]] of parts.entries()) {
    const shares = sql`FROM ${onPrimaryKey(SHARES)}
      WHERE origin_id = ${idBytes(originId)} AND part_no = ${originPart} AND message_id <> ${idBytes(id)}`;
    const first = yield* tx.rows(
      { message_id: column.id },
      sql`SELECT message_id ${shares} ORDER BY message_id LIMIT ${SHARERS_NAMED}`,
    );
    const { sharers } = yield* tx.onlyRow({ sharers: column.int }, sql`SELECT COUNT(*) AS sharers ${shares}`);
    const origin = originId === id ? [] : [...(yield* storedAmong(tx, [originId]))];
    const others = [...origin, ...messageIds(first)].slice(0, SHARERS_NAMED);
    const more = origin.length + sharers - others.length;
    if (others.length > 0) found.push({ name, size, sharedWith: others.map(formatId), more });
  }
  return found;
}

const holderOf = (which: 'MIN' | 'MAX', id: string) =>
  sql`(SELECT ${raw(which)}(r.holder_id) FROM ${onPrimaryKey('spoolgc_refs', 'r')} WHERE r.message_id = ${raw(id)} AND NOT ${isPin('r')})`;

/**
 * A scan counts a part for the holder that alone keeps its origin. A shared part is rather that of a holder who alone
 * keeps all its messages. These are the changes of exclusive bytes, for the origins in `span`.
 */
export function* readExclusiveShifts(
  tx: Transaction,
  span: Span,
): Steps<[holderId: number, bytes: number][]> {
  const { optionalInt } = column;
  const parts = yield* tx.rows(
    {
      size: column.int,
      low: optionalInt,
      high: optionalInt,
      origin_low: optionalInt,
      origin_high: optionalInt,
    },
    sql`SELECT p.size, p.low, p.high, ${holderOf('MIN', 'p.origin_id')} AS origin_low, ${holderOf('MAX', 'p.origin_id')} AS origin_high
        FROM (SELECT origin_id, MAX(size) AS size, MIN(low) AS low, MAX(high) AS high
              FROM (SELECT t.origin_id, t.part_no, t.size, ${holderOf('MIN', 't.message_id')} AS low, ${holderOf('MAX', 't.message_id')} AS high
                    FROM ${onPrimaryKey(SHARES, 't')} WHERE ${within(span, 't.origin_id')}) s
              GROUP BY origin_id, part_no) p`,
  );
  return parts.flatMap(({ size, low, high, origin_low, origin_high }) => {
    const holders = new Set([low, high, origin_low, origin_high].filter((id) => id !== undefined));
    if (origin_low === undefined)
      return low !== undefined && holders.size === 1 ? [[low, size] as [number, number]] : [];
    return origin_low === origin_high && holders.size > 1 ? [[origin_low, -size] as [number, number]] : [];
  });
}

/** The bytes of the detached parts in `span`, each under the topic of the first message that shares it, if one does. */
export function readDetachedBytes(tx: Transaction, span: Span) {
  return tx.rows(
    { topic: column.optionalText, bytes: column.int },
    sql`SELECT topic, SUM(size) AS bytes FROM (SELECT d.size,
          (SELECT m.topic FROM ${onPrimaryKey(SHARES, 's')} ${joinByKey('inner', 'spoolgc_spool', 'm', sql`m.id = s.message_id`)}
           WHERE s.origin_id = d.origin_id AND s.part_no = d.part_no ORDER BY s.message_id LIMIT 1) AS topic
        FROM ${onPrimaryKey(DETACHED_PARTS, 'd')} WHERE ${within(span, 'd.origin_id')}) p GROUP BY topic`,
  );
}
