import type { Run } from '../batch/run.js';
import { chunked } from '../core/collections.js';
import { idBytes, type Id } from '../core/ids.js';
import { DAY } from '../core/time.js';
import * as column from '../db/columns.js';
import {
  FOR_UPDATE,
  FOR_UPDATE_SKIP_LOCKED,
  isAmong,
  onConflictUpdate,
  onIndex,
  proposed,
} from '../db/dialect.js';
import type { KeyList } from '../db/key-list.js';
import { NOTHING, raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Needed } from '../db/when-free.js';
import { readClock } from '../store/clock.js';
import { KEYS_PER_BATCH, rowsOfKeys } from '../store/idempotency-keys.js';
import { isTicketed } from '../store/ticket.js';
import type { Draft } from './draft.js';
import type { Routing } from './routing.js';

export const DEFAULT_IDEMPOTENCY_WINDOW = DAY;

/** The rows of these drafts' keys, in as many lists as they take. */
function keyListsOf(topic: string, drafts: readonly Draft[]): KeyList[] {
  const keys = drafts.flatMap(({ idempotencyKey: key }) =>
    key === undefined ? [] : [[topic, key] as const],
  );
  return chunked(keys, KEYS_PER_BATCH).map(rowsOfKeys);
}

/** The rows of these drafts' keys, which an open transaction may have claimed. */
export function keysNeeded(topic: string, drafts: readonly Draft[]): Needed[] {
  return keyListsOf(topic, drafts).map(({ rows }) => ({ rows, mode: 'exclusive' }));
}

const CLAIM = { idempotency_key: column.text, message_id: column.id, expires_at: column.int };

function windowOf({ topicSettings }: Routing): number {
  return topicSettings.idempotencyWindow ?? DEFAULT_IDEMPOTENCY_WINDOW;
}

function* readClaims(tx: Transaction, lists: readonly KeyList[], lock = NOTHING) {
  const claims = new Map<string | undefined, column.Row<typeof CLAIM>>();
  for (const { rows } of lists) {
    const statement = sql`SELECT t.idempotency_key, t.message_id, t.expires_at FROM ${rows} ${lock}`;
    for (const claim of yield* tx.rows(CLAIM, statement)) claims.set(claim.idempotency_key, claim);
  }
  return claims;
}

/**
 * Those whose keys are yet to be claimed. An arrival's call has done that, unless a commit cut it short, and claiming
 * again would wait for whoever is repeating it now. Adds to `repeats` the arrivals that came second.
 */
function* unclaimedAmong(
  tx: Transaction,
  routing: Routing,
  drafts: readonly Draft[],
  repeats: Map<Draft, Id>,
): Steps<Draft[]> {
  const arrived = drafts.filter(({ arrivedAt }) => arrivedAt !== undefined);
  const claims = yield* readClaims(tx, keyListsOf(routing.topic, arrived));
  return drafts.filter((draft) => {
    const [{ arrivedAt }, claim] = [draft, claims.get(draft.idempotencyKey)];
    if (arrivedAt === undefined || !claim || claim.expires_at <= arrivedAt) return true;
    // Another message may have taken the key after this one's own window, which may have been longer then.
    const claimedAt = Math.min(claim.expires_at - windowOf(routing), routing.now);
    if (claim.message_id !== draft.id && claimedAt < arrivedAt + windowOf(routing))
      repeats.set(draft, claim.message_id);
    return false;
  });
}

/** Claims the drafts' idempotency keys. Returns, for each draft that came second, the id of the first. */
export function* claimKeys(tx: Transaction, routing: Routing, all: readonly Draft[]): Steps<Map<Draft, Id>> {
  const repeats = new Map<Draft, Id>();
  if (all.every(({ idempotencyKey }) => idempotencyKey === undefined)) return repeats;
  const drafts = yield* unclaimedAmong(tx, routing, all, repeats);
  const claims = new Map<string, Id>();
  for (const { idempotencyKey: key, id } of drafts)
    if (key !== undefined && !claims.has(key)) claims.set(key, id);
  const expiresAt = routing.now + windowOf(routing);
  const ifExpired = (name: string) =>
    sql`${raw(name)} = CASE WHEN spoolgc_idempotency_keys.expires_at <= ${routing.now} THEN ${proposed(name)}
          ELSE spoolgc_idempotency_keys.${raw(name)} END`;

  const firsts = new Map<string, Id>();
  for (const batch of chunked(
    [...claims].sort(([a], [b]) => (a < b ? -1 : 1)),
    KEYS_PER_BATCH,
  )) {
    // Inserting first makes a rival wait for this transaction, and locks no gap.
    const insert = [
      'spoolgc_idempotency_keys (topic, idempotency_key, message_id, expires_at)',
      batch.map(([key, id]) => [routing.topic, key, idBytes(id), expiresAt]),
      onConflictUpdate(
        'spoolgc_idempotency_keys',
        sql`${ifExpired('message_id')}, ${ifExpired('expires_at')}`,
      ),
    ] as const;
    const returned = isTicketed(tx) && tx.avoidsReads && (yield* tx.insertReturning(...insert, CLAIM));
    if (!returned) yield* tx.insert(...insert);
    const keys = rowsOfKeys(batch.map(([key]) => [routing.topic, key]));
    const ids = batch.map(([, id]) => id);
    if (isTicketed(tx)) tx.onFailure(keys.removeIf(isAmong('message_id', ids)));
    const owners = returned || (yield* readClaims(tx, [keys], FOR_UPDATE));
    for (const { idempotency_key, message_id } of owners.values()) firsts.set(idempotency_key, message_id);
  }

  for (const draft of drafts) {
    const first = draft.idempotencyKey === undefined ? undefined : firsts.get(draft.idempotencyKey);
    if (first !== undefined && first !== draft.id) repeats.set(draft, first);
  }
  return repeats;
}

/** For each draft whose key a committed publish or an earlier draft has, the id of that message. It takes no lock. */
export function* findRepeats(
  tx: Transaction,
  routing: Routing,
  drafts: readonly Draft[],
): Steps<Map<Draft, Id>> {
  const repeats = new Map<Draft, Id>();
  const claims = yield* readClaims(tx, keyListsOf(routing.topic, drafts));
  const firsts = new Map<string | undefined, Id>();
  for (const [key, claim] of claims) if (claim.expires_at > routing.now) firsts.set(key, claim.message_id);
  for (const draft of drafts) {
    const first = firsts.get(draft.idempotencyKey);
    if (first !== undefined) repeats.set(draft, first);
    else if (draft.idempotencyKey !== undefined) firsts.set(draft.idempotencyKey, draft.id);
  }
  return repeats;
}

function* forgetSomeKeys(tx: Transaction, now: number): Steps<number> {
  const ended = yield* tx.rows(
    { topic: column.text, idempotency_key: column.text },
    sql`SELECT topic, idempotency_key FROM ${onIndex('spoolgc_idempotency_keys', 'spoolgc_idempotency_by_expiry')}
        WHERE expires_at <= ${now} ORDER BY expires_at LIMIT ${KEYS_PER_BATCH} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  if (ended.length === 0) return 0;
  return yield* tx.change(rowsOfKeys(ended.map((row) => [row.topic, row.idempotency_key])).remove);
}

/** Deletes the keys whose window has passed, and says how many. */
export async function forgetExpiredKeys(run: Run): Promise<number> {
  const now = await run.db.read(readClock);
  for (let forgotten = 0; ;) {
    const count = (await run.batch((tx) => forgetSomeKeys(tx, now))) ?? 0;
    forgotten += count;
    if (count < KEYS_PER_BATCH) return forgotten;
  }
}
