import { chunked, sumOf } from '../../core/collections.js';
import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onPrimaryKey } from '../../db/dialect.js';
import { KEYS_PER_LIST } from '../../db/key-list.js';
import { type Sql, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { RELEASED } from '../ordering/queues.js';
import { ownSize, spoolOf, wholeSize } from '../spool.js';
import { pinnedAmong } from './pins.js';
import {
  anythingIsShared,
  byOrigins,
  originText,
  ownParts,
  readDetachedParts,
  readPartLists,
  sharedParts,
  SHARES,
  type SizedPart,
} from './shares.js';

interface Touched extends SizedPart {
  /** How many of the messages that go have a share of it. */
  sharers: number;
  originGoes: boolean;
}

/** A condition: the message `id` has a holder, or is yet to be routed to some. */
function isNeeded(id: Sql): Sql {
  return sql`((SELECT r.holder_id FROM ${onPrimaryKey('spoolgc_refs', 'r')}
      WHERE r.message_id = ${id} AND r.lease_token <> ${RELEASED} LIMIT 1) IS NOT NULL
    OR (SELECT 1 FROM ${onPrimaryKey('spoolgc_arrivals', 'a')} WHERE a.id = ${id}) IS NOT NULL)`;
}

/**
 * Corrects a sum of message sizes to what deleting those messages frees: a shared part goes once, and only if all
 * its messages do. It keeps one entry for each such part, and nothing for messages that share none.
 */
export class FreedBytes {
  private readonly touched = new Map<string, Touched>();
  /** What the sum has for the messages that are involved in sharing. */
  private summed = 0;

  /**
   * For a `purge`, the sum is of the sizes in the spool, and it names all the garbage. For a `release`, it is of the
   * sizes in references, and what is garbage already counts as gone.
   */
  private constructor(
    private readonly cause: 'purge' | 'release',
    private readonly isIdle: boolean,
  ) {}

  static *by(tx: Transaction, cause: 'purge' | 'release'): Steps<FreedBytes> {
    return new FreedBytes(cause, !(yield* anythingIsShared(tx)));
  }

  /** Each message may be named once. One that is purged already stands for the parts that it has left. */
  *add(tx: Transaction, ids: readonly Id[]): Steps<void> {
    const pinned = this.isIdle ? [] : [...(yield* pinnedAmong(tx, ids))];
    if (pinned.length === 0) return;
    for (const message of yield* readPartLists(tx, pinned)) {
      this.summed += (this.cause === 'purge' ? ownSize : wholeSize)(message.parts);
      for (const part of ownParts(message)) this.touch(part).originGoes = true;
      for (const part of sharedParts(message.parts)) this.touch(part).sharers++;
    }
    for (const part of yield* readDetachedParts(tx, pinned)) this.touch(part);
  }

  *correct(tx: Transaction, sum: number): Steps<number> {
    let freed = sum - this.summed;
    for (const parts of chunked([...this.touched.values()], KEYS_PER_LIST)) {
      const staying = yield* this.readStaying(tx, parts);
      freed += sumOf(parts, (part) => (staying(part) ? 0 : part.size));
    }
    return freed;
  }

  private *readStaying(tx: Transaction, parts: readonly Touched[]): Steps<(part: Touched) => boolean> {
    const counts = (id: Sql) => (this.cause === 'purge' ? sql`1 = 1` : isNeeded(id));
    const shares = yield* tx.rows(
      { origin_id: column.id, part_no: column.int, sharers: column.int },
      sql`SELECT t.origin_id, t.part_no, COUNT(*) AS sharers FROM ${byOrigins(SHARES, parts).rows}
          WHERE ${counts(sql`t.message_id`)} GROUP BY t.origin_id, t.part_no`,
    );
    const sharers = new Map(shares.map((row) => [originText([row.origin_id, row.part_no]), row.sharers]));
    const origins = yield* tx.rows(
      { id: column.id },
      sql`SELECT t.id FROM ${spoolOf([...new Set(parts.map(({ origin: [id] }) => id))]).rows} WHERE ${counts(sql`t.id`)}`,
    );
    const stored = new Set(origins.map(({ id }) => id));
    return (part) =>
      (sharers.get(originText(part.origin)) ?? 0) > part.sharers ||
      (stored.has(part.origin[0]) && !part.originGoes);
  }

  private touch(part: SizedPart): Touched {
    const key = originText(part.origin);
    let touched = this.touched.get(key);
    if (!touched) this.touched.set(key, (touched = { ...part, sharers: 0, originGoes: false }));
    return touched;
  }
}
