import { sql } from '../../db/sql.js';
import { LOCK_CLASS } from './dialect.js';
import { quoteName, quoteText, verbatim } from './executor.js';
import type { ServerDatabase } from './server.js';

/** One transaction, and one at a time: IF NOT EXISTS does not keep two from creating the same table. */
export function applyMigration(db: ServerDatabase, statements: readonly string[]): Promise<void> {
  const { schema } = db.renderer;
  return db.transaction(function* (tx) {
    yield* tx.defer(sql`SELECT pg_advisory_xact_lock(${LOCK_CLASS}::integer, 0)`);
    // Even with IF NOT EXISTS, creating it takes a privilege on the database.
    if (!(yield* tx.row({}, sql`SELECT 1 FROM pg_namespace WHERE nspname = ${schema}`)))
      yield* tx.defer(verbatim(`CREATE SCHEMA ${quoteName(schema)}`));
    yield* tx.defer(sql`SELECT set_config('search_path', ${quoteName(schema)}, true)`);
    // The last statement records the migration. If a rival has just done that, the store may be in use already,
    // and the others would lock its tables.
    const hasRecords = sql`SELECT 1 FROM pg_tables WHERE schemaname = ${schema} AND tablename = 'spoolgc_migrations'`;
    if ((yield* tx.row({}, hasRecords)) && (yield* tx.change(verbatim(statements.at(-1) ?? ''))) === 0)
      return;
    for (const statement of statements) yield* tx.defer(verbatim(statement));
  });
}

/** The script of the migrations, for a schema. It puts the search path back, since a team's tool goes on using it. */
export function scriptInSchema(script: string, schema: string | undefined): string {
  if (schema === undefined) return script;
  const name = quoteName(schema);
  const create = `BEGIN IF to_regnamespace(${quoteText(name)}) IS NULL THEN CREATE SCHEMA ${name}; END IF; END`;
  return [
    `DO ${quoteText(create)};`,
    "SELECT set_config('spoolgc.search_path', current_setting('search_path'), false);",
    `SET search_path TO ${name};\n`,
    script,
    "SELECT set_config('search_path', current_setting('spoolgc.search_path'), false);\n",
  ].join('\n');
}
