import { pastLimit } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import { delayOf, type Draft } from '../publish/draft.js';
import type { CachedRouting } from '../publish/routing-cache.js';
import { levelOf, type Recipient, recipientsOf, type Routing } from '../publish/routing.js';
import type { Reliability } from '../store/reliability.js';
import { type Buffers, weightOf } from './buffers.js';
import { MemoryQueue } from './memory-queue.js';

/** Where one message goes: to memory, to the database behind its caller's back, or there before the call returns. */
export interface Placement {
  readonly draft: Draft;
  readonly level: Reliability;
  readonly place: 'memory' | 'background' | 'committed';
  readonly recipients: readonly Recipient[];
  readonly weight: number;
}

export function isMemoryLevel(level: Reliability): boolean {
  return level !== 'assured' && level !== 'reliable-persistent';
}

/** What the message has that only the database can honour. */
function needOfDatabase(
  draft: Draft,
  recipients: readonly Recipient[],
  routing: Routing,
): string | undefined {
  if (routing.topicSettings.tracking) return "the topic's tracking";
  if (draft.orderingKey !== undefined) return 'an ordering key';
  if (delayOf(draft, routing.now) > 0) return 'a delay';
  if (draft.priority) return 'a priority';
  if (draft.idempotencyKey !== undefined) return 'an idempotency key';
  if (recipients.some(({ settings }) => settings.limits)) return "a subscription's limits";
  if (recipients.some(({ kind }) => kind === 'archive')) return 'an archive';
  return recipients.some(({ kind }) => kind === 'retention') ? "the topic's retention" : undefined;
}

/** Undefined unless a worker of this process can take the recipient's messages from memory. */
export function queueOf(storeKey: Id, { name, paused, in_sequence }: Recipient): MemoryQueue | undefined {
  return paused || in_sequence ? undefined : MemoryQueue.find(storeKey, name);
}

function checkBestEffort(
  { draft, recipients, weight }: Omit<Placement, 'place'>,
  routing: Routing,
  limit: number,
): void {
  const need = needOfDatabase(draft, recipients, routing);
  if (need !== undefined) {
    throw new SpoolgcError(
      'RELIABILITY_REFUSED',
      `A best-effort message to ${quoted(routing.topic)} is never written, so it cannot have ${need}.`,
      'Nothing was published. Use express or a higher level.',
    );
  }
  // Its parts were left unread, to be shared, while the topic had a higher level.
  if (draft.content.hasShares) {
    throw new SpoolgcError(
      'RELIABILITY_REFUSED',
      `Topic ${quoted(routing.topic)} became best-effort during the publish, so the message cannot share a part.`,
      'Nothing was published. Publish it again, and the part is copied.',
    );
  }
  if (weight <= limit && draft.content.isRead) return;
  const hint = 'Use a higher level, or raise buffers.discardable.';
  throw pastLimit('The best-effort message does not fit its buffer', weight, limit, 'bytes', hint);
}

/** Only the database can say whether a key was used, a shared part is still there, or a threshold is reached. */
function needsAnswer(draft: Draft, recipients: readonly Recipient[], routing: Routing): boolean {
  return (
    draft.idempotencyKey !== undefined ||
    !draft.content.isRead ||
    draft.content.hasShares ||
    // In the background it would only be counted.
    (recipients.length === 0 && routing.topicSettings.tracking !== undefined) ||
    routing.storeSettings.highThreshold !== undefined ||
    recipients.some(({ settings }) => settings.highThreshold !== undefined)
  );
}

export function place(
  storeKey: Id,
  drafts: readonly Draft[],
  routing: CachedRouting,
  buffers: Buffers,
): Placement[] {
  let room = buffers.roomToQueue;
  return drafts.map((draft): Placement => {
    const level = levelOf(draft, routing);
    if (level === 'assured') return { draft, level, place: 'committed', recipients: [], weight: 0 };
    const recipients = recipientsOf(draft, routing);
    const weight = weightOf(draft, recipients.length);
    const placed = (where: Placement['place']) => ({ draft, level, place: where, recipients, weight });
    if (level === 'best-effort') {
      checkBestEffort(placed('memory'), routing, buffers.limits.discardable);
      return placed('memory');
    }
    // It could never be written later, so the database is left to refuse it now.
    if (routing.isSealed) return placed('committed');
    const fitsMemory =
      isMemoryLevel(level) &&
      weight <= room &&
      draft.content.isRead &&
      !draft.content.hasShares &&
      needOfDatabase(draft, recipients, routing) === undefined &&
      recipients.every((recipient) => queueOf(storeKey, recipient));
    if (fitsMemory) {
      room -= weight;
      return placed('memory');
    }
    return placed(
      level === 'reliable-nonpersistent' || needsAnswer(draft, recipients, routing)
        ? 'committed'
        : 'background',
    );
  });
}
