import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LOCK_CLASS } from './dialect.js';
import { quoteName, quoteText, verbatim } from './executor.js';

// The functions that send from SQL. They run as their caller, and name everything with its schema.

/** By the type of a body. A cast from text to bytea would read its backslashes as escapes. */
const AS_BYTES = {
  text: "pg_catalog.convert_to($2, 'UTF8')",
  json: "pg_catalog.convert_to($2::pg_catalog.text, 'UTF8')",
  jsonb: "pg_catalog.convert_to($2::pg_catalog.text, 'UTF8')",
  bytea: '$2',
};

const OPTIONS = { content_type: 'text', properties: 'jsonb', ordering_key: 'text', idempotency_key: 'text' };

const SENDERS = [
  { name: 'spoolgc_publish', first: 'topic', second: 'body', topic: '$1' },
  { name: 'spoolgc_call', first: 'name', second: 'arguments', topic: "'call:' OPERATOR(pg_catalog.||) $1" },
];

/** Creates those that are missing. A literal or a NULL, whose type is open, goes to the one for text. */
export function* installSenders(tx: Transaction, schema: string): Steps<void> {
  yield* tx.defer(sql`SELECT pg_advisory_xact_lock(${LOCK_CLASS}::integer, 0)`);
  const options = Object.entries(OPTIONS).map(([name, type]) => `${name} ${type} DEFAULT NULL`);
  for (const { name, first, second, topic } of SENDERS) {
    const qualified = `${quoteName(schema)}.${name}`;
    for (const [type, bytes] of Object.entries(AS_BYTES)) {
      const signature = `${qualified}(text, ${type}, ${Object.values(OPTIONS).join(', ')})`;
      if (yield* tx.row({}, sql`SELECT 1 WHERE to_regprocedure(${signature}) IS NOT NULL`)) continue;
      const body = `BEGIN
        INSERT INTO ${quoteName(schema)}.spoolgc_inbox (topic, body, ${Object.keys(OPTIONS).join(', ')})
        VALUES (${topic}, ${bytes}, $3, $4, $5, $6);
      END`;
      const parameters = [
        `${first} text`,
        `${second} ${type}${type === 'text' ? ' DEFAULT NULL' : ''}`,
        ...options,
      ];
      yield* tx.defer(
        verbatim(
          `CREATE FUNCTION ${qualified}(${parameters.join(', ')}) RETURNS void LANGUAGE plpgsql AS ${quoteText(body)}`,
        ),
      );
    }
  }
}
