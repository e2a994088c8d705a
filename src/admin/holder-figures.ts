import { sumOf } from '../core/collections.js';
import { idBytes } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { list, sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { backlogQuery } from '../store/backlog.js';
import {
  HAS_SUSPENDED,
  readHoldersAmong,
  readSubscriptions,
  readTopicHolders,
} from '../store/holder-lists.js';
import type { Holder, HolderKind } from '../store/holders.js';
import { REFERENCE_STATES } from '../store/references.js';
import { topicOptionOf } from '../store/topic-patterns.js';
import type { UsageSums } from '../store/usage.js';
import { readActivity, type Activity } from './activity.js';
import { mostToBlame, readBlame, type Amount, type Blame } from './blame.js';
import { fitHolder } from './fit-sample.js';
import { noCount, type Count, type Sample } from './sample.js';

/** The holders with the most bytes get a fresh look at their oldest message, as do all with suspended ones. */
const MOST_PROBED = 100;
const REPORTS_PER_BREATH = 5_000;
/** Suspended deliveries are counted up to this at once; past it, the sample's figure stands. */
const MOST_SUSPENDED_COUNTED = 1_000;

/** Figures that need a scan are undefined until there has been one. */
export type Figures = Pick<Count, 'messages' | 'bytes'> &
  Partial<Omit<Count, 'messages' | 'bytes' | 'oldest' | 'firstId'>> & { oldestAt?: string | undefined };

export type HolderReport = Figures &
  Activity & {
    name: string;
    kind: HolderKind;
    /** A list if a subscription has several. */
    topic?: string | string[] | undefined;
    /** True for a subscription that delivers nothing for now. */
    paused: boolean;
    /** References that expiry has ever released. */
    expired: number;
  };

export function figuresOf(count: Count): Figures {
  const { messages, bytes, exclusiveBytes, ready, leased, delayed, blocked, suspended, oldest } = count;
  const oldestAt = oldest === undefined ? undefined : isoTime(oldest);
  return { messages, bytes, exclusiveBytes, ready, leased, delayed, blocked, suspended, oldestAt };
}

type Listed = Pick<Holder, 'id' | 'name' | 'kind'> & Partial<Pick<Holder, 'topic' | 'paused' | 'settings'>>;

/** Every subscription, archive and retention, and the holds among `keeping`. */
function* readListed(
  tx: Transaction,
  subscriptions: readonly Holder[],
  keeping: readonly number[],
): Steps<Listed[]> {
  const standing = yield* readTopicHolders(tx, sql`h.kind <> 'subscription'`);
  const known = new Set([...subscriptions, ...standing].map(({ id }) => id));
  const others = keeping.filter((id) => !known.has(id));
  return [
    ...subscriptions,
    ...standing,
    ...(yield* readHoldersAmong(tx, others, sql`t.live_name IS NOT NULL`)),
  ];
}

/** A few steps in the index: the first reference in each state, and the first suspended ones. */
function* probe(tx: Transaction, holderId: number, sampled: Count | undefined): Steps<Partial<Figures>> {
  const firsts = REFERENCE_STATES.map(
    (state) => sql`SELECT (SELECT s.created_at FROM spoolgc_spool s
      WHERE s.id = (SELECT t.message_id ${backlogQuery({ holderId, state, limit: 1 })})) AS created_at`,
  );
  // A lease or a retry moves a message to the back of the index, and one that is stuck so is often the oldest.
  if (sampled?.firstId !== undefined) {
    firsts.push(sql`SELECT s.created_at FROM spoolgc_spool s JOIN spoolgc_refs r ON r.message_id = s.id
      WHERE s.id = ${idBytes(sampled.firstId)} AND r.holder_id = ${holderId}`);
  }
  const suspendedOnes = backlogQuery({ holderId, state: 'suspended', limit: MOST_SUSPENDED_COUNTED });
  const { oldest, suspended } = yield* tx.onlyRow(
    { oldest: column.optionalInt, suspended: column.int },
    sql`SELECT MIN(created_at) AS oldest, (SELECT COUNT(*) FROM (SELECT t.message_id ${suspendedOnes}) c) AS suspended
        FROM (${list(firsts, ' UNION ALL ')}) f`,
  );
  return {
    oldestAt: oldest === undefined ? undefined : isoTime(oldest),
    suspended: suspended < MOST_SUSPENDED_COUNTED ? suspended : Math.max(suspended, sampled?.suspended ?? 0),
  };
}

export interface Sources {
  readonly now: number;
  readonly usage: UsageSums;
  readonly sample: Sample | undefined;
  /** False if the sample is the daemon's. The cheap figures are then read afresh, and the others fitted to them. */
  readonly isCurrent: boolean;
  /** True if counting may take as long as it needs. */
  readonly isExact: boolean;
  /** Bytes of the messages that any holder keeps. */
  readonly heldBytes: number;
}

/** By bytes, most first, and the one that is most to blame. */
export function* readHolderReports(
  tx: Transaction,
  { now, usage, sample, isCurrent, isExact, heldBytes }: Sources,
): Steps<{ holders: HolderReport[]; blame: Blame | undefined }> {
  const counts = new Map(sample?.holders);
  const amounts: ReadonlyMap<number, Amount> = isCurrent ? counts : usage.byHolder;
  const keeping = [...amounts.keys()].filter((id) => amounts.get(id)?.messages !== 0);
  const subscriptions = yield* readSubscriptions(tx);
  const activity = yield* readActivity(tx, subscriptions, usage, now);
  const holders = (yield* readListed(tx, subscriptions, keeping))
    .map(({ id, name, kind, topic: stored, settings, paused = false }) => {
      const topic = settings?.topics ? topicOptionOf({ settings }) : stored;
      const { messages = 0, bytes = 0 } = amounts.get(id) ?? {};
      return { id, name, kind, topic, paused, messages, bytes, ...activity.get(id) };
    })
    .sort((a, b) => b.bytes - a.bytes || b.messages - a.messages || a.id - b.id);
  const blamed = mostToBlame(holders, now);
  const blame = blamed && (yield* readBlame(tx, blamed, holders, isExact));
  const suspending = new Set(
    isCurrent ? [] : (yield* readSubscriptions(tx, HAS_SUSPENDED)).map(({ id }) => id),
  );
  const allBytes = sumOf(holders, ({ bytes }) => bytes);

  function* refreshed(rank: number, holder: (typeof holders)[number], count: Count | undefined) {
    const { id, messages, bytes } = holder;
    const isProbed = rank < MOST_PROBED || suspending.has(id) || holder === blamed;
    // The sample may still count suspended deliveries that have since been resumed.
    const found = isProbed ? yield* probe(tx, id, count) : {};
    if (isProbed) yield* breathe();
    const suspended = Math.min(messages, found.suspended ?? 0);
    const fitted = count && figuresOf(fitHolder(count, holder, suspended));
    const figures: Partial<Figures> = { ...fitted, ...found, suspended };
    if (!isProbed && count?.messages !== messages) figures.oldestAt = undefined;
    if (holder === blamed && blame && !blame.isPartial)
      figures.exclusiveBytes = blame.alone.bytes - blame.retained.bytes;
    else if (figures.exclusiveBytes !== undefined) {
      // No less than exceeds what all the others keep, and no more than the largest of them leaves.
      const most = Math.min(bytes, heldBytes - (holders[rank === 0 ? 1 : 0]?.bytes ?? 0));
      figures.exclusiveBytes = Math.max(0, 2 * bytes - allBytes, Math.min(most, figures.exclusiveBytes));
    }
    return figures;
  }

  const reports: HolderReport[] = [];
  for (const [rank, holder] of holders.entries()) {
    const { id, ...fresh } = holder;
    const count = holder.messages === 0 ? noCount() : counts.get(id);
    const figures =
      isCurrent || holder.messages === 0 ? count && figuresOf(count) : yield* refreshed(rank, holder, count);
    if (rank % REPORTS_PER_BREATH === 0) yield* breathe();
    reports.push({ ...fresh, ...figures, expired: usage.of(id).expired });
  }
  return { holders: reports, blame };
}
