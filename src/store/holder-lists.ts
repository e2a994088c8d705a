import { chunked } from '../core/collections.js';
import * as column from '../db/columns.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { list, sql, type Sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { findHolders, HOLDER, HOLDER_COLUMNS, kindOf, retentionName, type Holder } from './holders.js';
import { coversTopic, namedTopicsOf, topicsOf, type Covering } from './topic-patterns.js';

// Every name that a hold ever had keeps its row, so these read the holders that they want and no others.

/** MariaDB makes a table of a list of 1,000 values. */
const HOLDERS_PER_READ = 900;
const ANY = sql`1 = 1`;
const OF_TOPICS = sql`${onIndex('spoolgc_holders', 'spoolgc_holders_by_topic', 'h')} WHERE h.topic > ''`;
const IS_RETENTION = sql`h.live_name > 'retention:' AND h.live_name < 'retention;'`;
const RETENTIONS = sql`${onIndex('spoolgc_holders', 'spoolgc_holders_by_name', 'h')} WHERE ${IS_RETENTION}`;
const BY_ID = onPrimaryKey('spoolgc_holders', 't');

const byId = (a: { id: number }, b: { id: number }) => a.id - b.id;

/** The live subscriptions, archives and retentions `h` that meet `condition`, in the order of their ids. */
export function* readTopicHolders(tx: Transaction, condition: Sql = ANY): Steps<Holder[]> {
  return (yield* tx.rows(HOLDER, sql`SELECT ${HOLDER_COLUMNS} FROM ${OF_TOPICS} AND ${condition}`)).sort(
    byId,
  );
}

/** The same for all live subscriptions. One that a repair has recovered has no topic, and is found by its name. */
export function* readSubscriptions(tx: Transaction, condition: Sql = ANY): Steps<Holder[]> {
  const wanted = sql`h.kind = 'subscription' AND ${condition}`;
  const found = yield* tx.rows(
    HOLDER,
    sql`SELECT ${HOLDER_COLUMNS} FROM ${OF_TOPICS} AND ${wanted}
        UNION ALL SELECT ${HOLDER_COLUMNS} FROM ${onIndex('spoolgc_holders', 'spoolgc_holders_by_name', 'h')}
        WHERE h.live_name > 'recovered-' AND h.live_name < 'recovered.' AND COALESCE(h.topic, '') = '' AND ${wanted}`,
  );
  return found.sort(byId);
}

/** The retentions of the topics that a subscription covers, in the order of their ids. */
export function* retentionsFor(tx: Transaction, subscription: Covering): Steps<Holder[]> {
  const named = namedTopicsOf(subscription);
  const found = yield* findHolders(
    tx,
    named.length < topicsOf(subscription).length
      ? IS_RETENTION
      : sql`h.live_name IN (${list(['', ...named].map(retentionName))})`,
  );
  return found.filter(({ kind, topic = '' }) => kind === 'retention' && coversTopic(subscription, topic));
}

/** A condition on a holder `h`: it has a suspended delivery. */
export const HAS_SUSPENDED = sql`(SELECT r.holder_id FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
  WHERE r.holder_id = h.id AND r.state = 'suspended' LIMIT 1) IS NOT NULL`;

export interface Retention {
  readonly id: number;
  readonly topic: string;
  /** Since when it has kept its oldest message. */
  readonly oldest: number;
}

/** The retentions that keep any message, in the order of their ids. */
export function* readRetentions(tx: Transaction): Steps<Retention[]> {
  const rows = yield* tx.rows(
    { id: column.int, topic: column.text, oldest: column.optionalInt },
    sql`SELECT h.id, h.topic, (SELECT r.available_at FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
          WHERE r.holder_id = h.id AND r.state = 'held' ORDER BY r.holder_id, r.state, r.available_at LIMIT 1) AS oldest
        FROM ${RETENTIONS}`,
  );
  return rows.filter((row): row is Retention => row.oldest !== undefined).sort(byId);
}

const NAMED = { id: HOLDER.id, kind: HOLDER.kind, name: HOLDER.name };

/** Those of these holders that have a row, and whose row `t` meets `condition`. */
export function* readHoldersAmong(
  tx: Transaction,
  ids: readonly number[],
  condition: Sql = ANY,
): Steps<column.Row<typeof NAMED>[]> {
  const pages = [];
  for (const batch of chunked(ids, HOLDERS_PER_READ)) {
    pages.push(
      yield* tx.rows(
        NAMED,
        sql`SELECT t.id, ${kindOf('t')} AS kind, t.name FROM ${BY_ID} WHERE t.id IN (${list(batch)}) AND ${condition}`,
      ),
    );
    yield* breathe();
  }
  return pages.flat();
}
