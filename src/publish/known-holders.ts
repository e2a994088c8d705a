import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { onIndex } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { HOLDER, type Holder } from '../store/holders.js';
import { coversTopic } from '../store/topic-patterns.js';

// A publish reads the holders under each key of its topic. Where a key has many, they are kept, and the next publish
// reads only a checksum of their rows, in the same statement and so under the same gate. Any change of a holder, by any
// process or release, raises its revision. A counter would be cheaper to read, but release 0.1.0 would not raise it,
// and an application's open transaction would keep it locked.

export type Recipient = Pick<Holder, 'id' | 'kind' | 'name' | 'settings' | 'paused' | 'in_sequence'>;

/** Up to this many holders are read and tested one by one. */
export const FEW_HOLDERS = 16;
/** Of keys, and of topics. */
const MOST_KEPT = 2_000;

export const BY_TOPIC = (alias: string) => onIndex('spoolgc_holders', 'spoolgc_holders_by_topic', alias);

const CHECKSUMS = 2 ** 40;

/** Not linear, so that the changes of several rows do not cancel out. It stays within 63 bits. */
function hashOf(row: Sql): Sql {
  const mixed = sql`((${row}.id * 2654435761 + ${row}.revision * 2246822519 + ${row}.created_at) % 4294967291)`;
  return sql`(${mixed} * (${mixed} % 1000003 + 1) % 1099511627689)`;
}

/** Of a holder `h`. */
export const ROW_HASH = hashOf(sql`h`);

export const KEYED_ROW = {
  id: column.optionalInt,
  kind: column.nullable(HOLDER.kind),
  name: column.optionalText,
  topic_key: column.optionalText,
  settings: column.nullable(HOLDER.settings),
  paused: column.flag,
  in_sequence: column.flag,
  row_hash: column.int,
};

/** The holders under one key. */
export interface Group {
  readonly key: string;
  readonly holders: Recipient[];
  checksum: number;
}

const addUp = (sum: number, more: number) => (sum + more) % CHECKSUMS;

export function checksumOf(groups: readonly Group[]): number {
  return groups.reduce((sum, { checksum }) => addUp(sum, checksum), 0);
}

/** What `checksumOf` would give for these keys, if their holders were read now. */
export function currentChecksum(hasKey: (column: Sql) => Sql): Sql {
  return sql`(SELECT SUM(${hashOf(sql`c`)}) % 1099511627776 FROM ${BY_TOPIC('c')} WHERE ${hasKey(sql`c.topic`)})`;
}

export function groupsOf(rows: readonly column.Row<typeof KEYED_ROW>[]): Group[] {
  const groups = new Map<string, Group>();
  for (const { topic_key: key, row_hash, id, kind, name, settings, paused, in_sequence } of rows) {
    if (key === undefined) continue;
    const group = groups.get(key) ?? { key, holders: [], checksum: 0 };
    groups.set(key, group);
    group.holders.push({ id, kind, name, settings, paused, in_sequence } as Recipient);
    group.checksum = addUp(group.checksum, row_hash);
  }
  return [...groups.values()];
}

function keep<T>(kept: Map<string, T>, name: string, value: T): void {
  if (kept.size >= MOST_KEPT) kept.clear();
  kept.set(name, value);
}

/** The crowded keys of one open store. */
export class KnownHolders {
  private static readonly all = new WeakMap<Database, KnownHolders>();

  private readonly groups = new Map<string, Group>();
  private readonly topics = new Map<string, { checksum: number; holders: readonly Recipient[] }>();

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
    const [checksum, known] = [checksumOf(groups), this.topics.get(topic)];
    if (known?.checksum === checksum) return known.holders;
    const holders = groups
      .flatMap(({ key, holders }) =>
        key === topic ? holders : holders.filter((one) => coversTopic(one, topic)),
      )
      .sort((a, b) => a.id - b.id);
    const isCostly =
      holders.length > FEW_HOLDERS || groups.some((group) => group.holders.length > FEW_HOLDERS);
    if (mayKeep && isCostly) keep(this.topics, topic, { checksum, holders });
    return holders;
  }
}
