import type { Run } from '../../batch/run.js';
import { checkFields, checkFlag } from '../../core/arguments.js';
import { sumOf } from '../../core/collections.js';
import * as column from '../../db/columns.js';
import type { Database, Operation } from '../../db/database.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import type { Context } from '../../store/context.js';
import { PACKED_TABLES, type PackedKey } from '../../store/ledger/packed.js';
import { readUsage, WHOLE_STORE } from '../../store/usage.js';
import { examinePackedRows, examinePointer } from './bookkeeping.js';
import { type Damage, type Finding, Findings, LAST_CHECK } from './findings.js';
import { examineMessages } from './messages.js';
import { examineHeads, examineQueues } from './ordering.js';
import { examineSharers } from './sharing.js';
import { examineStories, examineStoryEvents, examineStoryKeys } from './stories.js';
import { examineUsage, examineUsageLog } from './usage.js';

export interface CheckOptions {
  /** Mend what can be mended. */
  repair?: boolean;
  /** Called after each batch, with the number of messages examined so far and in all. */
  onProgress?: (examined: number, stored: number) => void;
}

export interface CheckResult {
  /** True if no damage was found, or all of it was repaired. */
  ok: boolean;
  findings: Finding[];
  /** How many were examined. */
  messages: number;
}

function* readRepairs(tx: Transaction): Steps<number> {
  return (yield* tx.onlyRow({ repairs: column.int }, sql`SELECT repairs FROM spoolgc_store`)).repairs;
}

/** False, with nothing done, if another repair has committed since the snapshot: it may have done the same. */
function* mendOnce(tx: Transaction, damage: readonly Damage[], repairsSeen: number): Steps<boolean> {
  const claim = sql`UPDATE spoolgc_store SET repairs = repairs + 1 WHERE singleton = 1 AND repairs = ${repairsSeen}`;
  if ((yield* tx.change(claim)) === 0) return false;
  for (const { mend } of damage) if (mend) yield* mend(tx);
  return true;
}

async function examineAll(
  db: Database,
  { repair = false, onProgress }: CheckOptions,
  isOver: () => boolean,
): Promise<CheckResult> {
  const findings = new Findings();
  /** Each invariant holds at every instant, so one snapshot decides, and traffic raises no false alarm. */
  async function step<T extends { damage: Damage[] }>(examine: Operation<T>): Promise<T> {
    for (;;) {
      const [seen, repairs] = await db.snapshot(function* (tx) {
        return [yield* examine(tx), yield* readRepairs(tx)] as const;
      });
      const damage = seen.damage.filter(({ count }) => count > 0);
      const mends = repair && damage.some(({ mend }) => mend);
      if (mends && !(await db.transaction((tx) => mendOnce(tx, damage, repairs)))) continue;
      for (const found of damage) findings.add(found, repair);
      return seen;
    }
  }

  /** Steps through a table, each step going on from the `next` of the last. */
  async function walk<T extends { damage: Damage[]; next: unknown }>(
    examine: (tx: Transaction, after: T['next'] | undefined) => Steps<T>,
    onStep?: (seen: T) => void,
  ): Promise<void> {
    let after: T['next'] | undefined;
    do {
      const seen = await step((tx) => examine(tx, after));
      onStep?.(seen);
      after = seen.next;
    } while (after && !isOver());
  }

  await step(function* (tx) {
    return { damage: yield* examinePointer(tx) };
  });
  for (const table of PACKED_TABLES)
    await walk((tx, after: PackedKey | undefined) => examinePackedRows(tx, table, after));
  let unreadableRows = 0;
  await walk(examineUsageLog, ({ damage }) => (unreadableRows += sumOf(damage, ({ count }) => count)));
  const isUsageReadable = repair || unreadableRows === 0;
  const stored =
    onProgress && isUsageReadable
      ? (await db.snapshot((tx) => readUsage(tx, [WHOLE_STORE]))).usage.of(WHOLE_STORE).messages
      : 0;
  await walk(examineSharers);
  let messages = 0;
  await walk(examineMessages, (seen) => {
    messages += seen.messages;
    onProgress?.(messages, stored);
  });
  await walk(examineHeads);
  await walk(examineQueues);
  await walk(examineStories);
  await walk(examineStoryKeys);
  await walk(examineStoryEvents);
  await step(function* (tx) {
    return { damage: isUsageReadable ? yield* examineUsage(tx, isOver) : [] };
  });

  const found = findings.list();
  return { ok: found.every(({ repaired }) => repaired), findings: found, messages };
}

function summaryOf({ findings }: CheckResult) {
  const remaining = findings.filter(({ repaired }) => !repaired);
  return { findings: sumOf(remaining, ({ count }) => count), kinds: remaining.map(({ kind }) => kind) };
}

export async function check({ db, bookkeeping }: Context, options: CheckOptions): Promise<CheckResult> {
  const repair = checkFlag(checkFields(options, 'The options', ['repair', 'onProgress']).repair, 'repair');
  await bookkeeping.tryCatchUp();
  const result = await examineAll(db, options, () => false);
  // Ends the alarm that the daemon's last check raised.
  const note = () => db.transaction((tx) => LAST_CHECK.write(tx, summaryOf(result)));
  if (repair) await note();
  else if (result.ok && (await db.read((tx) => LAST_CHECK.read(tx)))?.value.findings) {
    // A plain check must work for a user who may only read.
    await note().catch(() => undefined);
  }
  return result;
}

/** The daemon's check: it leaves its result for reports, and repairs nothing. */
export async function checkAndRecord(run: Run): Promise<{ findings: number; damage: string }> {
  const result = await examineAll(run.db, {}, () => run.isOver());
  const summary = summaryOf(result);
  await run.batch((tx) => LAST_CHECK.write(tx, summary));
  return { findings: summary.findings, damage: result.findings.map(({ message }) => message).join(' ') };
}
