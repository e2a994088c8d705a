import { sayLate } from '../broker/conversations.js';
import { groupBy } from '../core/collections.js';
import { type Id, idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE, FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { withdrawRouted } from '../delivery/cancel.js';
import { Content } from '../publish/content.js';
import type { Draft } from '../publish/draft.js';
import { partListOf } from '../publish/share.js';
import { letGoOfUpload, Upload } from '../publish/upload.js';
import { writeMessages } from '../publish/write.js';
import { type ArrivalKind, arrivalsOf, type Headers } from '../store/arrivals.js';
import { measureParts, readFragments } from '../store/parts.js';
import { UNBOOKED } from '../store/references.js';
import { releaseShares } from '../store/sharing/shares.js';
import { recordUsage, UsageSums, WHOLE_STORE } from '../store/usage.js';
import { bookReferences } from './references.js';
import { type Listed, sortByTickets } from './tickets.js';

const ARRIVAL = {
  id: column.id,
  kind: column.oneOf<ArrivalKind>(),
  created_at: column.int,
  topic: column.text,
  header: column.json<Headers[ArrivalKind]>(),
  properties: column.text,
  data: column.bytes,
};

type Row<Kind extends ArrivalKind = ArrivalKind> = column.Row<typeof ARRIVAL> & { header: Headers[Kind] };

export interface Booked {
  /** Arrivals that have to wait for a transaction. */
  readonly left: Id[];
  /** Subscriptions that may now have work. */
  readonly woken: Set<string>;
}

function* lockRows(tx: Transaction, listed: readonly Listed[], lock: Sql): Steps<Row[]> {
  if (listed.length === 0) return [];
  const { rows } = arrivalsOf(listed.map(({ id }) => id).sort());
  const statement = sql`SELECT t.id, t.kind, t.created_at, t.topic, t.header, t.properties, t.data FROM ${rows} ${lock}`;
  return (yield* tx.rows(ARRIVAL, statement)).sort((a, b) => (a.id < b.id ? -1 : 1));
}

function ofKind<Kind extends ArrivalKind>(rows: readonly Row[], ...kinds: Kind[]): Row<Kind>[] {
  return rows.filter((row): row is Row<Kind> => kinds.includes(row.kind as Kind));
}

const isInPlace = ({ header }: Row) => 'isInPlace' in header;

/** Enters in the usage figures a message that was written in place, if its call got that far. */
function* bookUpload(tx: Transaction, id: Id, size: number): Steps<void> {
  const entry = sql`UPDATE spoolgc_spool SET size = ${size} WHERE id = ${idBytes(id)} AND size = ${UNBOOKED}`;
  if ((yield* tx.change(entry)) > 0) yield* recordUsage(tx, new UsageSums().add(WHOLE_STORE, 1, size));
}

/** Leaves it to the collector, which can delete any size. */
export function* abandonUpload(tx: Transaction, id: Id): Steps<void> {
  yield* bookUpload(tx, id, yield* measureParts(tx, id));
  yield* letGoOfUpload(tx, id);
}

function draftOf({ id, created_at, header, properties, data }: Row<'message'>): Draft {
  const { parts, orderingKey, delay = 0, deliverAt, ttl, idempotencyKey } = header;
  const content = Content.of(parts, data);
  const { priority, traceContext } = header;
  const accepted = { priority, traceContext, reliability: undefined, isChecked: true, arrivedAt: created_at };
  return { id, properties, content, orderingKey, delay, deliverAt, ttl, idempotencyKey, ...accepted };
}

/** Returns the subscriptions that got any. */
function* route(tx: Transaction, topic: string, rows: readonly Row<'message'>[]): Steps<string[]> {
  const [drafts, uploads, unwanted] = [[] as Draft[], new Map<Draft, Upload>(), new Set<Draft>()];
  for (const row of rows) {
    const draft = draftOf(row);
    drafts.push(draft);
    if (row.kind === 'unwanted') unwanted.add(draft);
    if (!isInPlace(row)) continue;
    yield* bookUpload(tx, row.id, draft.content.ownSize);
    uploads.set(draft, new Upload(tx.db, draft));
  }
  const results = yield* writeMessages(tx, topic, drafts, { uploads, unwanted });
  const unstored = drafts.filter((_, index) => !results[index]?.stored);
  for (const draft of unstored) if (uploads.has(draft)) yield* letGoOfUpload(tx, draft.id);
  yield* releaseShares(tx, unstored.map(partListOf));
  for (const { id, header } of rows) yield* withdrawRouted(tx, id, header);
  return [...new Set(results.flatMap(({ subscriptions }) => subscriptions))];
}

/** Returns the subscription that now has work. */
function* say(tx: Transaction, row: Row<'said'>): Steps<string | undefined> {
  const { handle, type, parts } = row.header;
  let body = row.data;
  if (isInPlace(row)) {
    const fragments = yield* readFragments(tx, row.id, 0);
    body = Buffer.concat(fragments.map(({ data }) => data));
    yield* abandonUpload(tx, row.id);
  }
  const properties = JSON.parse(row.properties) as Record<string, unknown>;
  return yield* sayLate(tx, handle, { type, body, contentType: parts[0]?.[1] ?? undefined, properties });
}

/**
 * Does what these arrivals ask, and deletes them. A message is waited for if another process has locked it, so that
 * all are routed in their order, and are once this commits. Of a replay it only deletes the row.
 */
export function* bookBatch(tx: Transaction, listed: readonly Listed[], isCallers = false): Steps<Booked> {
  const sorted = yield* sortByTickets(tx, listed, isCallers);
  const isChange = ({ kind }: Listed) => kind === 'references';
  const rows = yield* lockRows(
    tx,
    [...sorted.valid.filter((one) => !isChange(one)), ...sorted.void],
    FOR_UPDATE,
  );
  const isVoid = new Set(sorted.void.map(({ id }) => id));
  const valid = rows.filter(({ id }) => !isVoid.has(id));
  const woken = new Set<string>();

  const discarded = rows.filter(({ id, kind }) => isVoid.has(id) || kind === 'nothing');
  for (const row of discarded) if (isInPlace(row)) yield* abandonUpload(tx, row.id);
  yield* releaseShares(
    tx,
    discarded.map(({ id, header }) => ({ id, parts: ('parts' in header && header.parts) || [] })),
  );
  for (const [topic, messages] of groupBy(ofKind(valid, 'message', 'unwanted'), (row) => row.topic))
    for (const name of yield* route(tx, topic, messages)) woken.add(name);
  for (const row of ofKind(valid, 'said')) {
    const queue = yield* say(tx, row);
    if (queue !== undefined) woken.add(queue);
  }
  if (rows.length > 0) yield* tx.defer(arrivalsOf(rows.map(({ id }) => id)).remove);

  const changes = sorted.valid.filter(isChange);
  const booked = yield* bookReferences(
    tx,
    ofKind(yield* lockRows(tx, changes, FOR_UPDATE_SKIP_LOCKED), 'references'),
  );
  if (booked.size > 0) yield* tx.defer(arrivalsOf([...booked]).remove);
  return {
    left: [...sorted.left, ...changes.filter(({ id }) => !booked.has(id))].map(({ id }) => id),
    woken,
  };
}
