import { countCollectable } from '../collector/dry-run.js';
import { timeOfId } from '../core/time-range.js';
import { DAY, HOUR, MINUTE } from '../core/time.js';
import { formatDuration } from '../core/units.js';
import type { Database } from '../db/database.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { HEARTBEAT } from '../store/status.js';
import { EVER_PURGED, readUsageLogKeys, usageTotalsOf } from '../store/usage.js';
import { readOwner } from './owner.js';

const LOOK_EVERY = 5 * MINUTE;
/** A purge that runs every night is never this late. */
const LONG = DAY + 2 * HOUR;
/** Nor one that runs every week, which a store that has only been purged by hand may have. */
const LONG_AFTER_A_MANUAL_PURGE = 8 * DAY;
/** The search for garbage ends here, since it runs in the application's process. */
const MOST_EXAMINED = 50_000;

/** A process may open one store many times. */
const warned = new Set<string>();

/** For how many milliseconds nothing has collected, if that is long and there is garbage. Call it in a snapshot. */
function* readNeglect(tx: Transaction): Steps<number | undefined> {
  // Every pass and every purge empties the usage log, and every publish and release adds to it.
  const [oldest] = yield* readUsageLogKeys(tx, undefined, 1);
  const age = oldest ? (yield* readClock(tx)) - timeOfId(oldest.id) : 0;
  if (age < LONG || (yield* readOwner(tx))) return undefined;
  const wasPurged = yield* tx.row({}, sql`SELECT 1 FROM ${usageTotalsOf([EVER_PURGED]).rows}`);
  if (wasPurged && age < LONG_AFTER_A_MANUAL_PURGE && !(yield* HEARTBEAT.read(tx))) return undefined;
  const { messages } = yield* countCollectable(tx, (examined) => examined >= MOST_EXAMINED);
  return messages > 0 ? age : undefined;
}

/** Warns a process, once, that it publishes to a store which nobody collects. */
export class NeglectWatch {
  private nextLook = 0;

  constructor(private readonly db: Database) {}

  /** For each publish. It seldom does anything, and then in the background. */
  published(): void {
    if (performance.now() < this.nextLook) return;
    this.postpone();
    // After the publish has taken its connection. A database that fails is for the publish to report.
    setImmediate(() => void this.look().catch(() => undefined));
  }

  /** For when this process starts a collector, which needs a moment to show in the store. */
  postpone(): void {
    this.nextLook = performance.now() + LOOK_EVERY;
  }

  async look(): Promise<void> {
    const { name } = this.db;
    const age = warned.has(name) ? undefined : await this.db.snapshot(readNeglect);
    if (age === undefined || warned.has(name)) return;
    warned.add(name);
    process.emitWarning(
      `Nothing has collected the store at ${name} for ${formatDuration(age)}, so messages that nobody needs stay in it. ` +
        'Run `spoolgc daemon`, call store.startCollector(), or run `spoolgc purge` regularly.',
      { type: 'SpoolgcWarning', code: 'SPOOLGC_NOT_COLLECTED' },
    );
  }
}
