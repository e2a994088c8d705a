import { chunked } from '../core/collections.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { visitBacklog, wholeBacklog } from '../store/backlog.js';
import type { Context } from '../store/context.js';
import { holdersNamed, updateHolder } from '../store/holders.js';
import { SEQUENCE } from '../store/ordering/queues.js';
import { changeQueues } from '../store/ordering/requeue.js';
import { lockReferences } from '../store/reference-locks.js';
import { messageIds, type Reference } from '../store/references.js';
import { closeGate } from '../store/routing-gate.js';

// With one reader, all the messages of a subscription stand in one queue. Otherwise each stands in that of its key.

const REFERENCES_PER_STEP = 500;

/** A sequence goes on without its suspended messages, so those are in no queue. */
function isMisplaced({ state, ordering_key }: Reference, inSequence: boolean): boolean {
  if (state === 'held') return false;
  if (!inSequence) return ordering_key === SEQUENCE;
  return state === 'suspended' ? ordering_key !== undefined : ordering_key !== SEQUENCE;
}

function* requeueBacklog(tx: Transaction, holderId: number, inSequence: boolean): Steps<void> {
  const misplaced = (references: Reference[]) => references.filter((one) => isMisplaced(one, inSequence));
  for (const stretch of wholeBacklog(holderId)) {
    yield* visitBacklog(tx, stretch, function* (page) {
      for (const step of chunked(misplaced(page), REFERENCES_PER_STEP)) {
        const locked = yield* lockReferences(tx, holderId, messageIds(step));
        yield* changeQueues(tx, holderId, misplaced(locked), inSequence);
      }
    });
  }
}

/** One transaction with the whole backlog, since a new message would overtake whatever was left for a second. */
export async function setSequence(store: Context, subscription: string, inSequence: boolean): Promise<void> {
  const changed = await store.reroute({}, function* (tx) {
    const holder = (yield* holdersNamed(tx, subscription)).find(({ kind }) => kind === 'subscription');
    if (!holder || holder.in_sequence === inSequence) return undefined;
    yield* closeGate(tx);
    yield* updateHolder(tx, holder.id, sql`in_sequence = ${Number(inSequence)}`);
    yield* requeueBacklog(tx, holder.id, inSequence);
    return holder.id;
  });
  // For the publishes that committed meanwhile.
  if (changed !== undefined) await store.db.transaction((tx) => requeueBacklog(tx, changed, inSequence));
}
