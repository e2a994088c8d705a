import { idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { rescheduleUrgent } from '../priorities.js';
import { messageIds, type Reference } from '../references.js';
import { spoolOf } from '../spool.js';
import { BLOCKED, joinQueues, leaveQueues, SEQUENCE } from './queues.js';

/** Moves locked references to the queues where they belong. An attempt that is under way loses its lease. */
export function* changeQueues(
  tx: Transaction,
  holderId: number,
  references: Reference[],
  inSequence: boolean,
): Steps<void> {
  const messages = yield* tx.rows(
    { id: column.id, created_at: column.int, ordering_key: column.optionalText },
    sql`SELECT t.id, t.created_at, t.ordering_key FROM ${spoolOf(messageIds(references)).rows}`,
  );
  const byId = new Map(messages.map((message) => [message.id, message]));
  yield* leaveQueues(tx, references);
  const placed = references.flatMap((reference) => {
    const { created_at = 0, ordering_key: ownKey } = byId.get(reference.message_id) ?? {};
    const isSuspended = reference.state === 'suspended';
    const ordering_key = isSuspended ? undefined : inSequence ? SEQUENCE : ownKey;
    if (ordering_key === undefined && reference.ordering_key === undefined) return [];
    return {
      ...reference,
      state: isSuspended ? 'suspended' : ordering_key === undefined ? 'queued' : BLOCKED,
      ordering_key,
      // Positions are microseconds, so that those given at publish and these compare.
      line_position: reference.line_position ?? created_at * 1000,
    };
  });
  for (const { message_id, state, ordering_key = null, line_position } of placed) {
    yield* tx.defer(
      sql`UPDATE spoolgc_refs SET state = ${state}, ordering_key = ${ordering_key}, line_position = ${line_position}, lease_token = 0
          WHERE message_id = ${idBytes(message_id)} AND holder_id = ${holderId}`,
    );
  }
  yield* joinQueues(tx, placed);
  yield* rescheduleUrgent(tx, placed);
}
