import { chunked } from '../core/collections.js';
import { idBytes, type Id } from '../core/ids.js';
import { DAY } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database, Operation } from '../db/database.js';
import { FOR_UPDATE, FOR_UPDATE_SKIP_LOCKED, onConflictUpdate, proposed, useIndex } from '../db/dialect.js';
import { byKeys, KEYS_PER_LIST } from '../db/key-list.js';
import { raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { whenFree } from '../db/when-free.js';
import type { Work } from '../db/work.js';
import type { Run } from '../collector/run.js';
import { readClock } from '../store/clock.js';
import type { Draft } from './draft.js';
import type { Route } from './routing.js';

export const DEFAULT_IDEMPOTENCY_WINDOW = DAY;

const KEY = { topic: 'text', idempotency_key: 'text' } as const;
/** Each key of this table is two names long. */
const KEYS_PER_BATCH = KEYS_PER_LIST / 2;

/** A transaction of the store's own, which begins once no open transaction has claimed a key of these drafts. */
export function onceKeysAreFree<T>(
  db: Database,
  topic: string,
  drafts: readonly Draft[],
  operation: Operation<T>,
): Promise<T> {
  const keys = drafts.flatMap(({ idempotencyKey: key }) => (key === undefined ? [] : [[topic, key]]));
  const rows = chunked(keys, KEYS_PER_BATCH).map((batch) => byKeys('spoolgc_idempotency_keys', KEY, batch));
  return whenFree(db, rows, operation);
}

/** Claims the drafts' idempotency keys. Returns, for each draft that came second, the id of the first. */
export function* claimKeys(tx: Transaction, route: Route, drafts: readonly Draft[]): Work<Map<Draft, Id>> {
  const claims = new Map<string, Id>();
  for (const { idempotencyKey: key, id } of drafts)
    if (key !== undefined && !claims.has(key)) claims.set(key, id);
  const expiresAt = route.now + (route.topicSettings.idempotencyWindow ?? DEFAULT_IDEMPOTENCY_WINDOW);
  const ifLapsed = (name: string) =>
    sql`${raw(name)} = CASE WHEN expires_at <= ${route.now} THEN ${proposed(name)} ELSE ${raw(name)} END`;

  const firsts = new Map<string, Id>();
  for (const batch of chunked(
    [...claims].sort(([a], [b]) => (a < b ? -1 : 1)),
    KEYS_PER_BATCH,
  )) {
    // Inserting first makes a rival wait for this transaction, and locks no gap.
    yield* tx.insert(
      'spoolgc_idempotency_keys (topic, idempotency_key, message_id, expires_at)',
      batch.map(([key, id]) => [route.topic, key, idBytes(id), expiresAt]),
      onConflictUpdate(sql`${ifLapsed('message_id')}, ${ifLapsed('expires_at')}`),
    );
    const { rows } = byKeys(
      'spoolgc_idempotency_keys',
      KEY,
      batch.map(([key]) => [route.topic, key]),
    );
    const owners = yield* tx.rows(
      { idempotency_key: column.text, message_id: column.id },
      sql`SELECT t.idempotency_key, t.message_id FROM ${rows} ${FOR_UPDATE}`,
    );
    for (const { idempotency_key, message_id } of owners) firsts.set(idempotency_key, message_id);
  }

  const repeats = new Map<Draft, Id>();
  for (const draft of drafts) {
    const first = draft.idempotencyKey === undefined ? undefined : firsts.get(draft.idempotencyKey);
    if (first !== undefined && first !== draft.id) repeats.set(draft, first);
  }
  return repeats;
}

/** For each draft whose key a committed publish has claimed, the id of that message. It takes no lock. */
export function* findRepeats(tx: Transaction, route: Route, drafts: readonly Draft[]): Work<Map<Draft, Id>> {
  const repeats = new Map<Draft, Id>();
  for (const draft of drafts) {
    if (draft.idempotencyKey === undefined) continue;
    const first = yield* tx.row(
      { message_id: column.id },
      sql`SELECT message_id FROM spoolgc_idempotency_keys
          WHERE topic = ${route.topic} AND idempotency_key = ${draft.idempotencyKey} AND expires_at > ${route.now}`,
    );
    if (first) repeats.set(draft, first.message_id);
  }
  return repeats;
}

function* forgetSomeKeys(tx: Transaction, now: number): Work<number> {
  const lapsed = yield* tx.rows(
    { topic: column.text, idempotency_key: column.text },
    sql`SELECT topic, idempotency_key FROM spoolgc_idempotency_keys ${useIndex('spoolgc_idempotency_by_expiry')}
        WHERE expires_at <= ${now} ORDER BY expires_at LIMIT ${KEYS_PER_BATCH} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  if (lapsed.length === 0) return 0;
  return yield* tx.change(
    byKeys(
      'spoolgc_idempotency_keys',
      KEY,
      lapsed.map((row) => [row.topic, row.idempotency_key]),
    ).remove,
  );
}

/** Deletes the keys whose window has passed, and says how many. */
export async function forgetLapsedKeys(run: Run): Promise<number> {
  const now = await run.db.read(readClock);
  for (let forgotten = 0; ;) {
    const count = (await run.batch((tx) => forgetSomeKeys(tx, now))) ?? 0;
    forgotten += count;
    if (count < KEYS_PER_BATCH) return forgotten;
  }
}
