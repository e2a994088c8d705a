import { takeWithin } from '../core/collections.js';
import { hasCode } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import { FRAGMENT_BYTES, KiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { joinByKey } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import { backlogQuery, type Place } from '../store/backlog.js';
import { BODY } from '../store/message.js';
import { joinFirstFragment } from '../store/parts.js';
import { findMessages, type Found } from '../store/reading.js';
import { messageIds, REFERENCE, type Reference } from '../store/references.js';
import { originText } from '../store/sharing/shares.js';
import { PARTS } from '../store/spool.js';
import type { NewMessage, NewPart } from './folder/index.js';

const MESSAGES_PER_PAGE = 500;
/** A message with no more bytes, and no more properties, comes along with its reference. */
const SMALL_BYTES = 2 * KiB;
/** Of the objects that describe a message. */
const OVERHEAD_BYTES = 500;

const { message_id, available_at, size, is_local, is_tracked } = REFERENCE;
const WAITING = { message_id, available_at, size, is_local: column.int };

export type Waiting = column.Row<typeof WAITING>;

const LISTED = {
  ...WAITING,
  row_size: column.int,
  topic: column.text,
  created_at: column.int,
  ordering_key: column.optionalText,
  properties: column.optionalText,
  parts: column.nullable(PARTS),
  data: column.nullable(column.bytes),
};

type Listed = column.Row<typeof LISTED>;

/** The usual message, which is small and has one part. */
function listedWhole({
  message_id: id,
  topic,
  created_at,
  ordering_key,
  properties,
  parts,
  data,
}: Listed): NewMessage | undefined {
  const [body, other] = parts ?? [];
  if (!body || other || data?.length !== body[0] || properties === undefined || !isJson(properties))
    return undefined;
  const part = { name: BODY, contentType: body[1] ?? undefined, size: data.length, data };
  return { id, topic, createdAt: created_at, orderingKey: ordering_key, properties, parts: [part] };
}

/** An archive's reference is never leased, ordered or set to expire, so the rest of it need not be read. */
export function referenceOf(holderId: number, waiting: Waiting): Reference {
  return {
    message_id: waiting.message_id,
    holder_id: holderId,
    state: 'held',
    available_at: waiting.available_at,
    is_local: is_local(waiting.is_local),
    is_tracked: is_tracked(waiting.is_local),
    size: waiting.size,
    priority: 0,
    attempts: 0,
    lease_token: 0,
    expires_at: undefined,
    ordering_key: undefined,
    line_position: undefined,
  };
}

export interface Page {
  readonly messages: NewMessage[];
  /** The references to them. */
  readonly references: Waiting[];
  /** Where the next page begins. */
  readonly end: Place;
}

export interface Backlog {
  readonly db: Database;
  readonly holderId: number;
  /** What comes later is left to the next run, so that this one ends. */
  readonly until: number;
  /** The most memory that a page may take. */
  readonly pageBytes: number;
  /** Gets the messages that are not whole, or are gone. They are left out from then on. */
  readonly unreadable: Set<Id>;
}

function isLoss(error: unknown): boolean {
  return hasCode(error, 'MESSAGE_DAMAGED', 'MESSAGE_GONE');
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Reads the messages that wait for an archive, oldest first, and one page ahead of whoever writes them. */
export class BacklogReader {
  private listed: Listed[] = [];
  private isListed = false;
  private ahead: Promise<Page | undefined> | undefined;

  constructor(
    private readonly backlog: Backlog,
    private after: Place | undefined,
  ) {}

  /** Undefined at the end. */
  async next(): Promise<Page | undefined> {
    const page = await (this.ahead ?? this.read());
    this.ahead = page && this.read();
    // The next call reports its failure, if there is one.
    this.ahead?.catch(() => undefined);
    return page;
  }

  /** Waits for the page that is being read ahead. */
  async close(): Promise<void> {
    await this.ahead?.catch(() => undefined);
  }

  private async read(): Promise<Page | undefined> {
    const { db, pageBytes, unreadable } = this.backlog;
    if (this.listed.length === 0 && !this.isListed) await this.list();
    const taken = takeWithin(this.listed, pageBytes, (one) => one.size + 2 * one.row_size + OVERHEAD_BYTES);
    const end = taken.at(-1);
    if (!end) return undefined;
    this.listed = this.listed.slice(taken.length);
    const wanted = taken.filter((one) => !unreadable.has(one.message_id));
    const whole = wanted.map(listedWhole);
    const others = messageIds(wanted.filter((_, index) => !whole[index]));
    const found = others.length > 0 ? await db.read((tx) => findMessages(tx, others)) : undefined;
    const page: Page = {
      messages: [],
      references: [],
      end: { available_at: end.available_at, message_id: end.message_id },
    };
    for (const [index, { message_id, available_at, size, is_local }] of wanted.entries()) {
      const message = whole[index] ?? (await this.messageOf(found?.get(message_id)));
      if (!message) {
        unreadable.add(message_id);
        continue;
      }
      page.messages.push(message);
      page.references.push({ message_id, available_at, size, is_local });
    }
    return page;
  }

  private async list(): Promise<void> {
    const { db, holderId, until } = this.backlog;
    const only = sql`t.available_at <= ${until}`;
    const rest = backlogQuery({ holderId, state: 'held', after: this.after, only, limit: MESSAGES_PER_PAGE });
    const ifSmall = (name: string) =>
      sql`CASE WHEN t.row_size <= ${SMALL_BYTES} THEN t.${raw(name)} END AS ${raw(name)}`;
    this.listed = await db.read((tx) =>
      tx.rows(
        LISTED,
        sql`SELECT r.message_id, r.available_at, r.size, r.is_local, t.row_size, COALESCE(t.topic, '') AS topic, t.created_at, t.ordering_key,
              ${ifSmall('properties')}, ${ifSmall('parts')}, p.data
            FROM (SELECT t.message_id, t.available_at, t.size, t.is_local ${rest}) r
            ${joinByKey('left', 'spoolgc_spool', 't', sql`t.id = r.message_id AND t.state = 'stored'`)}
            ${joinFirstFragment(sql`t.size <= ${SMALL_BYTES}`)}`,
      ),
    );
    // An ORDER BY would make the server copy the bodies to sort them.
    this.listed.sort((a, b) => a.available_at - b.available_at || (a.message_id < b.message_id ? -1 : 1));
    this.isListed = this.listed.length < MESSAGES_PER_PAGE;
    this.after = this.listed.at(-1);
  }

  private async messageOf(found: Found | undefined): Promise<NewMessage | undefined> {
    const parts = found && isJson(found.row.properties) && (await this.partsOf(found));
    if (!parts) return undefined;
    const { id, topic, createdAt, orderingKey, properties } = found.row;
    return { id, topic, createdAt, orderingKey, properties, parts };
  }

  /** A small message is read now, so that damage to it costs no segment. Undefined if it has any. */
  private async partsOf({ row, read }: Found): Promise<NewPart[] | undefined> {
    const parts: NewPart[] = [];
    for (const [partNo, entry] of row.parts.entries()) {
      const [size, type, name = BODY, , origin] = entry;
      const contentType = type ?? undefined;
      if (row.size > FRAGMENT_BYTES) {
        const data = () => this.watched(row.id, read(partNo, size));
        // A key gives the part a file. A large one gets that anyway, and later messages may share it.
        const hasKey = origin !== undefined || size > FRAGMENT_BYTES;
        const key = hasKey ? originText(origin ?? [row.id, partNo]) : undefined;
        parts.push({ name, contentType, size, key, data });
        continue;
      }
      try {
        const pieces: Buffer[] = [];
        for await (const piece of read(partNo, size)) pieces.push(piece);
        const data = Buffer.concat(pieces);
        parts.push({ name, contentType, size, data });
      } catch (error) {
        if (isLoss(error)) return undefined;
        throw error;
      }
    }
    return parts;
  }

  private async *watched(id: Id, pieces: Iterable<Buffer> | AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    try {
      yield* pieces;
    } catch (error) {
      if (!isLoss(error)) throw error;
      this.backlog.unreadable.add(id);
      throw new UnreadableMessage();
    }
  }
}

/** Ends a segment that has met a large message which is not whole. It can be written again without that. */
export class UnreadableMessage extends Error {}
