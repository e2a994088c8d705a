import type { Trigger } from '../../db/maintenance.js';
import { raw } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { quoteName, quoteText, verbatim } from './executor.js';

// What `copy` needs: the triggers that seal a store that has moved, and the sequences of the target.
//
// Each trigger has a function of the same name. Dropping that drops both, which leaves nothing behind, and is open to
// whoever made them. DROP TRIGGER would take the table's owner. TRUNCATE fires no trigger on DELETE, so it gets its own.

export function createRefusal(
  tx: Transaction,
  inSchema: string,
  { name, event, table }: Trigger,
  text: string,
): Steps<void> {
  const schema = quoteName(inSchema);
  const body = `BEGIN RAISE EXCEPTION USING MESSAGE = ${quoteText(text)}; END`;
  const trigger = (called: string, on: string, each: string) =>
    `CREATE OR REPLACE TRIGGER ${called} BEFORE ${on} ON ${schema}.${table} FOR EACH ${each} EXECUTE FUNCTION ${schema}.${name}();`;
  // One statement, so that all are made or none. The lock makes two moves take turns.
  const all = `BEGIN
    LOCK TABLE ${schema}.${table} IN SHARE ROW EXCLUSIVE MODE;
    CREATE OR REPLACE FUNCTION ${schema}.${name}() RETURNS trigger LANGUAGE plpgsql AS ${quoteText(body)};
    ${trigger(name, event, 'ROW')}
    ${event === 'DELETE' ? trigger(`${name}_all`, 'TRUNCATE', 'STATEMENT') : ''}
  END`;
  return tx.defer(verbatim(`DO ${quoteText(all)}`));
}

export function dropRefusal(tx: Transaction, inSchema: string, { name }: Trigger): Steps<void> {
  return tx.defer(verbatim(`DROP FUNCTION IF EXISTS ${quoteName(inSchema)}.${name}() CASCADE`));
}

/** Never backwards: a rollback does not undo this, and brings the rows of an earlier copy back. */
export function* advanceSequences(tx: Transaction): Steps<void> {
  for (const table of ['spoolgc_holders', 'spoolgc_inbox', 'spoolgc_inbox_rejects']) {
    const sequence = `pg_get_serial_sequence(TABLE_OID(${table})::regclass::text, 'id')`;
    yield* tx.defer(raw(`SELECT setval(${sequence}, GREATEST(MAX(id), nextval(${sequence}))) FROM ${table}`));
  }
}
