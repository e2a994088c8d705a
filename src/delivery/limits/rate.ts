import { sumOf } from '../../core/collections.js';
import * as column from '../../db/columns.js';
import { NOW, onConflictKeep } from '../../db/dialect.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import type { Limits } from '../../store/settings.js';

// The window slides: no stretch of the period's length has more deliveries than the limit, wherever it begins.

type Rate = NonNullable<Limits['rate']>;
/** So many deliveries count against the limit until that time. */
export type Grant = [endsAt: number, deliveries: number];

/** Grants are rounded up to so many steps of the period, which bounds the row. */
const STEPS = 100;

/** Those that still count. */
export function* readGrants(tx: Transaction, holderId: number): Steps<{ grants: Grant[]; now: number }> {
  const { grants = [], now } = yield* tx.onlyRow(
    { grants: column.nullable(column.json<Grant[]>()), now: column.int },
    sql`SELECT (SELECT grants FROM spoolgc_rates WHERE holder_id = ${holderId}) AS grants, ${NOW} AS now`,
  );
  return { grants: grants.filter(([endsAt]) => endsAt > now), now };
}

/** How many more may be delivered now. Unless that is none, no other claim can change it until the transaction ends. */
export function* lockAllowance(tx: Transaction, holderId: number, { deliveries }: Rate): Steps<number> {
  function* readLeft(): Steps<number> {
    return deliveries - sumOf((yield* readGrants(tx, holderId)).grants, ([, count]) => count);
  }
  if ((yield* readLeft()) <= 0) return 0;
  yield* tx.insert(
    'spoolgc_rates (holder_id, grants)',
    [[holderId, '[]']],
    onConflictKeep('spoolgc_rates', 'grants'),
  );
  return yield* readLeft();
}

export function* spendAllowance(
  tx: Transaction,
  holderId: number,
  { per }: Rate,
  count: number,
): Steps<void> {
  const { grants, now } = yield* readGrants(tx, holderId);
  const step = Math.ceil(per / STEPS);
  const endsAt = Math.ceil((now + per) / step) * step;
  const last = grants.at(-1);
  if (last?.[0] === endsAt) last[1] += count;
  else grants.push([endsAt, count]);
  yield* writeGrants(tx, holderId, grants);
}

export function writeGrants(tx: Transaction, holderId: number, grants: readonly Grant[]): Steps<void> {
  return tx.defer(
    sql`UPDATE spoolgc_rates SET grants = ${JSON.stringify(grants)} WHERE holder_id = ${holderId}`,
  );
}

export function forgetGrants(tx: Transaction, holderId: number): Steps<void> {
  return tx.defer(sql`DELETE FROM spoolgc_rates WHERE holder_id = ${holderId}`);
}
