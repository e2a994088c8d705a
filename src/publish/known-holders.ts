import { sumOf } from '../core/collections.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { listIntegers, onIndex } from '../db/dialect.js';
import { raw, sql, type Sql } from '../db/sql.js';
import { HOLDER, type Holder } from '../store/holders.js';
import { coversTopic } from '../store/topic-patterns.js';

// A publish reads the holders under each key of its topic. Where a key has many, they are kept, and the next publish
// reads only the id and revision of each, in the same statement and so under the same gate. An id is never reused, and
// any change of a holder, by any process or release, raises its revision: so the same list means the same holders.
// A counter would be cheaper to read, but release 0.1.0 would not raise it, and an application's open transaction
// would keep it locked.

export type Recipient = Pick<Holder, 'id' | 'kind' | 'name' | 'settings' | 'paused' | 'in_sequence'>;

/** Up to this many holders are read and tested one by one. */
export const FEW_HOLDERS = 16;
/** Of keys, and of topics. */
const MOST_KEPT = 2_000;

export const BY_TOPIC = (alias: string) => onIndex('spoolgc_holders', 'spoolgc_holders_by_topic', alias);

/** The time tells a holder from one that had its id before the database was restored from a backup. */
const stampOf = (row: string) => `${row}.revision + ${row}.created_at % 1000000`;

/** Of a holder `h`. */
export const STAMP = raw(stampOf('h'));

/** An id has 31 bits, so a version is a holder's stamp and id side by side, with nothing lost. */
const IDS = 2n ** 31n;

export const KEYED_ROW = {
  id: column.optionalInt,
  kind: column.nullable(HOLDER.kind),
  name: column.optionalText,
  topic_key: column.optionalText,
  settings: column.nullable(HOLDER.settings),
  paused: column.flag,
  in_sequence: column.flag,
  stamp: column.int,
};

/** The holders under one key. */
export interface Group {
  readonly key: string;
  readonly holders: Recipient[];
  readonly versions: Set<string>;
}

/** The versions of the holders that are under these keys now. */
export function currentVersions(hasKey: (column: Sql) => Sql): Sql {
  return sql`(SELECT ${listIntegers(`(${stampOf('c')}) * ${IDS} + c.id`)} FROM ${BY_TOPIC('c')} WHERE ${hasKey(sql`c.topic`)})`;
}

/** `listed` is what `currentVersions` gave for the keys of these groups. */
export function areCurrent(groups: readonly Group[], listed: string | undefined): boolean {
  const current = listed?.match(/\d+/g) ?? [];
  return (
    current.length === sumOf(groups, ({ versions }) => versions.size) &&
    current.every((version) => groups.some(({ versions }) => versions.has(version)))
  );
}

export function groupsOf(rows: readonly column.Row<typeof KEYED_ROW>[]): Group[] {
  const groups = new Map<string, Group>();
  for (const { topic_key: key, stamp, id, kind, name, settings, paused, in_sequence } of rows) {
    if (key === undefined || id === undefined) continue;
    const group = groups.get(key) ?? { key, holders: [], versions: new Set<string>() };
    groups.set(key, group);
    group.holders.push({ id, kind, name, settings, paused, in_sequence } as Recipient);
    group.versions.add(String(BigInt(stamp) * IDS + BigInt(id)));
  }
  return [...groups.values()];
}

function isSame(a: Group, b: Group): boolean {
  if (a === b) return true;
  return a.versions.size === b.versions.size && [...a.versions].every((version) => b.versions.has(version));
}

function areSame(some: readonly Group[], others: readonly Group[]): boolean {
  return some.length === others.length && some.every((one) => others.some((other) => isSame(one, other)));
}

function keep<T>(kept: Map<string, T>, name: string, value: T): void {
  if (kept.size >= MOST_KEPT) kept.clear();
  kept.set(name, value);
}

/** The crowded keys of one open store. */
export class KnownHolders {
  private static readonly all = new WeakMap<Database, KnownHolders>();

  private readonly groups = new Map<string, Group>();
  private readonly topics = new Map<string, { groups: readonly Group[]; holders: readonly Recipient[] }>();

  static of(db: Database): KnownHolders {
    let known = KnownHolders.all.get(db);
    if (!known) KnownHolders.all.set(db, (known = new KnownHolders()));
    return known;
  }

  /** After reading rows that may yet be rolled back, since other changes would then get the same revisions. */
  static forget(db: Database): void {
    KnownHolders.all.delete(db);
  }

  under(keys: readonly string[]): Group[] {
    return this.groups.size === 0 ? [] : keys.flatMap((key) => this.groups.get(key) ?? []);
  }

  /** `groups` are all that these keys have. */
  replace(keys: readonly string[], groups: readonly Group[]): void {
    for (const key of keys) this.groups.delete(key);
    for (const group of groups) if (group.holders.length > FEW_HOLDERS) keep(this.groups, group.key, group);
  }

  /** Those that cover the topic, by id. A long list is the same object while they are unchanged, and so keeps its index. */
  covering(topic: string, groups: readonly Group[], mayKeep: boolean): readonly Recipient[] {
    const known = this.topics.get(topic);
    if (known && areSame(known.groups, groups)) return known.holders;
    const holders = groups
      .flatMap(({ key, holders }) =>
        key === topic ? holders : holders.filter((one) => coversTopic(one, topic)),
      )
      .sort((a, b) => a.id - b.id);
    const isCostly =
      holders.length > FEW_HOLDERS || groups.some((group) => group.holders.length > FEW_HOLDERS);
    if (mayKeep && isCostly) keep(this.topics, topic, { groups, holders });
    return holders;
  }
}
