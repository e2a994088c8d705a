import { isoTime, MINUTE } from '../core/time.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readPlaces } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { readTopicHolders } from '../store/holder-lists.js';
import type { Filter } from '../store/settings.js';
import { topicOptionOf } from '../store/topic-patterns.js';
import { readUsage, type UsageSums } from '../store/usage.js';
import { readRecordsInUse } from './records.js';
import { readDamage } from './segment-records.js';

/** Several times as long as a message waits for its segment to fill. */
const BEHIND_AFTER = 30 * MINUTE;

export interface ArchiveInfo {
  name: string;
  /** A list only if there are several. */
  topic: string | string[];
  filter?: Filter | undefined;
  folder: string;
  /** In milliseconds. */
  keep?: number | undefined;
  /** What is not yet archived. */
  waiting: { messages: number; bytes: number; oldestAt?: string | undefined };
  /** What the folder has, by the store's records. A message that a crash had archived twice counts twice. */
  archived: { segments: number; messages: number; bytes: number };
  lastSealedAt?: string | undefined;
  /** Why the last run failed, and when the first in a row did. */
  failure?: { message: string; since: string } | undefined;
  /** True if a message has waited for over half an hour. */
  behind: boolean;
  /** Segments that were found damaged or missing. */
  damagedSegments: number;
  /** What is wrong with the first of those. */
  damage?: string | undefined;
}

/** When the archive got the message that has waited longest. */
export function* readOldest(tx: Transaction, holderId: number): Steps<number | undefined> {
  return (yield* readPlaces(tx, { holderId, state: 'held', limit: 1 }))[0]?.available_at;
}

/** By name. It reads no folder. Call it in a snapshot. */
export function* readArchives(tx: Transaction, known?: UsageSums): Steps<ArchiveInfo[]> {
  const records = yield* readRecordsInUse(tx);
  if (records.length === 0) return [];
  const holders = yield* readTopicHolders(tx, sql`h.kind = 'hold'`);
  const ids = holders.map(({ id }) => id);
  const usage = known ?? (yield* readUsage(tx, ids)).usage;
  const now = yield* readClock(tx);
  const archives: ArchiveInfo[] = [];
  for (const holder of holders) {
    const record = records.find(({ holder_id }) => holder_id === holder.id);
    if (!record) continue;
    const {
      name,
      folder,
      keep_for,
      segments,
      messages,
      bytes,
      sealed_at,
      failure,
      failing_since = now,
    } = record;
    const [waiting, oldest] = [usage.of(holder.id), yield* readOldest(tx, holder.id)];
    const damage = yield* readDamage(tx, record.id);
    archives.push({
      name,
      topic: topicOptionOf(holder),
      filter: holder.settings.filter,
      folder,
      keep: keep_for,
      waiting: {
        messages: waiting.messages,
        bytes: waiting.bytes,
        oldestAt: oldest === undefined ? undefined : isoTime(oldest),
      },
      archived: { segments, messages, bytes },
      lastSealedAt: sealed_at > 0 ? isoTime(sealed_at) : undefined,
      failure: failure === undefined ? undefined : { message: failure, since: isoTime(failing_since) },
      // Retained messages are old from the start, but have waited only since the archive was made.
      behind: now - Math.max(oldest ?? now, record.created_at) > BEHIND_AFTER,
      damagedSegments: damage?.count ?? 0,
      damage: damage?.description,
    });
  }
  return archives.sort((a, b) => (a.name < b.name ? -1 : 1));
}
