import { chunked } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { formatId, type Id, idBytes, parseId } from '../core/ids.js';
import { FRAGMENT_BYTES, MiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { MessageHeader } from './arrivals.js';
import type { Bookkeeping } from './bookkeeping.js';
import { Message, type PartReader } from './message.js';
import { joinFirstFragment, readFragments } from './parts.js';
import { messageGone, type Origin, ownSize, PARTS, spoolOf, type SpoolRow, wholeSize } from './spool.js';

/** The most bytes of bodies that come along with a batch of messages. The others are read on demand. */
const PREFETCH_BYTES = 32 * MiB;
const FRAGMENTS_PER_READ = 4;
/** Of the objects that describe a message, or one of its parts. */
const OVERHEAD_BYTES = 300;

export interface Found {
  readonly row: Omit<SpoolRow, 'state'>;
  readonly read: PartReader;
  /** Where it is stored, unless it is in memory. */
  readonly db?: Database;
  /** About how many bytes of memory it takes. */
  readonly weight: number;
}

async function whyUnreadable(db: Database, id: Id): Promise<SpoolgcError> {
  const stored = await db.read((tx) =>
    tx.row({}, sql`SELECT 1 FROM spoolgc_spool WHERE id = ${idBytes(id)} AND state = 'stored'`),
  );
  if (!stored) return messageGone(id, 'It was purged while it was being read. Read before you acknowledge.');
  return new SpoolgcError(
    'MESSAGE_DAMAGED',
    `Message ${formatId(id)} lacks some of its bytes.`,
    'Run `spoolgc check`.',
  );
}

/** A receive in a caller's SQLite transaction may have routed it there, so that others still see the arrival. */
function* readArrivedPart(tx: Transaction, id: Id, partNo: number): Steps<Buffer | undefined> {
  const arrival = yield* tx.row(
    { header: column.json<MessageHeader>(), data: column.bytes },
    sql`SELECT header, data FROM spoolgc_arrivals WHERE id = ${idBytes(id)} AND kind = 'message'`,
  );
  if (!arrival || arrival.header.isInPlace) return undefined;
  const endOf = (count: number) => ownSize(arrival.header.parts.slice(0, count));
  return arrival.data.subarray(endOf(partNo), endOf(partNo + 1));
}

/** Each read is a statement of its own, so a paused stream pins no snapshot and no connection. */
async function* readPart(
  db: Database,
  id: Id,
  [originId, partNo]: Origin,
  size: number,
): AsyncIterable<Buffer> {
  for (let offset = 0, mayBeArrival = true; offset < size; mayBeArrival = false) {
    const first = offset / FRAGMENT_BYTES;
    const fragments = await db.read((tx) => readFragments(tx, originId, partNo, first, FRAGMENTS_PER_READ));
    if (fragments.length === 0 && mayBeArrival) {
      const data = await db.read((tx) => readArrivedPart(tx, originId, partNo));
      // Otherwise its routing may just have committed.
      if (!data) continue;
      yield data;
      return;
    }
    if (fragments.length === 0) throw await whyUnreadable(db, id);
    for (const { fragment_no, data } of fragments) {
      const isNext = fragment_no * FRAGMENT_BYTES === offset;
      if (!isNext || data.length !== Math.min(FRAGMENT_BYTES, size - offset))
        throw await whyUnreadable(db, id);
      offset += data.length;
      yield data;
    }
  }
}

const FOUND = {
  id: column.id,
  topic: column.text,
  created_at: column.int,
  ordering_key: column.optionalText,
  properties: column.text,
  parts: PARTS,
  data: column.nullable(column.bytes),
};

/** Those of the messages that are stored, with small bodies read in the same statement. */
export function* findMessages(tx: Transaction, ids: readonly Id[]): Steps<Map<Id, Found>> {
  const { db } = tx;
  const largestPrefetched = Math.min(FRAGMENT_BYTES, Math.floor(PREFETCH_BYTES / ids.length));
  const found = new Map<Id, Found>();
  for (const batch of chunked(ids, IDS_PER_LIST)) {
    const rows = yield* tx.rows(
      FOUND,
      sql`SELECT t.id, t.topic, t.created_at, t.ordering_key, t.properties, t.parts, p.data
          FROM ${spoolOf(batch).rows}
          ${joinFirstFragment(sql`t.size <= ${largestPrefetched}`)}
          WHERE t.state = 'stored'`,
    );
    for (const { id, topic, created_at, ordering_key, properties, parts, data } of rows) {
      const size = wholeSize(parts);
      found.set(id, {
        db,
        row: { id, topic, size, createdAt: created_at, orderingKey: ordering_key, properties, parts },
        weight: OVERHEAD_BYTES * (parts.length + 1) + 2 * properties.length + (data?.length ?? 0),
        read: (partNo, bytes) =>
          partNo === 0 && data?.length === bytes
            ? [data]
            : readPart(db, id, parts[partNo]?.[4] ?? [id, partNo], bytes),
      });
    }
  }
  return found;
}

export async function getMessage(
  db: Database,
  bookkeeping: Bookkeeping,
  messageId: string,
): Promise<Message | undefined> {
  const id = parseId(messageId);
  const find = async () => (await db.read((tx) => findMessages(tx, [id]))).get(id);
  const found = (await find()) ?? (await bookkeeping.tryCatchUp().then(find));
  return found && new Message(found.row, found.read, db);
}
