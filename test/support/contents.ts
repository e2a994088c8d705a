import type { Query } from './driver.js';

type Db = { address: string; query: Query };

export async function tableNames({ address, query }: Db): Promise<string[]> {
  const rows = await query(
    address.startsWith('mysql:')
      ? 'SELECT table_name AS name FROM information_schema.tables WHERE table_schema = DATABASE()'
      : address.startsWith('postgres:')
        ? 'SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()'
        : "SELECT name FROM sqlite_master WHERE type = 'table'",
  );
  return rows.map(({ name }) => name).sort();
}

/** Every row of the store's tables, as text, to show that a call changed nothing. */
export async function contentsOf(db: Db) {
  const contents: Record<string, string[]> = {};
  for (const table of await tableNames(db)) {
    if (!table.startsWith('spoolgc_')) continue;
    const rows = await db.query(`SELECT * FROM ${table}`);
    contents[table] = rows.map((row) => Object.values(row).map(asText).join(' ')).sort();
  }
  return contents;
}

function asText(value: unknown) {
  return Buffer.isBuffer(value) ? value.toString('hex') : String(value);
}
