import type { Run } from '../batch/run.js';
import type { Id } from '../core/ids.js';
import { MINUTE } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { aggregateIds, joinByKey, onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { isPin } from '../store/sharing/pins.js';
import { anythingIsShared } from '../store/sharing/shares.js';
import { StatusEntry } from '../store/status.js';
import { type DeliveryState, deliveryStateAt } from './delivery-state.js';
import { referencesSpan, spoolSpan, within } from './id-ranges.js';
import { readDetachedBytes, readExclusiveShifts } from './sharing.js';

// The figures that need a scan of the whole store.

const MESSAGES_PER_STEP = 5_000;
const REFERENCES_PER_STEP = 20_000;
/** The daemon scans at most this share of the time. */
const DUTY = 1 / 50;
/** A sample keeps this many holders and topics, the largest, so that it stays one small row. */
const MOST_SAMPLED = 1_000;

export interface Count extends Record<Exclude<DeliveryState, 'held'>, number> {
  messages: number;
  bytes: number;
  /** Of a holder: bytes that nothing else keeps. Of a topic: bytes that have one holder only. */
  exclusiveBytes: number;
  /** Milliseconds since 1970. */
  oldest: number | undefined;
  /** Of a holder: the lowest id among its messages. */
  firstId?: Id;
}

export interface Sample {
  holders: [id: number, Count][];
  topics: [name: string, Count][];
  /** How many messages have each number of references. */
  byReferences: [references: number, messages: number][];
  /** Rows of refcount_totals. */
  totals: number;
  /** Of shared parts whose last message has gone, and that are about to follow. */
  bytesOfNoTopic: number;
  durationMs: number;
}

export const SAMPLE = new StatusEntry<Sample>('sample');

export function noCount(): Count {
  return {
    messages: 0,
    bytes: 0,
    exclusiveBytes: 0,
    oldest: undefined,
    ready: 0,
    leased: 0,
    delayed: 0,
    blocked: 0,
    suspended: 0,
  };
}

const SUMS = { messages: column.int, bytes: column.int, oldest: column.int };

const OF_HOLDERS = sql`r.message_id = s.id AND NOT ${isPin('r')}`;

/** The sums of the next stretch of ids, by the database. */
function* countSpan(tx: Transaction, after: Id | undefined) {
  const span = yield* referencesSpan(tx, yield* spoolSpan(tx, after, MESSAGES_PER_STEP), REFERENCES_PER_STEP);
  const messages = yield* tx.rows(
    { ...SUMS, topic: column.text, holders: column.int, only_holder: column.optionalInt },
    sql`SELECT topic, holders, only_holder, COUNT(*) AS messages, SUM(size) AS bytes, MIN(created_at) AS oldest
        FROM (SELECT MIN(s.topic) AS topic, MIN(s.size) AS size, MIN(s.created_at) AS created_at,
                COUNT(r.holder_id) AS holders, CASE WHEN COUNT(r.holder_id) = 1 THEN MIN(r.holder_id) END AS only_holder
              FROM ${onPrimaryKey('spoolgc_spool', 's')} ${joinByKey('left', 'spoolgc_refs', 'r', OF_HOLDERS)}
              WHERE ${within(span, 's.id')} GROUP BY s.id) m
        GROUP BY topic, holders, only_holder`,
  );
  const references = yield* tx.rows(
    {
      ...SUMS,
      topic: column.text,
      holder_id: column.int,
      delivery_state: column.oneOf<DeliveryState>(),
      first_id: column.id,
    },
    sql`SELECT s.topic, r.holder_id, ${deliveryStateAt(yield* readClock(tx))} AS delivery_state,
          COUNT(*) AS messages, SUM(CASE WHEN r.size > s.size THEN r.size ELSE s.size END) AS bytes, MIN(s.created_at) AS oldest, ${aggregateIds('MIN', 's.id')} AS first_id
        FROM ${onPrimaryKey('spoolgc_spool', 's')} ${joinByKey('inner', 'spoolgc_refs', 'r', OF_HOLDERS)}
        WHERE ${within(span, 's.id')} GROUP BY s.topic, r.holder_id, delivery_state`,
  );
  const { totals } = yield* tx.onlyRow(
    { totals: column.int },
    sql`SELECT COUNT(*) AS totals FROM ${onPrimaryKey('spoolgc_refcount_totals')} WHERE ${within(span, 'message_id')}`,
  );
  const isShared = yield* anythingIsShared(tx);
  const shifts = isShared ? yield* readExclusiveShifts(tx, span) : [];
  const detached = isShared ? yield* readDetachedBytes(tx, span) : [];
  return { last: span.last, messages, references, totals, shifts, detached };
}

type Counted = ReturnType<typeof countSpan> extends Steps<infer T> ? T : never;

function countOf<Key>(counts: Map<Key, Count>, key: Key): Count {
  let count = counts.get(key);
  if (!count) counts.set(key, (count = noCount()));
  return count;
}

function addSums(count: Count, { messages, bytes, oldest }: column.Row<typeof SUMS>): void {
  count.messages += messages;
  count.bytes += bytes;
  count.oldest = Math.min(count.oldest ?? oldest, oldest);
}

class Sampler {
  private readonly start = performance.now();
  private readonly holders = new Map<number, Count>();
  private readonly topics = new Map<string, Count>();
  private readonly byReferences = new Map<number, number>();
  private totals = 0;
  private bytesOfNoTopic = 0;

  /** Returns where to go on, if anywhere. */
  add({ messages, references, totals, shifts, detached, last }: Counted): Id | undefined {
    for (const group of messages) {
      const topic = countOf(this.topics, group.topic);
      addSums(topic, group);
      this.byReferences.set(group.holders, (this.byReferences.get(group.holders) ?? 0) + group.messages);
      if (group.only_holder === undefined) continue;
      topic.exclusiveBytes += group.bytes;
      countOf(this.holders, group.only_holder).exclusiveBytes += group.bytes;
    }
    for (const group of references) {
      const holder = countOf(this.holders, group.holder_id);
      addSums(holder, group);
      if (holder.firstId === undefined || group.first_id < holder.firstId) holder.firstId = group.first_id;
      if (group.delivery_state === 'held') continue;
      holder[group.delivery_state] += group.messages;
      countOf(this.topics, group.topic)[group.delivery_state] += group.messages;
    }
    for (const [holderId, bytes] of shifts) countOf(this.holders, holderId).exclusiveBytes += bytes;
    for (const { topic, bytes } of detached) {
      if (topic === undefined) this.bytesOfNoTopic += bytes;
      else countOf(this.topics, topic).bytes += bytes;
    }
    this.totals += totals;
    return last;
  }

  result(): Sample {
    const largestFirst = <Key>(counts: Map<Key, Count>) =>
      [...counts].sort(([, a], [, b]) => b.bytes - a.bytes);
    return {
      holders: largestFirst(this.holders).filter(([, { messages }]) => messages > 0),
      topics: largestFirst(this.topics),
      byReferences: [...this.byReferences].sort(([a], [b]) => a - b),
      totals: this.totals,
      bytesOfNoTopic: this.bytesOfNoTopic,
      durationMs: Math.round(performance.now() - this.start),
    };
  }
}

/** All in the caller's snapshot, for a small store. */
export function* sampleWithin(tx: Transaction): Steps<Sample> {
  const sampler = new Sampler();
  for (let after = sampler.add(yield* countSpan(tx, undefined)); after;) {
    yield* breathe();
    after = sampler.add(yield* countSpan(tx, after));
  }
  return sampler.result();
}

/** A short snapshot for each step, so that no old row versions pile up behind the scan. */
export async function takeSample(db: Database, run?: Run): Promise<Sample> {
  const sampler = new Sampler();
  let after: Id | undefined;
  do after = sampler.add(await db.snapshot((tx) => countSpan(tx, after)));
  while (after && !run?.isOver());
  return sampler.result();
}

/** Leaves a sample for reports, unless the last one is still young for what it cost. */
export async function sampleStore(run: Run): Promise<void> {
  const last = await run.db.read((tx) => SAMPLE.read(tx));
  if (last && last.age < last.value.durationMs / DUTY - MINUTE / 2) return;
  const { holders, topics, ...totals } = await takeSample(run.db, run);
  const sample = {
    ...totals,
    holders: holders.slice(0, MOST_SAMPLED),
    topics: topics.slice(0, MOST_SAMPLED / 4),
  };
  await run.batch((tx) => SAMPLE.write(tx, sample));
}
