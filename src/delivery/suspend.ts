import { inspect } from 'node:util';
import type { Id } from '../core/ids.js';
import { LIMITS } from '../core/limits.js';
import { NOW } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { updateReferences } from '../store/references.js';

/** What is kept of a consumer's error, which may be any value at all. */
export function errorText(error: unknown): string {
  const text = error instanceof Error && error.message !== '' ? error.message : error;
  return typeof text === 'string' ? text : inspect(text);
}

/** Assignments that end a delivery's attempt as failed. */
export function failedWith(error: string): Sql {
  return sql`lease_token = 0, last_error = ${error.slice(0, LIMITS.errorLength).toWellFormed()}`;
}

/** Sets locked deliveries aside for an operator. Each keeps its message, and the turn of its ordering key. */
export function suspend(tx: Transaction, holderId: number, ids: readonly Id[], error: string): Work<void> {
  return updateReferences(
    tx,
    holderId,
    ids,
    sql`state = 'suspended', available_at = ${NOW}, ${failedWith(error)}`,
  );
}
