import { hasCode, SpoolgcError } from '../../core/errors.js';
import { newNonce } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { Database } from '../../db/database.js';
import { SEALED } from '../../db/failures.js';
import type { Trigger } from '../../db/maintenance.js';
import type { Context } from '../../store/context.js';
import { MOVED, readMovedTo, StatusEntry } from '../../store/status.js';
import { readTables } from './tables.js';

// A seal is a trigger that fails, on every table and every kind of write. So it stops plain SQL and old
// snapshots too, and costs an unsealed store nothing. Making a trigger waits for the open transactions that
// have used its table, so once all are there, no write is still under way.

async function triggersOf(db: Database): Promise<Trigger[]> {
  const tables = (await db.read(readTables))
    .map(({ name }) => name)
    .filter((name) => name !== 'spoolgc_job_runs');
  return [...tables, 'spoolgc_store'].flatMap((table) =>
    ['INSERT', 'UPDATE', 'DELETE'].map((event) => ({
      name: `${table}_seal_${event.toLowerCase()}`,
      event,
      table,
    })),
  );
}

/** Those that this user can see. */
async function presentTriggers(db: Database): Promise<Set<string>> {
  const statement = db.engine.dialect.listTriggers;
  return new Set((await db.read((tx) => tx.rows({ name: column.text }, statement))).map(({ name }) => name));
}

/** The status entry goes last, so that a seal that is half removed can still be found. */
async function remove(store: Context, triggers: readonly Trigger[]): Promise<void> {
  for (const trigger of triggers)
    await store.db.autocommit((tx) => store.db.maintenance.dropRefusal(tx, trigger));
  await store.reroute({}, (tx) => MOVED.write(tx, {}), { needsRouting: false });
}

/** Whether there was a seal. */
export async function unseal(store: Context): Promise<boolean> {
  if ((await store.db.read(readMovedTo)) === undefined) return false;
  await remove(store, await triggersOf(store.db));
  return true;
}

/** Which move relied on the seal last. */
const MOVER = new StatusEntry<number>('mover');

/** The seal of one move. `to` is an address without its password. */
export class Seal {
  private readonly claim = newNonce();
  private isNew = false;

  constructor(
    private readonly store: Context,
    private readonly to: string,
  ) {}

  /** Completes the seal that an earlier move to the same place has left, if there is one. */
  async apply(): Promise<void> {
    const { store, to, claim } = this;
    const earlier = await store.db.read(readMovedTo);
    // Two live copies would deliver everything twice, and the triggers would go on naming the first.
    if (earlier !== undefined && earlier !== to) {
      throw new SpoolgcError(
        'STORE_MOVED',
        `The source is already sealed by its move to ${earlier}.`,
        'Move that store on instead. If it is not in use, run `spoolgc copy --unseal` first.',
      );
    }
    this.isNew = earlier === undefined;
    await store.reroute(
      {},
      function* (tx) {
        yield* MOVED.write(tx, { to });
        yield* MOVER.write(tx, claim);
      },
      { needsRouting: false },
    );
    await this.createTriggers().catch((cause: unknown) => {
      if (!hasCode(cause, 'LOCK_TIMEOUT', 'ACCESS_DENIED')) throw cause;
      const hint =
        cause.code === 'LOCK_TIMEOUT'
          ? 'End the transaction that has been open for long, and run it again.'
          : 'It takes the TRIGGER privilege. PostgreSQL also asks for CREATE on the schema, and MySQL with a binary log for SUPER or log_bin_trust_function_creators. Then run it again, with the same target.';
      const message = `The source could not be sealed, so nothing was copied. ${cause.message}`;
      throw new SpoolgcError(cause.code, message, hint, { cause });
    });
  }

  /** Fails if the source may have taken a write since it was sealed. */
  async confirm(): Promise<void> {
    const { db } = this.store;
    const present = await presentTriggers(db);
    if ((await this.isOurs()) && (await triggersOf(db)).every(({ name }) => present.has(name))) return;
    throw new SpoolgcError(
      'COPY_UNFINISHED',
      'The source was unsealed during the move, or another move has begun.',
      'Run it again, unless that other move has finished.',
    );
  }

  /** Whether it did. An earlier move's seal stays, since its copy may be in use, and so does a later one's. */
  async undo(): Promise<boolean> {
    if (!this.isNew || !(await this.isOurs())) return false;
    // A user who could create none may not drop any either.
    const present = await presentTriggers(this.store.db);
    await remove(
      this.store,
      (await triggersOf(this.store.db)).filter(({ name }) => present.has(name)),
    );
    return true;
  }

  private async isOurs(): Promise<boolean> {
    return (await this.store.db.read((tx) => MOVER.read(tx)))?.value === this.claim;
  }

  private async createTriggers(): Promise<void> {
    const { db } = this.store;
    // Only harmless characters, since a trigger's text takes no values.
    const text = `${SEALED} ${this.to.replace(/\?.*/, '').replace(/[^\w:/.@-]/g, '_')}`.slice(0, 128);
    for (const trigger of await triggersOf(db)) {
      await db.autocommit((tx) => db.maintenance.createRefusal(tx, trigger, text));
    }
  }
}
