import { STATES_IN_ORDER } from '../collector/release.js';
import { chunked } from '../core/collections.js';
import { idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { visitBacklog } from '../store/backlog.js';
import type { Context } from '../store/context.js';
import { holdersNamed, updateHolder } from '../store/holders.js';
import { SEQUENCE, leaveLines, joinLines } from '../store/lines.js';
import { lockReferences } from '../store/reference-locks.js';
import { messageIds, type Reference } from '../store/references.js';
import { spoolOf } from '../store/spool.js';

// With one reader, all the messages of a subscription stand in one line. Otherwise each stands in that of its key.

const REFERENCES_PER_STEP = 500;

/** A sequence goes on without its suspended messages, so those stand in no line. */
function isMisplaced({ state, ordering_key }: Reference, inSequence: boolean): boolean {
  if (!inSequence) return ordering_key === SEQUENCE;
  return state === 'suspended' ? ordering_key !== undefined : ordering_key !== SEQUENCE;
}

/** Moves locked references to their new lines. An attempt that is under way loses its lease. */
function* changeLines(
  tx: Transaction,
  holderId: number,
  references: Reference[],
  inSequence: boolean,
): Work<void> {
  const messages = yield* tx.rows(
    { id: column.id, created_at: column.int, ordering_key: column.optionalText },
    sql`SELECT t.id, t.created_at, t.ordering_key FROM ${spoolOf(messageIds(references)).rows}`,
  );
  const byId = new Map(messages.map((message) => [message.id, message]));
  yield* leaveLines(tx, references);
  const placed = references.map((reference) => {
    const { created_at = 0, ordering_key: ownKey } = byId.get(reference.message_id) ?? {};
    const isSuspended = reference.state === 'suspended';
    const ordering_key = isSuspended ? undefined : inSequence ? SEQUENCE : ownKey;
    if (ordering_key === undefined) {
      return {
        ...reference,
        state: isSuspended ? 'suspended' : 'queued',
        ordering_key,
        line_position: undefined,
      };
    }
    // Positions are microseconds, so that those given at publish and these compare.
    return {
      ...reference,
      state: 'parked',
      ordering_key,
      line_position: reference.line_position ?? created_at * 1000,
    };
  });
  for (const { message_id, state, ordering_key = null, line_position = null } of placed) {
    yield* tx.write(
      sql`UPDATE spoolgc_refs SET state = ${state}, ordering_key = ${ordering_key}, line_position = ${line_position}, lease_token = 0
          WHERE message_id = ${idBytes(message_id)} AND holder_id = ${holderId}`,
    );
  }
  yield* joinLines(tx, placed);
}

function* lineUpBacklog(tx: Transaction, holderId: number, inSequence: boolean): Work<void> {
  const misplaced = (references: Reference[]) => references.filter((one) => isMisplaced(one, inSequence));
  for (const state of STATES_IN_ORDER) {
    yield* visitBacklog(tx, { holderId, state }, function* (page) {
      for (const step of chunked(misplaced(page), REFERENCES_PER_STEP)) {
        const locked = yield* lockReferences(tx, holderId, messageIds(step));
        yield* changeLines(tx, holderId, misplaced(locked), inSequence);
      }
    });
  }
}

/** One transaction with the whole backlog, since a new message would overtake whatever was left for a second. */
export async function setSequence(store: Context, subscription: string, inSequence: boolean): Promise<void> {
  const changed = await store.reroute({}, function* (tx) {
    const holder = (yield* holdersNamed(tx, subscription)).find(({ kind }) => kind === 'subscription');
    if (!holder || holder.in_sequence === inSequence) return undefined;
    yield* updateHolder(tx, holder.id, sql`in_sequence = ${Number(inSequence)}`);
    yield* lineUpBacklog(tx, holder.id, inSequence);
    return holder.id;
  });
  // For the publishes that committed meanwhile.
  if (changed !== undefined) await store.db.transaction((tx) => lineUpBacklog(tx, changed, inSequence));
}
