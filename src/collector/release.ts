import type { Run } from '../batch/run.js';
import { sweep } from '../batch/sweep.js';
import { sumOf } from '../core/collections.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readStretches, type Stretch, type Visited } from '../store/backlog.js';
import {
  REFERENCE,
  REFERENCE_COLUMNS,
  referencesByKeys,
  releaseReferences,
  type Reference,
  type ReferenceKey,
} from '../store/references.js';
import type { Release } from '../store/tracking/events.js';

export const RELEASE_PAGE = 2_000;

export interface Released {
  messages: number;
  bytes: number;
}

export interface ReleaseRule<Key> {
  /** Names the references in a shortfall. */
  readonly rowsAre?: string;
  /** Up to `RELEASE_PAGE` candidates, read without locks. */
  page(tx: Transaction, after: Key | undefined): Steps<Key[]>;
  /** Asked again once the reference is locked, since it may have changed. */
  applies?(reference: Reference): boolean;
  /** Gets the candidates that have no reference. */
  withoutReference?(tx: Transaction, keys: Key[]): Steps<void>;
  /** Gets the references that are about to be released. */
  before?(tx: Transaction, references: Reference[]): Steps<void>;
  readonly ending: Release;
}

function readExisting(tx: Transaction, keys: readonly ReferenceKey[]): Steps<ReferenceKey[]> {
  const { message_id, holder_id } = REFERENCE;
  return tx.rows(
    { message_id, holder_id },
    sql`SELECT t.message_id, t.holder_id FROM ${referencesByKeys(keys).rows}`,
  );
}

const textOf = ({ message_id, holder_id }: ReferenceKey) => `${message_id}/${holder_id}`;

function without<Key extends ReferenceKey>(keys: readonly Key[], others: readonly ReferenceKey[]): Key[] {
  const excluded = new Set(others.map(textOf));
  return keys.filter((key) => !excluded.has(textOf(key)));
}

/** Releases references in batches, skipping those that a consumer has locked. */
export async function releaseInBatches<Key extends ReferenceKey>(
  run: Run,
  rule: ReleaseRule<Key>,
): Promise<Released> {
  const released: Released = { messages: 0, bytes: 0 };
  await sweep(run, {
    rowsAre: rule.rowsAre,
    pageSize: RELEASE_PAGE,
    page: (tx, after: Key | undefined) => rule.page(tx, after),
    *work(tx, keys) {
      const taken = keys.slice(0, run.batchSize.rows);
      // A reference can have two deadlines, and is released once.
      const distinct = [...new Map(taken.map((key) => [textOf(key), key])).values()];
      const mine = yield* tx.rows(
        REFERENCE,
        sql`SELECT ${REFERENCE_COLUMNS} FROM ${referencesByKeys(distinct).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
      );
      const going = mine.filter((reference) => rule.applies?.(reference) ?? true);
      const missed = without(taken, mine);
      const gone = missed.length > 0 ? without(missed, yield* readExisting(tx, missed)) : [];
      if (rule.withoutReference) yield* rule.withoutReference(tx, gone);
      const locked = without(missed, gone);
      if (rule.before) yield* rule.before(tx, going);
      yield* releaseReferences(tx, going, rule.ending);
      return { going, locked, remaining: keys.slice(taken.length) };
    },
    committed({ going }) {
      released.messages += going.length;
      released.bytes += sumOf(going, ({ size }) => size);
    },
  });
  return released;
}

/** The stretches share batches, so a holder costs no commit of its own. */
export function releaseStretches(
  run: Run,
  stretches: readonly Stretch[],
  rule: Omit<ReleaseRule<Visited>, 'page'>,
): Promise<Released> {
  return releaseInBatches<Visited>(run, {
    ...rule,
    page: (tx, last) => readStretches(tx, stretches, last, RELEASE_PAGE),
  });
}
