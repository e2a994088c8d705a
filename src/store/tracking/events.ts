import { chunked, groupBy } from '../../core/collections.js';
import { ID_BYTES, idBytes, newId, type Id } from '../../core/ids.js';
import { clipError } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import { containsBytes, NOW, onlyIf, onPrimaryKey } from '../../db/dialect.js';
import { byKeys, type KeyList } from '../../db/key-list.js';
import type { IdRange } from '../../db/remove-by-ids.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { IDS_PER_ROW, pack, unpack } from '../ledger/packed.js';

const RELEASES = [
  'acknowledged',
  'expired',
  'dropped',
  'discarded',
  'cancelled',
  'unsubscribed',
  'released',
  'archived',
] as const;

/** How a holder lets go of a message. */
export type Release = (typeof RELEASES)[number];

export function isRelease(kind: string | undefined): kind is Release {
  return RELEASES.includes(kind as Release);
}

/** `returned` takes back the `delivered` of a message that a worker had leased ahead, and never began. */
export type StoredEventKind =
  Release | 'delivered' | 'returned' | 'failed' | 'suspended' | 'resumed' | 'replayed';

/** The ids of one row agree in this many digits, which is 256 ms. So a message's events are in a short range of keys. */
const BUCKET_DIGITS = 10;

export function bucketOf(id: Id): IdRange {
  const start = id.slice(0, BUCKET_DIGITS);
  return { lowest: start.padEnd(2 * ID_BYTES, '0'), highest: start.padEnd(2 * ID_BYTES, 'f') };
}

/** Later attempts of a delivery leave no events, or one that is retried for ever would fill the store. */
const ATTEMPTS_TOLD = 100;

interface MaybeTracked {
  readonly message_id: Id;
  readonly holder_id: number;
  readonly is_tracked?: boolean | undefined;
  readonly attempts?: number;
}

/** An attempt is counted after its `delivered` or `returned`, and before its `failed`. */
function isTold(kind: StoredEventKind, { is_tracked = false, attempts = 0 }: MaybeTracked): boolean {
  if (kind === 'delivered' || kind === 'returned') return is_tracked && attempts < ATTEMPTS_TOLD;
  return is_tracked && (kind !== 'failed' || attempts <= ATTEMPTS_TOLD);
}

/** Adds to the stories of those that are tracked. One row serves a batch. */
export function* recordEvents(
  tx: Transaction,
  kind: StoredEventKind,
  references: readonly MaybeTracked[],
  error?: string,
): Steps<void> {
  const tracked = references.filter((one) => isTold(kind, one));
  if (tracked.length === 0) return;
  const batches = groupBy(tracked, (one) => `${one.holder_id} ${one.message_id.slice(0, BUCKET_DIGITS)}`);
  for (const batch of batches.values()) {
    for (const ids of chunked(batch.map(({ message_id }) => message_id).sort(), IDS_PER_ROW)) {
      // As a SELECT with a condition, since a caller's transaction adds its own to that.
      yield* tx.defer(
        sql`INSERT INTO spoolgc_story_events (lowest_id, id, highest_id, kind, holder_id, occurred_at, error, ids)
            SELECT ${idBytes(ids[0] ?? '')}, ${idBytes(newId())}, ${idBytes(ids.at(-1) ?? '')}, ${kind},
              ${batch[0]?.holder_id ?? 0}, ${NOW}, ${error === undefined ? null : clipError(error)}, ${pack(ids)}
            ${onlyIf(sql`1 = 1`)}`,
      );
    }
  }
}

const EVENT = {
  id: column.id,
  kind: column.oneOf<StoredEventKind>(),
  holder_id: column.int,
  occurred_at: column.int,
  error: column.optionalText,
};

export type StoredEvent = column.Row<typeof EVENT>;

/** Oldest first. */
export function* readEvents(tx: Transaction, id: Id): Steps<StoredEvent[]> {
  const key = idBytes(id);
  const rows = yield* tx.rows(
    { ...EVENT, ids: column.bytes },
    sql`SELECT id, kind, holder_id, occurred_at, error, ids FROM ${onPrimaryKey('spoolgc_story_events')}
        WHERE lowest_id >= ${idBytes(bucketOf(id).lowest)} AND lowest_id <= ${key} AND highest_id >= ${key}
          AND ${containsBytes('ids', key)}`,
  );
  return rows
    .filter(({ ids }) => unpack(ids).includes(id))
    .sort((a, b) => a.occurred_at - b.occurred_at || (a.id < b.id ? -1 : 1));
}

export function eventsByKeys(keys: readonly { lowest_id: Id; id: Id }[]): KeyList {
  return byKeys(
    'spoolgc_story_events',
    { lowest_id: 'id', id: 'id' },
    keys.map(({ lowest_id, id }) => [lowest_id, id]),
  );
}

/** A condition on a row of events `t`: it may list a message that has a story. */
export const HAS_STORY = sql`((SELECT s.size FROM ${onPrimaryKey('spoolgc_stories', 's')}
  WHERE s.message_id >= t.lowest_id AND s.message_id <= t.highest_id LIMIT 1) IS NOT NULL)`;
