import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { openStore } from '../../src/index.js';
import { storeWithCli } from '../cli/support.js';
import { postgres } from '../support/engines.js';
import { changeAddress } from '../support/mysql-address.js';
import { POSTGRES_NOT_DURABLE, startPostgres, type Postgres } from '../support/postgres.js';

/** A server for one file: on the shared one, any other test's transaction would hold vacuum back. */
export function ownServer(settings: Record<string, string> = {}) {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres({ ...POSTGRES_NOT_DURABLE, autovacuum: 'off', ...settings });
  });
  afterAll(() => server?.stop());
  const create = () => postgres.create(server.address);
  return {
    server: () => server,
    create,
    newStore: (subscribers = ['a']) => storeWithCli(subscribers, { name: 'postgres', create }),
  };
}

/** The store as a new role sees it, which may only read and write rows. */
export async function openForRowsOnly(db) {
  const role = `spoolgc_${randomBytes(6).toString('hex')}`;
  await db.query(`CREATE ROLE ${role} LOGIN`);
  onTestFinished(() =>
    db.query(`REASSIGN OWNED BY ${role} TO CURRENT_USER; DROP OWNED BY ${role}; DROP ROLE ${role}`),
  );
  await db.query(`GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO ${role}`);
  const address = changeAddress(db.address, { username: role });
  const store = await openStore(address);
  onTestFinished(() => store.close());
  return { store, role, address };
}

export async function openSnapshot(db) {
  const snapshot = await db.begin({ isolation: 'REPEATABLE READ' });
  const [{ pid }] = await snapshot.query("SELECT pg_backend_pid() AS pid, 'secret query'");
  return { ...snapshot, pid };
}

/** Makes whatever is open now old enough to be named. */
export function passTransactions(db) {
  return db.query(
    'DO $$ BEGIN FOR n IN 1..10000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$',
  );
}

export async function bytesOf(db, table: string): Promise<number> {
  return (await db.query(`SELECT pg_total_relation_size('spoolgc_${table}') AS bytes`))[0].bytes;
}
