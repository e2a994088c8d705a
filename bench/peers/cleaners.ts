import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { openStore } from 'spoolgc';
import type { Bed, Client } from '../support/beds.js';
import { UNREFERENCED, verifyCollected, type Filled } from '../support/fill.js';
import { timed, type Contender } from '../support/measure.js';

// Ways to delete the garbage of a store. Batch sizes are the fastest of those tried for each.

const BATCH = 10_000;

const literal = (id: string) => `X'${id}'`;

function cleaner(filled: Filled, clean: (client: Client) => Promise<unknown>): Contender {
  return async () => {
    await filled.bed.restore();
    const client = await filled.bed.connect();
    return { run: () => clean(client), after: () => client.close().then(() => verifyCollected(filled)) };
  };
}

export function spoolgc(filled: Filled): Contender {
  return async () => {
    await filled.bed.restore();
    const store = await openStore(filled.bed.address);
    return { run: () => store.purge(), after: () => store.close().then(() => verifyCollected(filled)) };
  };
}

/** Is told what the garbage is, checks nothing and keeps no books. */
export function floor(filled: Filled): Contender {
  return cleaner(filled, async (client) => {
    for (let start = 0; start < filled.garbage.length; start += BATCH) {
      const ids = filled.garbage.slice(start, start + BATCH);
      const spell = filled.bed.engine === 'PostgreSQL' ? (id: string) => `'\\x${id}'` : literal;
      const chosen =
        filled.live === 0 ? `BETWEEN ${spell(ids[0])} AND ${spell(ids.at(-1))}` : `IN (${ids.map(spell)})`;
      await client.query(`BEGIN; DELETE FROM spoolgc_parts WHERE message_id ${chosen};
                          DELETE FROM spoolgc_spool WHERE id ${chosen}; COMMIT`);
    }
  });
}

/** Walks the spool once, without locks, and deletes each batch that it finds under the same condition. */
export function antiJoin(filled: Filled): Contender {
  return cleaner(filled, async (client) => {
    for (let after = ''; ;) {
      const rows = await client.query(`SELECT HEX(id) AS id FROM spoolgc_spool s
                                       WHERE s.id > ${literal(after)} AND ${UNREFERENCED} ORDER BY s.id LIMIT ${BATCH}`);
      if (rows.length === 0) return;
      after = rows.at(-1).id;
      const chosen =
        filled.live === 0
          ? `BETWEEN ${literal(rows[0].id)} AND ${literal(after)}`
          : `IN (${rows.map(({ id }) => literal(id))})`;
      const remove = (table: string, id: string) =>
        `DELETE FROM ${table} WHERE ${id} ${chosen} AND NOT EXISTS (SELECT 1 FROM spoolgc_refs r WHERE r.message_id = ${table}.${id})`;
      await client.query(
        `BEGIN; ${remove('spoolgc_parts', 'message_id')}; ${remove('spoolgc_spool', 'id')}; COMMIT`,
      );
      if (rows.length < BATCH) return;
    }
  });
}

/** Runs pt-archiver on each of the two tables that a message is in. */
async function runPtArchiver({ address }: Bed, argsFor: (table: string, id: string) => string[]) {
  const { port, pathname } = new URL(address);
  for (const [table, id] of Object.entries({ spoolgc_parts: 'message_id', spoolgc_spool: 'id' })) {
    await promisify(execFile)('pt-archiver', [
      `--source=h=127.0.0.1,P=${port},u=root,D=${pathname.slice(1)},t=${table},A=binary`,
      ...argsFor(table, id),
      ...['--bulk-delete', `--limit=${BATCH}`, '--commit-each'],
      ...['--no-check-charset', '--no-version-check', '--set-vars=tx_isolation="READ-COMMITTED"'],
    ]);
  }
}

/** Perl's start-up is measured apart, by a run that finds nothing, and taken off. */
const startUpOf = async (idle: () => Promise<unknown>) => Math.min(await timed(idle), await timed(idle));

export function ptArchiver(filled: Filled): Contender {
  const purge = (more: string) =>
    runPtArchiver(filled.bed, (table, id) => [
      `--where=${more} NOT EXISTS (SELECT 1 FROM spoolgc_refs r WHERE r.message_id = ${table}.${id})`,
      ...['--purge', '--primary-key-only'],
    ]);
  return async () => {
    await filled.bed.restore();
    const overhead = await startUpOf(() => purge('0 AND'));
    return { run: () => purge(''), overhead, after: () => verifyCollected(filled) };
  };
}

/** Moves every message to files, and gives the ms. It neither compresses, syncs nor reads back, and leaves the references. */
export async function ptArchiverToFile(bed: Bed, folder: string): Promise<number> {
  const move = (where: string) =>
    runPtArchiver(bed, (table) => [`--where=${where}`, `--file=${join(folder, table)}`, '--buffer']);
  const overhead = await startUpOf(() => move('0 = 1'));
  return (await timed(() => move('1 = 1'))) - overhead;
}
