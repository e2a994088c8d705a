import { checkFields, optional } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { parseId } from '../core/ids.js';
import { parseDuration, type Duration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { awaited, type Work } from '../db/work.js';
import { readClock } from './clock.js';
import type { Context } from './context.js';
import { checkHolderName, ensureHolder, holdersNamed, SET_ASIDE } from './holders.js';
import { readActiveLog } from './logs.js';
import { lockReferences } from './reference-locks.js';
import { addReferences, releaseReferences, setExpiry } from './references.js';
import { messageGone, touchMessages } from './spool.js';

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

/** Whether the hold is new. */
export const hold = atOnce(function* (
  store: Context,
  messageId: string,
  holder: string,
  options: HoldOptions,
): Work<boolean> {
  const id = parseId(messageId);
  const name = checkHolderName(holder, "The hold's name");
  const duration = optional(
    checkFields(options, 'The options', ['for', 'connection']).for,
    'for',
    parseDuration,
  );

  const outcome = yield* awaited(
    store.write(options, function* (tx) {
      const named = yield* holdersNamed(tx, name);
      if (named.some(({ kind }) => kind === 'subscription')) throw isSubscription(name);
      const size = (yield* touchMessages(tx, [id])).get(id);
      // Not thrown here: rolling back a placeholder could leave the gap lock that it was there to avoid.
      if (size === undefined) return 'gone';
      // Made apart, or the first open transaction to use a name would block all others that use it.
      const { id: holderId } =
        named[0] ?? (yield* tx.apart((own) => ensureHolder(own, { kind: 'hold', name })));
      const [existing] = yield* lockReferences(tx, holderId, [id]);
      const now = yield* readClock(tx);
      const expiresAt = duration === undefined ? undefined : now + duration;
      if (existing) {
        yield* setExpiry(tx, existing, expiresAt);
        return 'unchanged';
      }
      yield* addReferences(
        tx,
        [
          {
            message_id: id,
            holder_id: holderId,
            state: 'held',
            available_at: now,
            is_local: false,
            size,
            expires_at: expiresAt,
          },
        ],
        { log: yield* tx.fresh(readActiveLog), now },
      );
      return 'held';
    }),
  );
  if (outcome === 'gone')
    throw messageGone(id, 'It was purged, or never published. Hold it before it is acknowledged.');
  return outcome === 'held';
});

/** Whether there was such a hold. */
export const release = atOnce(function* (
  store: Context,
  messageId: string,
  holder: string,
  options: WriteOptions,
): Work<boolean> {
  const id = parseId(messageId);
  const name = holder === SET_ASIDE ? holder : checkHolderName(holder, "The hold's name");
  const outcome = yield* awaited(
    store.write(checkFields(options, 'The options', ['connection']), function* (tx) {
      const named = yield* holdersNamed(tx, name);
      const owner = named.find(({ kind }) => kind === 'hold');
      const references = owner ? yield* lockReferences(tx, owner.id, [id]) : [];
      // Not thrown here, for the same reason as in `hold`.
      if (references.length === 0 && named.some(({ kind }) => kind === 'subscription'))
        return 'subscription' as const;
      yield* releaseReferences(tx, references);
      return references.length > 0;
    }),
  );
  if (outcome === 'subscription') throw isSubscription(name);
  return outcome;
});
