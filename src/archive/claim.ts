import type { Run } from '../batch/run.js';
import { hasCode } from '../core/errors.js';
import { newNonce } from '../core/ids.js';
import { SECOND, sleep } from '../core/time.js';
import type { Database } from '../db/database.js';
import { NOW } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { updateRecord } from './records.js';

// Keeps two runs from archiving the same messages. It only saves work: if a claim lapses while its run is alive, some
// messages are written twice, and readers see them once. So it can be short, and a killed run is soon taken over.

const TERM = 3 * SECOND;
const RENEWAL = SECOND;
const POLL = 100;

export class Claim {
  private readonly token = newNonce();
  private readonly ending = new AbortController();
  private renewing: Promise<void> | undefined;

  private constructor(
    private readonly db: Database,
    private readonly archiveId: string,
  ) {}

  /** Undefined if the run is over, or if another has the archive and this one is not to wait. */
  static async take(run: Run, archiveId: string, waits: boolean): Promise<Claim | undefined> {
    const claim = new Claim(run.db, archiveId);
    const take = sql`UPDATE spoolgc_archives SET run_token = ${claim.token}, run_until = ${NOW} + ${TERM}
      WHERE id = ${archiveId} AND (run_until <= ${NOW} OR run_until > ${NOW} + ${2 * TERM})`;
    // A claim that ends far ahead is from before the clock was set back.
    while (!(await run.batch((tx) => tx.change(take)))) {
      if (!waits || run.isOver()) return undefined;
      await sleep(POLL);
    }
    claim.renewing = claim.renew();
    return claim;
  }

  /** `outcome` is assigned to the record, whoever has the claim by now. */
  async end(outcome: Sql | undefined): Promise<void> {
    this.ending.abort();
    await this.renewing;
    const giveUp = (tx: Transaction) => this.extend(tx, sql`0`);
    const id = this.archiveId;
    await this.db.transaction(function* (tx) {
      if (outcome) yield* updateRecord(tx, id, outcome);
      yield* giveUp(tx);
    });
  }

  private extend(tx: Transaction, until: Sql): Steps<void> {
    return tx.defer(
      sql`UPDATE spoolgc_archives SET run_until = ${until} WHERE id = ${this.archiveId} AND run_token = ${this.token}`,
    );
  }

  private async renew(): Promise<void> {
    const { signal } = this.ending;
    for (;;) {
      await sleep(RENEWAL, signal);
      if (signal.aborted) return;
      try {
        await this.db.transaction((tx) => this.extend(tx, sql`${NOW} + ${TERM}`));
      } catch (error) {
        // Whatever else is wrong with the database, the run will meet it too.
        if (hasCode(error, 'STORE_CLOSED')) return;
      }
    }
  }
}
