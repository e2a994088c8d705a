import type { Trigger } from '../../db/maintenance.js';
import { raw } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { quoteName, quoteText, verbatim } from './executor.js';

export function* createRefusal(
  tx: Transaction,
  inSchema: string,
  { name, event, table }: Trigger,
  text: string,
): Steps<void> {
  const schema = quoteName(inSchema);
  yield* tx.defer(
    verbatim(`CREATE OR REPLACE FUNCTION ${schema}.spoolgc_refuse() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RAISE EXCEPTION ''%'', TG_ARGV[0]; END'`),
  );
  yield* tx.defer(
    verbatim(`CREATE OR REPLACE TRIGGER ${name} BEFORE ${event} ON ${schema}.${table} FOR EACH ROW
        EXECUTE FUNCTION ${schema}.spoolgc_refuse(${quoteText(text)})`),
  );
}

export function dropRefusal(tx: Transaction, inSchema: string, { name, table }: Trigger): Steps<void> {
  return tx.defer(verbatim(`DROP TRIGGER IF EXISTS ${name} ON ${quoteName(inSchema)}.${table}`));
}

export function* advanceSequences(tx: Transaction): Steps<void> {
  for (const table of ['spoolgc_holders', 'spoolgc_inbox', 'spoolgc_inbox_rejects']) {
    yield* tx.defer(
      raw(
        `SELECT setval(pg_get_serial_sequence(TABLE_OID(${table})::regclass::text, 'id'), MAX(id)) FROM ${table}`,
      ),
    );
  }
}
