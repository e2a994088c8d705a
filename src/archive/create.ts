import { resolve } from 'node:path';
import { checkChoice, checkFields, checkFlag, invalid, optional } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { formatId, newId } from '../core/ids.js';
import { parseDuration, type Duration } from '../core/units.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { replay } from '../delivery/catch-up-retained.js';
import { differences, refuseIfHoldInUse, refuseIfNotRetained } from '../delivery/subscribe.js';
import type { Context } from '../store/context.js';
import { checkFilter } from '../store/filter.js';
import { checkHolderName, ensureHolder, holdersNamed, markRemoved, updateHolder } from '../store/holders.js';
import { closeGate } from '../store/routing-gate.js';
import type { Filter } from '../store/settings.js';
import { toStored } from '../store/stored-settings.js';
import { checkTopics, storedTopics, topicOptionOf } from '../store/topic-patterns.js';
import { createFolder, readMarker } from './folder/index.js';
import { findArchive, readRecord, updateRecord, type Archive } from './records.js';

export interface ArchiveOptions {
  /** A topic, a pattern in which `*` stands for any run of characters, or a list of either. */
  topic: string | readonly string[];
  /** The folder. It is made if it is missing, and continued if it is an archive already. */
  to: string;
  /** Segments are deleted once they are this old. Without it, none ever is. */
  keep?: Duration;
  filter?: Filter;
  /** Where a new archive starts: with the next publish, or with what the topics retain. */
  from?: 'now' | 'retained';
  /** Replace the settings of an archive that exists. What waits to be archived stays. */
  update?: boolean;
}

export interface ArchiveResult {
  name: string;
  /** A list only if there are several. */
  topic: string | string[];
  folder: string;
  outcome: 'created' | 'updated' | 'unchanged';
  /** Retained messages that this call gave it. */
  replayed: number;
}

/** As an absolute path, since the daemon works in another directory. */
export function checkFolder(value: unknown, what: string): string {
  if (typeof value !== 'string' || value === '' || !value.isWellFormed() || /\p{Cc}|^\w+:\/\//u.test(value))
    throw invalid(what, value, 'the path of a folder');
  return resolve(value);
}

function checkWish(name: string, options: ArchiveOptions) {
  checkFields(options, 'The options', ['topic', 'to', 'keep', 'filter', 'from', 'update']);
  return {
    name: checkHolderName(name, "The archive's name"),
    topics: checkTopics(options.topic),
    folder: checkFolder(options.to, 'to'),
    keep: optional(options.keep, 'keep', parseDuration),
    filter: optional(options.filter, 'filter', checkFilter),
    replaying: checkChoice(options.from ?? 'now', 'from', ['now', 'retained']) === 'retained',
    update: checkFlag(options.update, 'update'),
  };
}

type Wish = ReturnType<typeof checkWish>;

/** Ends the folder of an archive in a plain copy of its store. */
export const NOT_COPIED = ' (not copied)';

/** Refuses what cannot be done. Otherwise gives the archive as it is now, and whether it has to change. */
function* review(tx: Transaction, wish: Wish): Steps<{ existing?: Archive; isChange: boolean }> {
  const { name, topics, filter, folder, keep } = wish;
  const existing = yield* findArchive(tx, name);
  if (!existing) {
    const named = yield* holdersNamed(tx, name);
    if (named.some(({ kind }) => kind === 'subscription'))
      throw new SpoolgcError('NAME_TAKEN', `${quoted(name)} is a subscription.`, 'Choose another name.');
    yield* refuseIfHoldInUse(tx, named[0]);
    if (wish.replaying) yield* refuseIfNotRetained(tx, topics);
    return { isChange: true };
  }
  const { holder, record } = existing;
  const changed = [
    ...differences(holder, topics, { filter }),
    ...(record.folder === folder ? [] : [`folder (${record.folder})`]),
    ...(record.keep_for === keep ? [] : ['keep']),
  ];
  if (changed.length > 0 && !wish.update) {
    throw new SpoolgcError(
      'ARCHIVE_CONFLICT',
      `Archive ${quoted(name)} exists with a different ${changed.join(' and ')}.`,
      record.folder.endsWith(NOT_COPIED)
        ? 'This store is a copy. Pass update: true (--update), with a folder of its own unless it replaces its source.'
        : 'To change it, pass update: true (--update).',
    );
  }
  return { existing, isChange: changed.length > 0 };
}

/** The id in its marker. */
async function prepareFolder({ folder, name }: Wish): Promise<string> {
  const found = await readMarker(folder);
  if (found) return found.id;
  const id = formatId(newId());
  try {
    await createFolder(folder, { id, name });
    return id;
  } catch (error) {
    // Another process may have made it in the same moment.
    const rival = await readMarker(folder);
    if (!rival || rival.id === id) throw error;
    return rival.id;
  }
}

function* useFolder(tx: Transaction, id: string, holderId: number, { folder, keep }: Wish): Steps<void> {
  const known = yield* readRecord(tx, id);
  if (known?.in_use && known.holder_id !== holderId) {
    throw new SpoolgcError(
      'ARCHIVE_CONFLICT',
      `${folder} is the folder of archive ${quoted(known.name)}.`,
      'Give each archive a folder of its own.',
    );
  }
  if (known) {
    const use = sql`holder_id = ${holderId}, in_use = 1, folder = ${folder}, keep_for = ${keep ?? null}`;
    yield* updateRecord(tx, id, known.in_use ? use : sql`${use}, failure = NULL, failing_since = NULL`);
    return;
  }
  yield* tx.insert(
    `spoolgc_archives (id, holder_id, in_use, folder, keep_for, last_segment, segments, messages, bytes, sealed_at,
       verified_through, verified_at, run_token, run_until)`,
    [[id, holderId, 1, folder, keep ?? null, 0, 0, 0, 0, 0, 0, 0, 0, 0]],
  );
}

function* declare(tx: Transaction, wish: Wish, folderId: string) {
  // Two calls take turns here, and no publish that went by the old route commits after this one.
  yield* closeGate(tx);
  const { existing, isChange } = yield* review(tx, wish);
  if (existing && !isChange) return { holder: existing.holder, outcome: 'unchanged' as const };
  const { name, topics, filter, replaying } = wish;
  const { key, ...listed } = storedTopics(topics);
  const settings = toStored(key, { ...listed, filter });
  if (existing) {
    const { holder, record } = existing;
    yield* updateHolder(tx, holder.id, sql`topic = ${key}, settings = ${JSON.stringify(settings)}`);
    if (record.id !== folderId) yield* updateRecord(tx, record.id, sql`in_use = 0`);
    yield* useFolder(tx, folderId, holder.id, wish);
    return { holder, outcome: 'updated' as const };
  }
  // A hold that once had the name still has its row.
  for (const { id } of yield* holdersNamed(tx, name)) yield* markRemoved(tx, id, { setsAside: true });
  const holder = yield* ensureHolder(tx, { kind: 'archive', name, topic: key, settings, replaying });
  yield* useFolder(tx, folderId, holder.id, wish);
  return { holder, outcome: 'created' as const };
}

export async function createArchive(
  store: Context,
  name: string,
  options: ArchiveOptions,
): Promise<ArchiveResult> {
  const wish = checkWish(name, options);
  const { existing } = await store.db.snapshot((tx) => review(tx, wish));
  // A folder that the archive has is never made again: it may be on a volume that is not mounted, or on another host.
  const folderId = existing?.record.folder === wish.folder ? existing.record.id : await prepareFolder(wish);
  const { holder, outcome } = await store.reroute({}, (tx) => declare(tx, wish, folderId));
  return {
    name: wish.name,
    topic: topicOptionOf({ settings: { topics: wish.topics } }),
    folder: wish.folder,
    outcome,
    replayed: holder.replaying ? await replay(store.db, holder.id) : 0,
  };
}
