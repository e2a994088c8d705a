import { SpoolgcError } from '../core/errors.js';
import * as column from './columns.js';
import type { Address, Database } from './database.js';
import { MIGRATIONS } from './schema-files.js';
import { list, sql } from './sql.js';
import type { Steps } from './steps.js';
import type { Transaction } from './transaction.js';

export interface Migration {
  readonly version: number;
  /** Its last statement records it. Every statement may run twice, since an engine may commit each by itself. */
  readonly text: string;
}

export function knownMigrations(engine: string): Migration[] {
  return [...(MIGRATIONS[engine] ?? [])];
}

/** All migrations as one script, for a team's own migration tool. */
export function schemaScript({ engine, placeScript = (script) => script }: Address): string {
  const migrations = knownMigrations(engine.name).map(({ text }) => text);
  return placeScript(engine.schemaPreamble + migrations.join('\n'));
}

export function statementsOf({ text }: Migration): string[] {
  return text
    .replace(/--.*$/gm, '')
    .split(/;\s*$/m)
    .filter((statement) => statement.trim() !== '');
}

function* appliedMigrations(tx: Transaction): Steps<{ version: number; breaking: boolean }[]> {
  const table = yield* tx.row({}, tx.db.engine.dialect.findTable('spoolgc_migrations'));
  if (!table) return [];
  return yield* tx.rows(
    { version: column.int, breaking: column.flag },
    sql`SELECT version, breaking FROM spoolgc_migrations`,
  );
}

/**
 * A test suite's cleaner empties every table but that of the migrations, and so takes the rows that they put in.
 * The migrations are then applied again. Their records go first, so that a run that is cut short is finished too.
 */
async function forgetIfEmptied(db: Database, known: readonly Migration[]): Promise<void> {
  const ownRow = sql`SELECT 1 FROM spoolgc_store`;
  if (await db.read((tx) => tx.row({}, ownRow))) return;
  const versions = list(known.map(({ version }) => version));
  await db.transaction((tx) =>
    tx.defer(sql`DELETE FROM spoolgc_migrations WHERE version IN (${versions}) AND NOT EXISTS (${ownRow})`),
  );
}

/** Makes sure that this version can use the store, creating or upgrading it only if `migrate` says so. */
export async function ensureSchema(db: Database, migrate: boolean): Promise<void> {
  const known = knownMigrations(db.engine.name);
  let applied = await db.read(appliedMigrations);
  const unknown = applied.find(
    (done) => done.breaking && !known.some(({ version }) => version === done.version),
  );
  if (unknown) {
    throw new SpoolgcError(
      'STORE_TOO_NEW',
      `The store at ${db.name} has migration ${unknown.version}, and this spoolgc knows only up to ${known.at(-1)?.version ?? 0}.`,
      'Upgrade spoolgc.',
    );
  }
  if (migrate && applied.length > 0) {
    await forgetIfEmptied(db, known);
    // Also if the row was there: another process may have just put it back, and be half way through the rest.
    applied = await db.read(appliedMigrations);
  }
  const missing = known.filter(({ version }) => !applied.some((done) => done.version === version));
  if (migrate) {
    for (const migration of missing) await db.maintenance.migrate(statementsOf(migration));
  } else if (applied.length === 0) {
    throw new SpoolgcError(
      db.engine.withoutStore,
      `There is no spoolgc store in ${db.name}.`,
      'Check the address, or create the store with `spoolgc init`.',
    );
  } else if (missing.length > 0) {
    throw new SpoolgcError(
      'MIGRATION_NEEDED',
      `The store at ${db.name} lacks migration ${missing.map(({ version }) => version).join(', ')}.`,
      'Upgrade it with `spoolgc init`.',
    );
  }
  await db.maintenance.afterOpening();
}
