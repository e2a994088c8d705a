import { isDeepStrictEqual } from 'node:util';
import { SpoolgcError } from '../../core/errors.js';
import { newNonce, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { DEFAULT_PATIENCE, type Database } from '../../db/database.js';
import { FOR_UPDATE } from '../../db/dialect.js';
import { retrying } from '../../db/retry.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { UPLOADS } from '../../store/holders.js';
import { readOwner } from '../owner.js';
import { inOneSnapshot, inOneTransaction, type Runner } from './held-open.js';
import { deleteRows, emptyInBatches, readChecksums, readTables, type Checksums } from './tables.js';

/** What a store remembers of a copy into it. Until `checksums` is there, it is unfinished and cannot be opened. */
interface CopyRecord {
  from: Id;
  claim: number;
  checksums?: Checksums;
  /** While a move is under way: those of the finished copy that is still here. */
  earlier?: Checksums | undefined;
}

/** Writes every table, and says what the target should then hold. */
export type Fill = (write: Runner) => Promise<{ checksums: Checksums; settings: string }>;

const STATE = { id: column.id, settings: column.text, copy: column.nullable(column.json<CopyRecord>()) };

/** Tables that have rows even in a store that nobody has published to. */
const NEVER_EMPTY = ['active_refcount_log', 'job_runs', 'history', 'events'].map((name) => `spoolgc_${name}`);

export function readState(tx: Transaction, lock = sql``) {
  return tx.onlyRow(STATE, sql`SELECT id, settings, copy FROM spoolgc_store WHERE singleton = 1 ${lock}`);
}

function* holdsData(tx: Transaction): Steps<boolean> {
  for (const { name } of (yield* readTables(tx)).filter((table) => !NEVER_EMPTY.includes(table.name))) {
    const own = name === 'spoolgc_holders' ? sql`id <> ${UPLOADS}` : sql`1 = 1`;
    if (yield* tx.row({}, sql`SELECT 1 FROM ${raw(name)} WHERE ${own} LIMIT 1`)) return true;
  }
  return (yield* readState(tx)).settings !== '{}';
}

const USED = 'has been used since the last copy into it';

/** The store that a copy writes. */
export class Target {
  /** True once the last commit may have been sent. */
  isFinishing = false;
  private readonly claim = newNonce();
  /** Of the finished copy that this one replaces. */
  private earlier: Checksums | undefined;
  /** Of the finished copy that was here at the start, if there was one. */
  private foundClaim: number | undefined;

  constructor(
    readonly db: Database,
    private readonly sourceId: Id,
  ) {}

  /** Whether it held a finished copy at the start, which no move had closed. */
  get wasOpen(): boolean {
    return this.foundClaim !== undefined;
  }

  /** It must be empty, or hold only an earlier copy of the same source that nobody has changed since. */
  async refuseIfInUse(): Promise<void> {
    await inOneSnapshot(this.db, async (read) => {
      const { id, copy } = await read(readState);
      if (id === this.sourceId) throw this.inUse('is the source itself');
      if (copy?.checksums) this.foundClaim = copy.claim;
      if (copy?.from !== this.sourceId) {
        if (await read(holdsData)) throw this.inUse('holds other data');
        return;
      }
      this.earlier = copy.checksums ?? copy.earlier;
      if (this.earlier && !isDeepStrictEqual(this.earlier, await readChecksums(read))) throw this.inUse(USED);
    });
    await this.refuseIfDaemonRuns();
  }

  /** Before a seal sends people here: if the move is killed, an earlier copy must not pass for its result. */
  async closeEarlierCopy(): Promise<void> {
    const { earlier } = this;
    if (earlier) await this.db.transaction((tx) => this.record(tx, { earlier }));
  }

  async reopenEarlierCopy(): Promise<void> {
    const { earlier, claim } = this;
    if (!earlier) return;
    await inOneTransaction(this.db, async (write) => {
      const { copy } = await write((tx) => readState(tx, FOR_UPDATE));
      if (copy?.claim === claim && !copy.checksums)
        await write((tx) => this.record(tx, { checksums: earlier }));
    });
  }

  /** `fill` may be called again after a conflict, on a target that is empty again. */
  take(fill: Fill): Promise<void> {
    return this.earlier ? this.replace(this.earlier, fill) : this.build(fill);
  }

  /** With nothing to lose, it goes in small transactions, and the store cannot be opened until the last. */
  private async build(fill: Fill): Promise<void> {
    const { claim, db } = this;
    const write: Runner = (operation) =>
      db.transaction(function* (tx) {
        if ((yield* readState(tx, FOR_UPDATE)).copy?.claim === claim) return yield* operation(tx);
        throw new SpoolgcError(
          'TARGET_IN_USE',
          `Another copy into ${db.name} has begun.`,
          'Let that one finish.',
        );
      });
    await inOneTransaction(db, async (own) => {
      const { copy } = await own((tx) => readState(tx, FOR_UPDATE));
      if (copy?.checksums && copy.claim !== this.foundClaim)
        throw this.inUse('has just been given another copy');
      await own((tx) => this.record(tx, {}));
    });
    const expected = await retrying(() => emptyInBatches(write).then(() => fill(write)), DEFAULT_PATIENCE);
    await this.finish(write, expected, await inOneSnapshot(db, readChecksums));
  }

  /**
   * One transaction, verified before it commits, so that the earlier copy stays whole until then. Unlike a swap of
   * files or tables, that needs no further privilege, and minds open handles and an application's own tables.
   */
  private replace(earlier: Checksums, fill: Fill): Promise<void> {
    return inOneTransaction(this.db, async (write) => {
      // Two copies take turns.
      await write((tx) => readState(tx, FOR_UPDATE));
      const deleted = await readChecksums(write, (table, rows) => write((tx) => deleteRows(tx, table, rows)));
      if (!isDeepStrictEqual(deleted, earlier)) throw this.inUse(USED);
      await this.finish(write, await fill(write), await readChecksums(write));
    });
  }

  private async finish(
    write: Runner,
    { checksums, settings }: Awaited<ReturnType<Fill>>,
    written: Checksums,
  ): Promise<void> {
    const different = Object.keys(checksums).filter((name) => written[name] !== checksums[name]);
    if (different.length > 0) {
      const outcome = this.earlier ? 'so the earlier one was kept' : 'and cannot be opened';
      const message = `The copy differs from its source in ${different.join(', ')}, ${outcome}.`;
      throw new SpoolgcError(
        'COPY_UNFINISHED',
        message,
        'Stop whatever writes to the target, and copy again.',
      );
    }
    const record = (tx: Transaction) => this.record(tx, { checksums });
    this.isFinishing = true;
    await write(function* (tx) {
      yield* tx.defer(sql`UPDATE spoolgc_store SET settings = ${settings} WHERE singleton = 1`);
      if (tx.db.maintenance.afterCopy) yield* tx.db.maintenance.afterCopy(tx);
      yield* record(tx);
    });
  }

  private inUse(problem: string): SpoolgcError {
    return new SpoolgcError(
      'TARGET_IN_USE',
      `The store at ${this.db.name} ${problem}. Nothing was changed.`,
      'Copy to an empty database, or a new file.',
    );
  }

  /** It would collect, and run activations, on half a store. */
  private async refuseIfDaemonRuns(): Promise<void> {
    const owner = await this.db.read(readOwner);
    if (!owner) return;
    throw new SpoolgcError(
      'TARGET_IN_USE',
      `The daemon ${owner.engineId} runs on the store at ${this.db.name}. Nothing was changed.`,
      'Stop the daemon until the copy is complete.',
    );
  }

  private record(tx: Transaction, result: Pick<CopyRecord, 'checksums' | 'earlier'>): Steps<void> {
    const copy: CopyRecord = { from: this.sourceId, claim: this.claim, ...result };
    return tx.defer(sql`UPDATE spoolgc_store SET copy = ${JSON.stringify(copy)} WHERE singleton = 1`);
  }
}
