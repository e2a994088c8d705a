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
import type { UsageSums } from '../store/usage.js';
import { noCount, type Count, type Sample } from './sample.js';

/** The holders with the most bytes get a fresh look at their oldest message, as do all with suspended ones. */
const MOST_PROBED = 100;
const REPORTS_PER_BREATH = 5_000;
/** Suspended deliveries are counted up to this at once; past it, the sample's figure stands. */
const MOST_SUSPENDED_COUNTED = 1_000;

/** Figures that need a scan are undefined until there has been one. */
export type Figures = Pick<Count, 'messages' | 'bytes'> &
  Partial<Omit<Count, 'messages' | 'bytes' | 'oldest' | 'firstId'>> & { oldestAt?: string | undefined };

export type HolderReport = Figures & {
  name: string;
  kind: HolderKind;
  topic?: string | undefined;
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

type Listed = Pick<Holder, 'id' | 'name' | 'kind'> & Partial<Pick<Holder, 'topic' | 'paused'>>;

/** Every subscription and retention, and the holds among `keeping`. */
function* readListed(tx: Transaction, keeping: readonly number[]): Steps<Listed[]> {
  const subscriptions = yield* readSubscriptions(tx);
  const retentions = yield* readTopicHolders(tx, sql`h.kind = 'retention'`);
  const known = new Set([...subscriptions, ...retentions].map(({ id }) => id));
  const others = keeping.filter((id) => !known.has(id));
  return [
    ...subscriptions,
    ...retentions,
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

/** By bytes, most first. With a sample that is not `isCurrent`, the cheap figures are read afresh. */
export function* readHolderReports(
  tx: Transaction,
  usage: UsageSums,
  sample: Sample | undefined,
  isCurrent: boolean,
): Steps<HolderReport[]> {
  const counts = new Map(sample?.holders);
  const amounts: ReadonlyMap<number, Pick<Count, 'messages' | 'bytes'>> = isCurrent ? counts : usage.byHolder;
  const keeping = [...amounts.keys()].filter((id) => amounts.get(id)?.messages !== 0);
  const holders = (yield* readListed(tx, keeping))
    .map((holder) => ({ holder, amount: amounts.get(holder.id) ?? { messages: 0, bytes: 0 } }))
    .sort(
      (a, b) =>
        b.amount.bytes - a.amount.bytes || b.amount.messages - a.amount.messages || a.holder.id - b.holder.id,
    );
  const suspending = new Set(
    isCurrent ? [] : (yield* readSubscriptions(tx, HAS_SUSPENDED)).map(({ id }) => id),
  );

  const reports: HolderReport[] = [];
  for (const [rank, { holder, amount }] of holders.entries()) {
    const { id, name, kind, topic, paused = false } = holder;
    const { messages, bytes } = amount;
    const count = messages === 0 ? noCount() : counts.get(id);
    const scanned = count && { ...figuresOf(count), exclusiveBytes: Math.min(bytes, count.exclusiveBytes) };
    const isProbed = !isCurrent && messages !== 0 && (rank < MOST_PROBED || suspending.has(id));
    // The sample may still count suspended deliveries that have since been resumed.
    const fresh = isProbed ? yield* probe(tx, id, count) : !isCurrent && { suspended: 0 };
    if (isProbed || rank % REPORTS_PER_BREATH === 0) yield* breathe();
    reports.push({
      name,
      kind,
      topic,
      paused,
      ...scanned,
      ...fresh,
      messages,
      bytes,
      expired: usage.of(id).expired,
    });
  }
  return reports;
}
