import { quoted } from '../../core/errors.js';
import { MINUTE } from '../../core/time.js';
import * as column from '../../db/columns.js';
import { NOW } from '../../db/dialect.js';
import type { DeadRows, VacuumBlocker } from '../../db/maintenance.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { IS_OWN_TABLE } from './catalogue.js';
import { quoteText } from './executor.js';

/** Something is always the oldest. It is named once it is this old, or this many transactions behind. */
const WORTH_NAMING = { ageMs: MINUTE, transactions: 10_000 };

const HOLDER = {
  kind: column.oneOf<VacuumBlocker['kind']>(),
  name: column.text,
  role: column.optionalText,
  application: column.optionalText,
  database: column.optionalText,
  is_active: column.flag,
  age_ms: column.optionalInt,
  behind: column.int,
};
type Holder = column.Row<typeof HOLDER>;

/**
 * Any user may read these columns, except `xact_start`. A snapshot counts only in this database, but a transaction
 * that has written counts in any: every new snapshot reaches back to it. That is also why it wins a tie.
 */
const OLDEST_HOLDER = sql`
  SELECT kind, name, role::text, NULLIF(application, '') AS application, database::text, is_active, behind,
    floor(date_part('epoch', statement_timestamp() - since) * 1000) AS age_ms
  FROM (
    SELECT CASE WHEN datid IS NULL THEN 'standby' ELSE 'transaction' END AS kind, pid::text AS name, usename AS role,
      application_name AS application, datname AS database, true AS is_active, xact_start AS since, age(held) AS behind, rank
    FROM pg_stat_activity, LATERAL (VALUES (backend_xid, 1), (backend_xmin, 2)) h (held, rank)
    WHERE (rank = 1 OR datid IS NULL OR datname = current_database()) AND usesysid IS NOT NULL
      AND pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    UNION ALL
    SELECT 'prepared-transaction', gid, owner, NULL, database, false, prepared, age(transaction), 1 FROM pg_prepared_xacts
    UNION ALL
    SELECT 'replication-slot', slot_name::text, NULL, NULL, NULL, active, NULL, age(xmin), 2 FROM pg_replication_slots
  ) holders
  WHERE behind >= 0 ORDER BY behind DESC, rank, since LIMIT 1`;

/** Where the server gives no time: the daemon's first point of history that is newer than what is held. */
function* readAgeFromHistory(tx: Transaction, behind: number): Steps<number | undefined> {
  const { age_ms } = yield* tx.onlyRow(
    { age_ms: column.optionalInt },
    sql`SELECT ${NOW} - MIN(taken_at) AS age_ms FROM spoolgc_history WHERE age(xmin) BETWEEN 0 AND ${behind}`,
  );
  return age_ms;
}

function inWords({ kind, name, role, application, database, is_active }: Holder) {
  const known = Object.entries({ user: role, application, database }).filter(([, value]) => value);
  const whose = `(${known.map(([label, value]) => `${label} ${quoted(value)}`).join(', ')})`;
  const onStandby = 'End the long transaction on that standby, or turn its hot_standby_feedback off.';
  switch (kind) {
    case 'transaction':
      return {
        description: `the transaction of process ${name} ${whose}`,
        remedy: `Let it finish, or end it with SELECT pg_terminate_backend(${name}).`,
      };
    case 'prepared-transaction':
      return {
        description: `the prepared transaction ${quoted(name)} ${whose}`,
        remedy: `Have its transaction manager finish it, or run COMMIT PREPARED or ROLLBACK PREPARED ${quoteText(name)} in its database.`,
      };
    case 'standby':
      return { description: `the standby that process ${name} serves ${whose}`, remedy: onStandby };
    case 'replication-slot':
      return is_active
        ? { description: `the standby on the replication slot ${quoted(name)}`, remedy: onStandby }
        : {
            description: `the unused replication slot ${quoted(name)}`,
            remedy: `Start its standby again or, if that is gone for good, run SELECT pg_drop_replication_slot('${name}').`,
          };
  }
}

/** What has kept vacuum from removing dead rows for a while, if anything. */
export function* readBlocker(tx: Transaction): Steps<VacuumBlocker | undefined> {
  // Some hosts close these views to their tenants, and an error would end the transaction.
  const { may_look } = yield* tx.onlyRow(
    { may_look: column.flag },
    sql`SELECT bool_and(has_table_privilege(name, 'SELECT')) AS may_look
        FROM unnest('{pg_stat_activity,pg_stat_progress_vacuum,pg_prepared_xacts,pg_replication_slots}'::text[]) name`,
  );
  const holder = may_look ? yield* tx.row(HOLDER, OLDEST_HOLDER) : undefined;
  if (!holder) return undefined;
  const { kind, name, role: user, application, database, behind: transactions } = holder;
  const ageMs = holder.age_ms ?? (yield* readAgeFromHistory(tx, transactions));
  if ((ageMs ?? 0) < WORTH_NAMING.ageMs && transactions < WORTH_NAMING.transactions) return undefined;
  return { kind, name, user, application, database, ageMs, transactions, ...inWords(holder) };
}

export function* readDeadRows(tx: Transaction): Steps<DeadRows> {
  const { count } = yield* tx.onlyRow(
    { count: column.int },
    sql`SELECT SUM(pg_stat_get_dead_tuples(c.oid)) AS count FROM pg_class c WHERE ${IS_OWN_TABLE}`,
  );
  return { count, keptBy: yield* readBlocker(tx) };
}
