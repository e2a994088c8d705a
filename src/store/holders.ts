import { checkName, invalid } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import { onConflictKeep, onIndex } from '../db/dialect.js';
import { refuseIfHidden } from '../db/hidden-rows.js';
import { list, raw, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from './clock.js';
import type { SubscriptionSettings } from './settings.js';
import { readSettings } from './stored-settings.js';
import { coversTopic, isPatternKey, keysOfTopic } from './topic-patterns.js';

export type HolderKind = 'subscription' | 'hold' | 'retention' | 'upload' | 'archive';

/** Keeps large messages while they are being written. The first migration makes it. */
export const UPLOADS = 1;

/** The hold that keeps messages whose publisher was told of subscriptions that were gone before the write. */
export const SET_ASIDE = 'spoolgc:set-aside';

export interface Holder {
  readonly id: number;
  readonly kind: HolderKind;
  readonly name: string;
  /** Undefined too for a subscription with a pattern or several topics: see `coversTopic` and `topicsOf`. */
  readonly topic: string | undefined;
  readonly settings: SubscriptionSettings;
  readonly revision: number;
  readonly replaying: boolean;
  readonly paused: boolean;
  readonly in_sequence: boolean;
  readonly removed: boolean;
}

function singleTopic(value: unknown): string | undefined {
  const topic = column.optionalText(value);
  return topic !== undefined && isPatternKey(topic) ? undefined : topic;
}

export const HOLDER = {
  id: column.int,
  kind: column.oneOf<HolderKind>(),
  name: column.text,
  topic: singleTopic,
  settings: readSettings,
  revision: column.int,
  replaying: column.flag,
  paused: column.flag,
  in_sequence: column.flag,
  removed: column.flag,
};

/**
 * The kind of the holder `alias`. An archive is stored as a hold with a topic: a new kind would take an ALTER on
 * MySQL, which needs a privilege of its own and makes every publisher wait for the oldest open transaction.
 */
export function kindOf(alias: string): Sql {
  return raw(
    `CASE WHEN ${alias}.kind = 'hold' AND ${alias}.topic IS NOT NULL THEN 'archive' ELSE ${alias}.kind END`,
  );
}

export const HOLDER_COLUMNS = sql`h.id, ${kindOf('h')} AS kind, h.name, h.topic, h.settings, h.revision, h.replaying,
  h.paused, h.in_sequence, h.live_name IS NULL AS removed`;

export function retentionName(topic: string): string {
  return `retention:${topic}`;
}

export function checkHolderName(value: unknown, what: string): string {
  const name = checkName(value, what);
  if (/^(retention|spoolgc):/.test(name)) {
    throw invalid(what, name, 'a name that starts with neither retention: nor spoolgc:, which are reserved');
  }
  return name;
}

export function readHolders(tx: Transaction, condition: Sql = sql`1 = 1`): Steps<Holder[]> {
  return tx.rows(
    HOLDER,
    sql`SELECT ${HOLDER_COLUMNS} FROM spoolgc_holders h WHERE ${condition} ORDER BY h.id`,
  );
}

/**
 * The live holders that meet `condition`. An old snapshot misses what others have made, changed or removed
 * since, and the store's own connection misses what this transaction has: so there, both are read.
 */
export function* findHolders(tx: Transaction, condition: Sql): Steps<Holder[]> {
  const live = sql`h.live_name IS NOT NULL AND ${condition}`;
  if (!tx.hasOldSnapshot) return yield* readHolders(tx, live);
  // Each side also gives its version of those that the other found, and the newer version decides.
  const versions = (from: Transaction, known: readonly Holder[]) =>
    from.rows(
      { ...HOLDER, qualifies: column.flag },
      sql`SELECT ${HOLDER_COLUMNS}, (${live}) AS qualifies FROM spoolgc_holders h
          WHERE (${live}) OR h.id IN (${list([0, ...known.map(({ id }) => id)])})`,
    );
  const here = yield* versions(tx, []);
  const committed = yield* tx.fresh((own) => versions(own, here));
  const newest = new Map(here.map((holder) => [holder.id, holder]));
  const unseen = committed.filter(({ id }) => !newest.has(id));
  const changedHere = unseen.length > 0 ? yield* versions(tx, unseen) : [];
  for (const holder of [...changedHere, ...committed]) {
    if (holder.revision > (newest.get(holder.id)?.revision ?? -1)) newest.set(holder.id, holder);
  }
  return [...newest.values()].filter((holder) => holder.qualifies).sort((a, b) => a.id - b.id);
}

/** The live subscriptions and archives that cover the topic, and its retention. */
export function* holdersOfTopic(tx: Transaction, topic: string): Steps<Holder[]> {
  const found = yield* findHolders(tx, sql`h.topic IN (${list(keysOfTopic(topic))})`);
  return found.filter((holder) => coversTopic(holder, topic));
}

/** At most one of each kind. */
export function holdersNamed(tx: Transaction, name: string): Steps<Holder[]> {
  return findHolders(tx, sql`h.live_name = ${name}`);
}

export function subscriptionNames(holders: readonly Pick<Holder, 'kind' | 'name'>[]): string[] {
  return holders.filter(({ kind }) => kind === 'subscription').map(({ name }) => name);
}

export function unknownSubscription(name: string): SpoolgcError {
  return new SpoolgcError(
    'UNKNOWN_SUBSCRIPTION',
    `There is no subscription named ${quoted(name)}.`,
    'See the names with `spoolgc report`, or make it with `spoolgc subscribe`.',
  );
}

/** An archive shares its name with no other holder. */
export function refuseIfArchive(named: readonly Holder[]): void {
  const archive = named.find(({ kind }) => kind === 'archive');
  if (archive)
    throw new SpoolgcError('NAME_TAKEN', `${quoted(archive.name)} is an archive.`, 'Choose another name.');
}

export function* subscriptionNamed(tx: Transaction, name: string): Steps<Holder> {
  const subscription = (yield* holdersNamed(tx, name)).find(({ kind }) => kind === 'subscription');
  if (!subscription) throw unknownSubscription(name);
  return subscription;
}

/** A subscription, an archive, a hold or a topic's retention, by the name that the report shows. */
export function* holderNamed(tx: Transaction, name: string): Steps<Holder> {
  const all = yield* holdersNamed(tx, name);
  const named = all.filter(({ kind }) => kind !== 'upload');
  const holder = named.find(({ kind }) => kind === 'subscription') ?? named[0];
  if (holder) return holder;
  if (all.length > 0) {
    throw new SpoolgcError(
      'UNKNOWN_HOLDER',
      `${quoted(name)} has only uploads that are not finished, and no messages.`,
      'Leave them: the daemon collects those that were abandoned.',
    );
  }
  throw new SpoolgcError(
    'UNKNOWN_HOLDER',
    `There is no holder named ${quoted(name)}.`,
    'See the names with `spoolgc report`.',
  );
}

/** Makes the holder unless a live one of that kind has the name, and returns whichever it is. */
export function* ensureHolder(
  tx: Transaction,
  holder: Pick<Holder, 'kind' | 'name'> & Partial<Pick<Holder, 'topic' | 'settings' | 'replaying'>>,
): Steps<Holder> {
  const { kind, name, topic = null, settings = {}, replaying = false } = holder;
  yield* tx.insert(
    'spoolgc_holders (kind, name, live_name, topic, settings, revision, replaying, created_at)',
    [
      [
        kind === 'archive' ? 'hold' : kind,
        name,
        name,
        topic,
        JSON.stringify(settings),
        0,
        Number(replaying),
        yield* readClock(tx),
      ],
    ],
    onConflictKeep('spoolgc_holders', 'revision'),
  );
  const made = (yield* holdersNamed(tx, name)).find((found) => found.kind === kind);
  if (made) return made;
  throw new SpoolgcError(
    'RETRY_TRANSACTION',
    `${quoted(name)} was removed while it was being made.`,
    'Try again.',
  );
}

export function* setAsideHolder(tx: Transaction): Steps<Holder> {
  return (
    (yield* holdersNamed(tx, SET_ASIDE))[0] ?? (yield* ensureHolder(tx, { kind: 'hold', name: SET_ASIDE }))
  );
}

export function* updateHolder(tx: Transaction, holderId: number, assignments: Sql): Steps<void> {
  // The update would miss the row, and report nothing.
  if (tx.hidesNewerRows)
    yield* refuseIfHidden(tx, 'holder', function* (from) {
      return (yield* readHolders(from, sql`h.id = ${holderId}`)).map(({ id }) => id);
    });
  yield* tx.defer(
    sql`UPDATE spoolgc_holders SET ${assignments}, revision = revision + 1 WHERE id = ${holderId}`,
  );
}

/** The settings of a removed subscription whose remover did not agree to drop anything. */
export const SETS_ASIDE = '{"setsAside":true}';

/** Its references stay until they are released or set aside: a publish in flight can still add one. */
export function markRemoved(tx: Transaction, holderId: number, { setsAside = false } = {}): Steps<void> {
  return updateHolder(
    tx,
    holderId,
    sql`live_name = NULL, topic = NULL, settings = ${setsAside ? SETS_ASIDE : '{}'}`,
  );
}

/** A condition on a holder `h`: it keeps at least one message. */
export const KEEPS_MESSAGES = sql`(SELECT r.holder_id FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
  WHERE r.holder_id = h.id LIMIT 1) IS NOT NULL`;
