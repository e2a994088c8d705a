import { groupBy } from '../../core/collections.js';
import { idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { Operation } from '../../db/database.js';
import { joinByKey, onConflictKeep, onPrimaryKey, sortsAfter } from '../../db/dialect.js';
import { byKeys } from '../../db/key-list.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { readUnbookedIds } from '../../store/arrivals.js';
import { addDeadlines } from '../../store/deadlines.js';
import { BLOCKED, joinQueues, leaveQueues, wakeQueues } from '../../store/ordering/queues.js';
import { lockReferences } from '../../store/reference-locks.js';
import { messageIds } from '../../store/references.js';
import { within, type Span } from '../id-ranges.js';
import type { Damage } from './findings.js';

// The queues, the heads and the deadlines repeat what refs says. If they disagree, a message can wait for ever.

const ROWS_PER_STEP = 500;

const QUEUE = { holder_id: column.int, ordering_key: column.text };
const PLACE = { ...QUEUE, line_position: column.int, message_id: column.id };
const HEAD = { ...QUEUE, message_id: column.id };

export type QueuePlace = column.Row<typeof PLACE>;
export type Head = column.Row<typeof HEAD>;

/** Joins the reference `r` that the row `t` is about. */
const ITS_REFERENCE = joinByKey(
  'left',
  'spoolgc_refs',
  'r',
  sql`r.message_id = t.message_id AND r.holder_id = t.holder_id AND r.ordering_key = t.ordering_key`,
);

function blocking(rows: readonly Head[], mend: Operation<void>): Damage {
  return { kind: 'blocked-key', count: rows.length, ids: messageIds(rows), mend };
}

/** References that lack their place in its queue, or their deadline. */
export function* examineIndexes(tx: Transaction, span: Span): Steps<Damage> {
  const found = yield* tx.rows(
    { message_id: column.id, holder_id: column.int },
    sql`SELECT r.message_id, r.holder_id FROM ${onPrimaryKey('spoolgc_refs', 'r')} WHERE ${within(span, 'r.message_id')} AND (
          (r.ordering_key IS NOT NULL AND r.state <> 'held' AND (SELECT 1 FROM ${onPrimaryKey('spoolgc_order_lines', 'l')}
            WHERE l.holder_id = r.holder_id AND l.ordering_key = r.ordering_key
              AND l.line_position = r.line_position AND l.message_id = r.message_id) IS NULL)
          OR (r.expires_at IS NOT NULL AND (SELECT 1 FROM ${onPrimaryKey('spoolgc_deadlines', 'd')}
            WHERE d.expires_at = r.expires_at AND d.message_id = r.message_id AND d.holder_id = r.holder_id) IS NULL))`,
  );
  const unbooked = found.length > 0 ? yield* readUnbookedIds(tx) : undefined;
  const lacking = found.filter(({ message_id }) => !unbooked?.has(message_id));
  function* mend(own: Transaction): Steps<void> {
    for (const [holderId, rows] of groupBy(lacking, (row) => row.holder_id)) {
      const references = yield* lockReferences(own, holderId, messageIds(rows));
      yield* joinQueues(own, references, onConflictKeep('spoolgc_order_lines', 'holder_id'));
      yield* addDeadlines(own, references, onConflictKeep('spoolgc_deadlines', 'holder_id'));
    }
  }
  return { kind: 'unlisted-reference', count: lacking.length, ids: messageIds(lacking), mend };
}

/** Places whose message has gone, and queues where none is the head and none is about to be. */
export function* examineQueues(
  tx: Transaction,
  after: QueuePlace | undefined,
): Steps<{ damage: Damage[]; next: QueuePlace | undefined }> {
  const rest =
    after &&
    sortsAfter({
      't.holder_id': after.holder_id,
      't.ordering_key': after.ordering_key,
      't.line_position': after.line_position,
      't.message_id': idBytes(after.message_id),
    });
  const places = yield* tx.rows(
    { ...PLACE, is_stray: column.flag, is_stuck: column.flag },
    sql`SELECT t.*, r.message_id IS NULL AS is_stray,
          (SELECT 1 FROM spoolgc_order_turns u WHERE u.holder_id = t.holder_id AND u.ordering_key = t.ordering_key) IS NULL
          AND (SELECT 1 FROM spoolgc_order_wakes w WHERE w.holder_id = t.holder_id LIMIT 1) IS NULL
          AND (SELECT h.live_name FROM spoolgc_holders h WHERE h.id = t.holder_id) IS NOT NULL AS is_stuck
        FROM ${onPrimaryKey('spoolgc_order_lines', 't')} ${ITS_REFERENCE} AND r.line_position = t.line_position
        WHERE ${rest ?? sql`1 = 1`}
        ORDER BY t.holder_id, t.ordering_key, t.line_position, t.message_id LIMIT ${ROWS_PER_STEP}`,
  );
  const damaged = places.filter(({ is_stray, is_stuck }) => is_stray || is_stuck);
  function* mend(own: Transaction): Steps<void> {
    yield* leaveQueues(
      own,
      damaged.filter(({ is_stray }) => is_stray).map((place) => ({ ...place, state: BLOCKED })),
    );
    yield* wakeQueues(own, damaged);
  }
  return { damage: [blocking(damaged, mend)], next: places[ROWS_PER_STEP - 1] };
}

/** Heads whose message has gone. */
export function* examineHeads(
  tx: Transaction,
  after: Head | undefined,
): Steps<{ damage: Damage[]; next: Head | undefined }> {
  const rest = after && sortsAfter({ 't.holder_id': after.holder_id, 't.ordering_key': after.ordering_key });
  const heads = yield* tx.rows(
    { ...HEAD, is_stray: column.flag },
    sql`SELECT t.*, r.message_id IS NULL AS is_stray FROM ${onPrimaryKey('spoolgc_order_turns', 't')} ${ITS_REFERENCE}
        WHERE ${rest ?? sql`1 = 1`} ORDER BY t.holder_id, t.ordering_key LIMIT ${ROWS_PER_STEP}`,
  );
  const stray = heads.filter(({ is_stray }) => is_stray);
  function* mend(own: Transaction): Steps<void> {
    const keys = stray.map(({ holder_id, ordering_key, message_id }) => [
      holder_id,
      ordering_key,
      message_id,
    ]);
    yield* own.defer(
      byKeys('spoolgc_order_turns', { holder_id: 'int', ordering_key: 'text', message_id: 'id' }, keys)
        .remove,
    );
    yield* wakeQueues(own, stray);
  }
  return { damage: [blocking(stray, mend)], next: heads[ROWS_PER_STEP - 1] };
}
