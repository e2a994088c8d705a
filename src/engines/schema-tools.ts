import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Database } from '../db/database.js';
import { raw, sql } from '../db/sql.js';

const configsOf = (name: string) =>
  ['ts', 'mts', 'js', 'mjs', 'cjs', 'json'].map((type) => `${name}.config.${type}`);

/** The tools whose everyday commands drop tables that they do not know. */
const TOOLS = [
  {
    command: 'drizzle-kit push',
    files: configsOf('drizzle'),
    tables: ['__drizzle_migrations', 'drizzle.__drizzle_migrations'],
    remedy: "Put tablesFilter: ['!spoolgc_*'] in its config",
  },
  {
    command: 'prisma db push',
    files: [...configsOf('prisma'), 'prisma/schema.prisma'],
    tables: ['_prisma_migrations'],
    remedy: 'List them under tables.external in its config',
  },
];

const IN_OWN_SCHEMA = /^postgres.*[?&]schema=(?!public(&|$))/;

async function hasAny(db: Database, tables: string[]): Promise<boolean> {
  const reads = tables.map((table) =>
    db.read((tx) => tx.rows({}, sql`SELECT 1 FROM ${raw(table)} WHERE 1 = 0`)),
  );
  return (await Promise.allSettled(reads)).some(({ status }) => status === 'fulfilled');
}

/** A line for each schema tool that has its config in `folder`, or its table beside the store. */
export async function schemaToolWarnings(db: Database, folder: string): Promise<string[]> {
  if (IN_OWN_SCHEMA.test(db.name)) return [];
  const warnings = [];
  for (const { command, files, tables, remedy } of TOOLS) {
    if (!files.some((file) => existsSync(join(folder, file))) && !(await hasAny(db, tables))) continue;
    const wayOut = db.name.startsWith('postgres')
      ? 'Give the store a schema of its own with ?schema=spoolgc'
      : remedy;
    warnings.push(
      `\`${command}\` on this database can drop the store's tables. ${wayOut}, as the package's docs/orms.md describes.`,
    );
  }
  return warnings;
}
