import { sumOf } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { type Id, idBytes } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import type { Database, Operation } from '../db/database.js';
import { sql, type Sql } from '../db/sql.js';
import { perform, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { withTerms } from '../store/delivery-terms.js';
import { UPLOADS } from '../store/holders.js';
import { type Fragment, insertFragments } from '../store/parts.js';
import { lockReferences } from '../store/reference-locks.js';
import { addReferences, releaseReferences, setExpiry, updateReferences } from '../store/references.js';
import { insertSpoolRows, type SpoolRow } from '../store/spool.js';
import { recordUsage, UsageSums, WHOLE_STORE } from '../store/usage.js';
import type { Draft } from './draft.js';

/** A message up to this size is written with its references, and a larger one in steps of this size. */
export const BYTES_PER_STEP = 2 * MiB;

/** How long the fragments of a publisher that died are kept. */
const HOLD_DURATION = 60 * SECOND;

export function spoolRowOf(draft: Draft, topic: string, now: number): SpoolRow {
  const { id, properties, orderingKey, content, traceContext } = draft;
  return {
    id,
    state: 'stored',
    topic,
    size: content.size,
    createdAt: now,
    orderingKey,
    properties,
    parts: traceContext ? withTerms(content.entries, { traceContext }) : content.entries,
  };
}

export function bufferedFragments({ id, content }: Draft): Fragment[] {
  return content.buffered.map((piece) => ({ ...piece, messageId: id }));
}

/** A large message on its way into the store: short transactions under a hold that expires, seen by no reader. */
export class Upload {
  /** Bytes committed so far. */
  written = 0;
  private renewal: NodeJS.Timeout | undefined;

  constructor(
    private readonly db: Database,
    readonly draft: Draft,
  ) {}

  /** Writes every fragment. No transaction is open while the stream is awaited. */
  async write(topic: string, checkRoom: Operation<void>): Promise<void> {
    const { content } = this.draft;
    await this.db.transaction((tx) => this.begin(tx, topic));
    const renew = () => void this.db.transaction((tx) => this.renew(tx)).catch(() => undefined);
    this.renewal = setInterval(renew, HOLD_DURATION / 4).unref();
    do {
      await perform(content.buffer(BYTES_PER_STEP));
      await this.db.read(checkRoom);
      await this.db.transaction((tx) => this.append(tx, bufferedFragments(this.draft)));
      this.written += sumOf(content.buffered, ({ data }) => data.length);
      content.buffered = [];
    } while (!content.isRead);
  }

  /** Makes the message visible, in the transaction that adds its references. */
  *finish(tx: Transaction, now: number): Steps<void> {
    const parts = JSON.stringify(this.draft.content.entries);
    yield* this.change(tx, sql`state = 'stored', parts = ${parts}, created_at = ${now}`);
    yield* letGoOfUpload(tx, this.draft.id);
  }

  /** Unless the message was finished, this leaves it to the collector. */
  async end(finished: boolean): Promise<void> {
    clearInterval(this.renewal);
    // If this fails too, the hold expires.
    if (!finished) await this.db.transaction((tx) => letGoOfUpload(tx, this.draft.id)).catch(() => undefined);
  }

  private *begin(tx: Transaction, topic: string): Steps<void> {
    const now = yield* readClock(tx);
    yield* insertSpoolRows(tx, [
      { ...spoolRowOf(this.draft, topic, now), state: 'uploading', size: 0, parts: [] },
    ]);
    const hold = { message_id: this.draft.id, holder_id: UPLOADS, state: 'held', available_at: now } as const;
    yield* addReferences(tx, [{ ...hold, is_local: true, size: 0, expires_at: now + HOLD_DURATION }], {
      log: 1,
      now,
      usage: new UsageSums().add(WHOLE_STORE, 1, 0),
    });
  }

  private *append(tx: Transaction, fragments: Fragment[]): Steps<void> {
    const bytes = sumOf(fragments, ({ data }) => data.length);
    yield* this.change(tx, sql`size = size + ${bytes}`);
    if ((yield* lockReferences(tx, UPLOADS, [this.draft.id])).length === 0) throw holdExpired();
    yield* updateReferences(tx, UPLOADS, [this.draft.id], sql`size = size + ${bytes}`);
    yield* insertFragments(tx, fragments);
    yield* recordUsage(tx, new UsageSums().add(WHOLE_STORE, 0, bytes).add(UPLOADS, 0, bytes));
  }

  /** Changes the spool row, so that this transaction and a purge cannot both succeed. */
  private *change(tx: Transaction, assignments: Sql): Steps<void> {
    const changed = yield* tx.change(
      sql`UPDATE spoolgc_spool SET ${assignments}, revision = revision + 1
          WHERE id = ${idBytes(this.draft.id)} AND state = 'uploading'`,
    );
    if (changed === 0) throw holdExpired();
  }

  private *renew(tx: Transaction): Steps<void> {
    const [hold] = yield* lockReferences(tx, UPLOADS, [this.draft.id]);
    if (hold) yield* setExpiry(tx, hold, (yield* readClock(tx)) + HOLD_DURATION);
  }
}

export function* letGoOfUpload(tx: Transaction, id: Id): Steps<void> {
  yield* releaseReferences(tx, yield* lockReferences(tx, UPLOADS, [id]), 'released');
}

function holdExpired(): SpoolgcError {
  return new SpoolgcError(
    'MESSAGE_GONE',
    `The publisher was out of touch for ${HOLD_DURATION / SECOND} s, so its unfinished message was collected.`,
    'Nothing was published. Publish it again.',
  );
}
