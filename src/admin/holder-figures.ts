import { idBytes } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { list, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { backlogQuery } from '../store/backlog.js';
import { readHolders, type Holder, type HolderKind } from '../store/holders.js';
import { REFERENCE_STATES } from '../store/references.js';
import type { UsageSums } from '../store/usage.js';
import { noCount, type Census, type Count } from './census.js';

/** The holders with the most bytes get a fresh look at their oldest message and their suspended ones. */
const MOST_PROBED = 100;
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

export function figuresOf({ oldest, ...count }: Count): Figures {
  delete count.firstId;
  return { ...count, oldestAt: oldest === undefined ? undefined : isoTime(oldest) };
}

/** A few steps in the index: the first reference in each state, and the first suspended ones. */
function* probe(tx: Transaction, holderId: number, sampled: Count | undefined): Work<Partial<Figures>> {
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

/** By bytes, most first. With a census that is not `isCurrent`, the cheap figures are read afresh. */
export function* readHolderReports(
  tx: Transaction,
  usage: UsageSums,
  census: Census | undefined,
  isCurrent: boolean,
): Work<HolderReport[]> {
  const counts = new Map(census?.holders);
  const amountOf = ({ id }: Holder) => (isCurrent ? (counts.get(id) ?? noCount()) : usage.of(id));
  const keeping = [0, ...(isCurrent ? counts : usage.byHolder).keys()];
  const holders = (yield* readHolders(
    tx,
    sql`h.live_name IS NOT NULL AND (h.topic IS NOT NULL OR h.kind = 'subscription' OR h.id IN (${list(keeping)}))`,
  ))
    .filter(
      (holder) =>
        holder.kind === 'subscription' || holder.kind === 'retention' || amountOf(holder).messages !== 0,
    )
    .sort((a, b) => amountOf(b).bytes - amountOf(a).bytes || amountOf(b).messages - amountOf(a).messages);

  const reports: HolderReport[] = [];
  for (const [rank, holder] of holders.entries()) {
    const { id, name, kind, topic, paused } = holder;
    const { messages, bytes } = amountOf(holder);
    const count = messages === 0 ? noCount() : counts.get(id);
    const scanned = count && { ...figuresOf(count), exclusiveBytes: Math.min(bytes, count.exclusiveBytes) };
    const fresh = !isCurrent && messages !== 0 && rank < MOST_PROBED ? yield* probe(tx, id, count) : {};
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
