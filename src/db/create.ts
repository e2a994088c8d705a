import { errnoOf } from './failures.js';
import { raw } from './sql.js';
import type { Transaction } from './transaction.js';
import type { Work } from './work.js';

/** ER_SP_ALREADY_EXISTS and ER_TRG_ALREADY_EXISTS. */
const ALREADY_EXISTS: readonly unknown[] = [1304, 1359];

/** Creates a procedure or a trigger on MySQL, which has IF NOT EXISTS for them only from 8.0.29. */
export function* createUnlessPresent(tx: Transaction, statement: string): Work<void> {
  try {
    yield* tx.change(raw(statement));
  } catch (error) {
    if (!ALREADY_EXISTS.includes(errnoOf(error))) throw error;
  }
}
