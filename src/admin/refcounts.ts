import { checkChoice, checkCount, checkFields, invalid, optional } from '../core/arguments.js';
import { formatId, idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { onPrimaryKey } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from '../store/context.js';
import { LEDGER } from '../store/ledger/ledger.js';
import { lowestPackedIds } from './counts/packed-ids.js';
import { countReferences, readRefcountRows, type RefcountRow } from './counts/rows.js';
import { readSummary, type RefcountSummary } from './counts/summary.js';
import { REFERENCE_COUNT, SCAN_LIMIT, stretchesOf } from './scan.js';

export const REFCOUNT_STAGES = ['log', 'log-1', 'log-2', 'totals', 'zero-sum'] as const;

type Stage = (typeof REFCOUNT_STAGES)[number];

const { logs, totals, idColumn, zeroSum } = LEDGER;
const PACKED = { log: [logs[1], logs[2]], 'log-1': [logs[1]], 'log-2': [logs[2]], 'zero-sum': [zeroSum] };
/** Messages of a stage that are read at once, in a search for those with a count. */
const CANDIDATES = 10_000;

export interface RefcountsOptions {
  /** Only the messages that are in this stage of the collector. `log` is both logs. */
  stage?: Stage;
  /** Only the messages with this many references. */
  count?: number;
  /** 50 by default. */
  limit?: number;
  /** The `next` of the page before. */
  after?: string;
  /** The most messages to look through for those with the `count`. 1,000,000 by default. */
  scanLimit?: number;
  onProgress?: (scanned: number) => void;
}

/** It has the summary of the whole store unless `stage`, `count` or `after` was given. */
export interface Refcounts extends Partial<RefcountSummary> {
  /** The oldest message first. */
  rows: RefcountRow[];
  /** Set if there are more, or if the scan was stopped. */
  next?: string | undefined;
  /** Set if the scan ended before it had filled the page or seen every message. */
  stoppedBy?: 'scanLimit' | undefined;
}

interface Search {
  readonly count: number | undefined;
  readonly after: Id | undefined;
  /** One more than a page. */
  readonly wanted: number;
  readonly scanLimit: number;
}

/** What a search has found in some more messages. `reached` is undefined if those were the last. */
type Finds = AsyncGenerator<{ ids: Id[]; scanned: number; reached: Id | undefined }, void>;

async function* inSpool(db: Database, { count, after, wanted, scanLimit }: Search): Finds {
  const hasCount = count === undefined ? sql`1 = 1` : sql`${REFERENCE_COUNT} = ${count}`;
  const scan = { span: { after, last: undefined }, firstLength: wanted, limit: scanLimit };
  for await (const { rows, messages, reached } of stretchesOf(db, {
    ...scan,
    readsReferences: count !== undefined,
  })) {
    const found = await db.read((tx) =>
      tx.rows(
        { id: column.id },
        sql`SELECT t.id FROM ${rows} AND t.state = 'stored' AND ${hasCount} ORDER BY t.id LIMIT ${wanted}`,
      ),
    );
    yield { ids: found.map(({ id }) => id), scanned: messages, reached };
  }
}

function* lowestIn(tx: Transaction, stage: Stage, after: Id, most: number): Steps<Id[]> {
  if (stage !== 'totals') return yield* lowestPackedIds(tx, PACKED[stage], after, most);
  const key = raw(idColumn);
  const rows = yield* tx.rows(
    { id: column.id },
    sql`SELECT ${key} AS id FROM ${onPrimaryKey(totals)} WHERE ${key} > ${idBytes(after)} ORDER BY ${key} LIMIT ${most}`,
  );
  return rows.map(({ id }) => id);
}

async function* inStage(db: Database, stage: Stage, { count, after = '', wanted, scanLimit }: Search): Finds {
  for (let length = wanted, left = scanLimit; left > 0; length = Math.min(CANDIDATES, 4 * length)) {
    const most = Math.min(length, left);
    const lowest = await db.read((tx) => lowestIn(tx, stage, after, most + 1));
    const ids = lowest.slice(0, most);
    const counts = count === undefined ? undefined : await db.read((tx) => countReferences(tx, ids));
    const reached = lowest.length > most ? ids.at(-1) : undefined;
    yield {
      ids: counts ? ids.filter((id) => (counts.get(id)?.held ?? 0) === count) : ids,
      scanned: ids.length,
      reached,
    };
    if (reached === undefined) return;
    [after, left] = [reached, left - ids.length];
  }
}

function checkReferenceCount(value: unknown, what: string): number {
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= 0) return value;
  throw invalid(what, value, 'a whole number from 0');
}

function parseCursor(value: unknown, what: string): Id {
  if (typeof value === 'string' && /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/.test(value))
    return value.replaceAll('-', '');
  throw invalid(what, value, 'the "next" of an earlier page');
}

/** Takes no lock, and folds nothing. */
export async function refcounts({ db, bookkeeping }: Context, options: RefcountsOptions): Promise<Refcounts> {
  const { onProgress } = checkFields(options, 'The options', [
    'stage',
    'count',
    'limit',
    'after',
    'scanLimit',
    'onProgress',
  ]);
  const stage = optional(options.stage, 'stage', (value, what) => checkChoice(value, what, REFCOUNT_STAGES));
  const limit = checkCount(options.limit ?? 50, 'limit', 10_000);
  const search = {
    count: optional(options.count, 'count', checkReferenceCount),
    after: optional(options.after, 'after', parseCursor),
    wanted: limit + 1,
    scanLimit: checkCount(options.scanLimit ?? SCAN_LIMIT, 'scanLimit'),
  };
  await bookkeeping.tryCatchUp();
  const isOverview = stage === undefined && search.count === undefined && search.after === undefined;
  const summary = isOverview ? await readSummary(db, onProgress) : {};

  let found: Id[] = [];
  let scanned = 0;
  let stoppedAt: Id | undefined;
  for await (const step of stage ? inStage(db, stage, search) : inSpool(db, search)) {
    found = found.concat(step.ids);
    stoppedAt = found.length > limit ? undefined : step.reached;
    if (stoppedAt === undefined) break;
    scanned += step.scanned;
    onProgress?.(scanned);
  }
  const last = found.length > limit ? found[limit - 1] : stoppedAt;
  const rows = await db.snapshot((tx) => readRefcountRows(tx, found.slice(0, limit)));
  return {
    ...summary,
    // A consumer may have changed a count since it was found.
    rows: rows.filter(({ references }) => references === (search.count ?? references)),
    next: last && formatId(last),
    stoppedBy: stoppedAt === undefined ? undefined : 'scanLimit',
  };
}
