import { sleep } from '../core/time.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Run } from './run.js';

/** How long a run that waits for locks does so without getting any, in milliseconds. */
const LOCK_PATIENCE = 2_000;
const LOCK_POLL = 15;

export interface Step<Key> {
  /** Keys that the batch did not get to, or did not finish. */
  readonly remaining?: Key[];
  /** Keys whose rows someone else has locked. */
  readonly locked: Key[];
}

/** A walk over a table: keys are read without locks, then worked off in batches that skip locked rows. */
export interface Sweep<Key, Result extends Step<Key>> {
  /** Names the rows in a shortfall. Without it, locked rows are simply left for the next run. */
  readonly rowsAre?: string;
  readonly pageSize: number;
  /** The keys after `after`. A short page is the last. */
  page(tx: Transaction, after: Key | undefined): Steps<Key[]>;
  /** The first of the keys, as many as suit one batch. With this, batches can run side by side. */
  share?(keys: Key[]): Key[];
  /** Works on the first of the keys, or more. It may be rolled back and run again. */
  work(tx: Transaction, keys: Key[]): Steps<Result>;
  committed?(result: Result): void;
}

/** Works off keys until `more` has none left. Returns those that were locked. */
async function workOff<Key, Result extends Step<Key>>(
  run: Run,
  steps: Sweep<Key, Result>,
  more: () => Promise<Key[]>,
): Promise<Key[]> {
  const locked: Key[] = [];
  const running = new Set<Promise<unknown>>();
  const failures: unknown[] = [];
  let pending: Key[] = [];
  async function workOn(keys: Key[]): Promise<void> {
    const result = await run.batch((tx) => steps.work(tx, keys));
    if (result) steps.committed?.(result);
    locked.push(...(result?.locked ?? keys));
    pending = (result?.remaining ?? []).concat(pending);
  }

  try {
    while (!run.isOver() && failures.length === 0) {
      const page = pending.length < steps.pageSize ? await more() : [];
      pending = pending.concat(page);
      if (pending.length > 0 && running.size < (steps.share ? run.lanes : 1)) {
        const keys = pending.splice(0, Math.min(steps.pageSize, steps.share?.(pending).length ?? Infinity));
        const batch: Promise<unknown> = workOn(keys)
          .catch((error: unknown) => failures.push(error))
          .finally(() => running.delete(batch));
        running.add(batch);
      } else if (running.size > 0) await Promise.race(running);
      else break;
    }
  } finally {
    await Promise.all(running);
  }
  if (failures.length > 0) throw failures[0];
  return locked;
}

export async function sweep<Key, Result extends Step<Key>>(
  run: Run,
  steps: Sweep<Key, Result>,
): Promise<void> {
  let last: Key | undefined;
  let exhausted = false;
  let locked = await workOff(run, steps, async () => {
    if (exhausted) return [];
    const page = await run.db.read((tx) => steps.page(tx, last));
    exhausted = page.length < steps.pageSize;
    last = page.at(-1);
    return page;
  });
  if (steps.rowsAre === undefined) return;

  // Another collector only moves work on to a later stage. Once it lets go, our next sweep finds it there.
  let deadline = performance.now() + LOCK_PATIENCE;
  while (run.waitsForLocks && locked.length > 0 && performance.now() < deadline && !run.isOver()) {
    await sleep(LOCK_POLL);
    const again = locked;
    const before = again.length;
    locked = await workOff(run, steps, () => Promise.resolve(again.splice(0)));
    if (locked.length < before) deadline = performance.now() + LOCK_PATIENCE;
  }
  if (locked.length > 0) run.leftLocked(steps.rowsAre);
}
