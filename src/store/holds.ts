import { checkFields, optional } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { idBytes, parseId, type Id } from '../core/ids.js';
import { parseDuration, type Duration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from './clock.js';
import type { Context } from './context.js';
import { checkHolderName, ensureHolder, holdersNamed, refuseIfArchive, SET_ASIDE } from './holders.js';
import { readActiveLog } from './ledger/logs.js';
import { lockReferenceRows, lockReferences } from './reference-locks.js';
import {
  addReferences,
  bookLater,
  insertReferences,
  isReleased,
  releaseReferences,
  setExpiry,
  UNBOOKED,
  updateReferences,
} from './references.js';
import { messageGone, touchMessages } from './spool.js';
import { isTicketed } from './ticket.js';

export interface HoldOptions extends WriteOptions {
  /** The hold ends by itself after this long. Holding again replaces the end. */
  for?: Duration;
}

function isSubscription(name: string): SpoolgcError {
  return new SpoolgcError(
    'NAME_TAKEN',
    `${quoted(name)} is a subscription, not a hold.`,
    'Give the hold another name. A subscription lets go of a message by acknowledging it.',
  );
}

/** Whether the message is still an arrival, as one is that this transaction has published. If so it stays one. */
export function* lockIfArrival(tx: Transaction, id: Id): Steps<boolean> {
  const arrival = sql`SELECT 1 FROM spoolgc_arrivals WHERE id = ${idBytes(id)} AND kind = 'message'`;
  // An old snapshot may still show one that has been routed, and locking that would lock a gap.
  const routed = sql`SELECT 1 FROM spoolgc_spool WHERE id = ${idBytes(id)} AND state = 'stored'`;
  if (!(yield* tx.row({}, arrival)) || (yield* tx.fresh((own) => own.row({}, routed)))) return false;
  return (yield* tx.row({}, sql`${arrival} ${FOR_UPDATE}`)) !== undefined;
}

/** Keeps any purge from the message until the transaction ends, and returns its size. */
function* secure(tx: Transaction, id: Id): Steps<number> {
  if (tx.isInterruptible && (yield* lockIfArrival(tx, id))) return UNBOOKED;
  const size = (yield* touchMessages(tx, [id])).get(id);
  if (size === undefined)
    throw messageGone(id, 'It was purged, or never published. Hold it before it is acknowledged.');
  return size;
}

/** Whether the hold is new. */
export const hold = atOnce(function* (
  store: Context,
  messageId: string,
  holder: string,
  options: HoldOptions,
): Steps<boolean> {
  const id = parseId(messageId);
  const name = checkHolderName(holder, "The hold's name");
  const duration = optional(
    checkFields(options, 'The options', ['for', 'connection']).for,
    'for',
    parseDuration,
  );

  function* keep(tx: Transaction): Steps<boolean> {
    const named = yield* holdersNamed(tx, name);
    refuseIfArchive(named);
    if (named.some(({ kind }) => kind === 'subscription')) throw isSubscription(name);
    const size = yield* secure(tx, id);
    // Made apart, or the first open transaction to use a name would block all others that use it.
    const { id: holderId } =
      named[0] ?? (yield* tx.apart((own) => ensureHolder(own, { kind: 'hold', name })));
    const [existing] = yield* lockReferenceRows(tx, holderId, [id]);
    const now = yield* readClock(tx);
    const expires_at = duration === undefined ? undefined : now + duration;
    if (existing) {
      yield* setExpiry(tx, existing, expires_at);
      if (isReleased(existing))
        yield* updateReferences(
          tx,
          holderId,
          [id],
          sql`lease_token = 0, available_at = ${now}, created_at = ${now}`,
        );
      return isReleased(existing);
    }
    const reference = {
      message_id: id,
      holder_id: holderId,
      state: 'held',
      available_at: now,
      expires_at,
    } as const;
    if (isTicketed(tx)) {
      yield* bookLater(tx, [reference]);
      // The logs need not count it: its release nominates the message, and the purge looks at the references.
      yield* insertReferences(tx, [{ ...reference, is_local: true, size: UNBOOKED }], now);
    } else {
      yield* addReferences(tx, [{ ...reference, is_local: false, size }], {
        log: yield* readActiveLog(tx),
        now,
      });
    }
    return true;
  }
  return yield* awaited(store.write(options, keep, { needsRouting: true }));
});

/** Whether there was such a hold. */
export const release = atOnce(function* (
  store: Context,
  messageId: string,
  holder: string,
  options: WriteOptions,
): Steps<boolean> {
  const id = parseId(messageId);
  const name = holder === SET_ASIDE ? holder : checkHolderName(holder, "The hold's name");
  function* letGo(tx: Transaction): Steps<boolean> {
    const named = yield* holdersNamed(tx, name);
    refuseIfArchive(named);
    const owner = named.find(({ kind }) => kind === 'hold');
    const references = owner ? yield* lockReferences(tx, owner.id, [id]) : [];
    if (references.length === 0 && named.some(({ kind }) => kind === 'subscription'))
      throw isSubscription(name);
    yield* releaseReferences(tx, references, 'released');
    return references.length > 0;
  }
  return yield* awaited(
    store.write(checkFields(options, 'The options', ['connection']), letGo, { needsRouting: true }),
  );
});
