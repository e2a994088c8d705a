import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

export function* readClock(tx: Transaction): Steps<number> {
  return (yield* tx.onlyRow({ now: column.int }, sql`SELECT ${NOW} AS now`)).now;
}
