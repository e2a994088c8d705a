import { groupBy, sumOf } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { readBacklog, type BacklogRange } from '../store/backlog.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { messageIds, referencesOf, releaseReferences, type Reference } from '../store/references.js';
import type { Run } from './run.js';
import { sweep } from './sweep.js';

export const RELEASE_PAGE = 2_000;

export interface Released {
  messages: number;
  bytes: number;
}

export interface ReleaseRule<Key> {
  /** Names the references in a shortfall. */
  readonly rowsAre?: string;
  /** Up to `RELEASE_PAGE` candidates, read without locks. */
  page(tx: Transaction, after: Key | undefined): Work<Key[]>;
  /** Asked again once the reference is locked, since it may have changed. */
  applies?(reference: Reference): boolean;
  /** Gets the candidates that have no reference. */
  withoutReference?(tx: Transaction, keys: Key[]): Work<void>;
  readonly expired?: boolean;
}

/** Releases references in batches, skipping those that a consumer has locked. */
export async function releaseInBatches<Key extends { message_id: Id; holder_id: number }>(
  run: Run,
  rule: ReleaseRule<Key>,
): Promise<Released> {
  const released: Released = { messages: 0, bytes: 0 };
  await sweep(run, {
    rowsAre: rule.rowsAre,
    pageSize: RELEASE_PAGE,
    page: (tx, after: Key | undefined) => rule.page(tx, after),
    *work(tx, keys) {
      const taken = keys.slice(0, run.pace.rows);
      const going: Reference[] = [];
      const locked: Key[] = [];
      for (const [holderId, own] of groupBy(taken, (key) => key.holder_id)) {
        const mine = yield* lockFreeReferences(tx, holderId, messageIds(own));
        going.push(...mine.filter((reference) => rule.applies?.(reference) ?? true));
        if (mine.length === own.length) continue;
        const { rows } = referencesOf(holderId, messageIds(own));
        const existing = new Set(
          messageIds(yield* tx.rows({ message_id: column.id }, sql`SELECT t.message_id FROM ${rows}`)),
        );
        const got = new Set(messageIds(mine));
        locked.push(...own.filter(({ message_id }) => existing.has(message_id) && !got.has(message_id)));
        const gone = own.filter(({ message_id }) => !existing.has(message_id));
        if (rule.withoutReference) yield* rule.withoutReference(tx, gone);
      }
      yield* releaseReferences(tx, going, { expired: rule.expired });
      return { going, locked, remaining: keys.slice(taken.length) };
    },
    committed({ going }) {
      released.messages += going.length;
      released.bytes += sumOf(going, ({ size }) => size);
    },
  });
  return released;
}

/** In the order that a delivery moves through them, so that none slips into a state already swept. */
export const STATES_IN_ORDER = ['parked', 'queued', 'suspended', 'held'] as const;

/** Releases a holder's references, or those of them that `only` selects and `applies` confirms. */
export async function releaseBacklog(
  run: Run,
  holderId: number,
  options: Pick<BacklogRange, 'only'> &
    Omit<ReleaseRule<Reference>, 'page'> & { states?: readonly BacklogRange['state'][] },
): Promise<Released> {
  const { only, states = STATES_IN_ORDER, ...rule } = options;
  const all: Released[] = [];
  for (const state of states) {
    const page = (tx: Transaction, after: Reference | undefined) =>
      readBacklog(tx, { holderId, state, after, only, limit: RELEASE_PAGE });
    all.push(await releaseInBatches(run, { ...rule, page }));
  }
  return { messages: sumOf(all, ({ messages }) => messages), bytes: sumOf(all, ({ bytes }) => bytes) };
}
