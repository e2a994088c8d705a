import { groupBy } from '../../core/collections.js';
import * as column from '../../db/columns.js';
import { byKeys } from '../../db/key-list.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { lockFreeReferences } from '../reference-locks.js';
import { isLeased, messageIds, updateReferences, type NewReference } from '../references.js';
import { BLOCKED, isInOrderingQueue } from './queues.js';

const QUEUE = { holder_id: 'int', ordering_key: 'text' } as const;

/**
 * Takes the turn from each head that one of the `added` deliveries comes before, unless it is under way, suspended,
 * or out of `attempts` and so about to be. The wake that they left on joining then gives the turn to the first.
 */
export function* takeBackTurns(
  tx: Transaction,
  holderId: number,
  added: readonly NewReference[],
  { now, attempts }: { now: number; attempts: number },
): Steps<void> {
  const joined = groupBy(added.filter(isInOrderingQueue), ({ ordering_key }) => ordering_key);
  if (joined.size === 0) return;
  const queues = [...joined.keys()].sort().map((key) => [holderId, key]);
  const turns = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT t.message_id FROM ${byKeys('spoolgc_order_turns', QUEUE, queues).rows}`,
  );
  // One that is locked is being leased or settled.
  const heads = (yield* lockFreeReferences(tx, holderId, messageIds(turns).sort())).filter(isInOrderingQueue);
  const passed = heads.filter(
    (head) =>
      head.state === 'queued' &&
      !isLeased(head, now) &&
      head.attempts < attempts &&
      joined
        .get(head.ordering_key)
        ?.some(({ line_position, message_id }) =>
          line_position === head.line_position
            ? message_id < head.message_id
            : line_position < head.line_position,
        ),
  );
  if (passed.length === 0) return;
  // Without its token, a lease that has run out cannot be renewed beside the new head.
  yield* updateReferences(tx, holderId, messageIds(passed), sql`state = ${BLOCKED}, lease_token = 0`);
  const taken = passed.map(({ ordering_key, message_id }) => [holderId, ordering_key, message_id]);
  yield* tx.defer(byKeys('spoolgc_order_turns', { ...QUEUE, message_id: 'id' }, taken).remove);
}
