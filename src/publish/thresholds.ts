import { Run } from '../batch/run.js';
import { foldUsage } from '../collector/fold-usage.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { counted, formatSize } from '../core/units.js';
import type { Database } from '../db/database.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Threshold } from '../store/settings.js';
import { readUsageOf, WHOLE_STORE, type Usage, type UsageSums } from '../store/usage.js';
import type { Routing } from './routing.js';

/** With no daemon to fold the usage log, each check would read more of it than the last. */
export const MOST_UNFOLDED_ROWS = 100;

const folding = new WeakSet<Database>();

function foldInBackground(db: Database): void {
  if (folding.has(db)) return;
  folding.add(db);
  // A failure here only leaves the rows for the next publish, or the daemon.
  void foldUsage(new Run(db), { keepsOldest: true })
    .catch(() => undefined)
    .finally(() => folding.delete(db));
}

function excess(threshold: Threshold, held: Usage, added: Usage): string | undefined {
  if (held.messages + added.messages > (threshold.messages ?? Infinity)) {
    return `${counted(held.messages, 'message')}, and its high threshold is ${counted(threshold.messages ?? 0, 'message')}`;
  }
  if (held.bytes + added.bytes > (threshold.bytes ?? Infinity)) {
    return `${formatSize(held.bytes)}, and its high threshold is ${formatSize(threshold.bytes ?? 0)}`;
  }
  return undefined;
}

/** Refuses additions that would take the store or a subscription past its threshold. It takes no lock. */
export function* checkThresholds(tx: Transaction, routing: Routing, additions: UsageSums): Steps<void> {
  const limited = [
    { id: WHOLE_STORE, name: undefined, threshold: routing.storeSettings.highThreshold },
    ...routing.holders.map(({ id, name, settings }) => ({ id, name, threshold: settings.highThreshold })),
  ].filter(({ id, threshold }) => threshold && additions.byHolder.has(id));
  if (limited.length === 0) return;

  const ids = limited.map(({ id }) => id);
  const { usage, unfoldedRows } = yield* tx.fresh((own) => readUsageOf(own, ids));
  if (unfoldedRows > MOST_UNFOLDED_ROWS) foldInBackground(tx.db);
  for (const { id, name, threshold = {} } of limited) {
    const problem = excess(threshold, usage.of(id), additions.of(id));
    if (problem === undefined) continue;
    throw new SpoolgcError(
      'THRESHOLD_REACHED',
      `Nothing was published: ${name === undefined ? 'the store' : `subscription ${quoted(name)}`} holds ${problem}.`,
      `Wait until ${name === undefined ? 'messages are consumed and purged' : 'it catches up'}, or raise the threshold.`,
    );
  }
}
