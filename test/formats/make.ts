// Writes a store of today's format, with a row in every table, for the engines that are named. Run it again whenever
// an unreleased format changes, and never for a released one. After a build:
// node --import tsx test/formats/make.ts 2 sqlite mysql postgres
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';
import pg from 'pg';
import { swapLogs } from '../../dist/src/collector/passes.js';
import { Run } from '../../dist/src/batch/run.js';
import { newId } from '../../dist/src/core/ids.js';
import { openStore } from '../../dist/src/index.js';
import { claimLease } from '../../dist/src/daemon/lease.js';
import { otherLog, readActiveLog } from '../../dist/src/store/ledger/logs.js';
import { SILENT } from '../broker/support.js';
import { startMariaDb } from '../support/mariadb.js';
import { findPostgresProgram, startPostgres } from '../support/postgres.js';
import { waitFor } from '../support/wait.js';
import { SCAN, SHARED } from './contents.js';

/** The test must pass on any date. */
const AGES = '36000d';

const PROCEDURES = {
  mysql: 'CREATE PROCEDURE note(n INT) INSERT INTO effects VALUES (n)',
  postgres: "CREATE PROCEDURE note(n INT) LANGUAGE sql AS 'INSERT INTO effects VALUES (n)'",
};

async function fillBroker(store, query, engine: string) {
  const { broker } = store;
  await query('CREATE TABLE effects (n INT PRIMARY KEY)');
  if (PROCEDURES[engine]) await query(PROCEDURES[engine]);
  await broker.enable();
  await broker.activate('note', {
    retry: { attempts: 1 },
    ...(!PROCEDURES[engine] && { statement: 'INSERT INTO effects VALUES (:n)' }),
  });
  await query(
    `INSERT INTO spoolgc_inbox (topic, body) VALUES ('call:note', '{"n": 1}'), ('call:note', '{"n": 1}'), ('nowhere', 'rejected')`,
  );
  const collector = store.startCollector({ engineId: 'first', logger: SILENT });
  await waitFor(
    async () =>
      (await store.suspended()).length +
        (await broker.events()).filter(({ messageId }) => messageId).length ===
      2,
  );
  await collector.stop();

  await broker.messageType('Order', { schema: { type: 'object' } });
  await broker.contract('Ordering', { Order: 'initiator' });
  await broker.service('shop');
  await broker.service('warehouse', { contracts: ['Ordering'] });
  const conversation = await broker.begin({
    from: 'shop',
    to: 'warehouse',
    contract: 'Ordering',
    lifetime: AGES,
  });
  await broker.send(conversation, { type: 'Order', body: '{"item": 7}' });
}

/** Leaves one message, which shares the part of an archived and purged one. */
async function fillArchive(store, query) {
  const to = mkdtempSync(join(tmpdir(), 'spoolgc-'));
  await store.archive.create('vault', { topic: 'scans', to });
  const first = await store.get((await store.publish('scans', { body: SHARED })).id);
  const { id } = await store.publish('scans', { body: first.part('body') });
  await store.hold(id, 'legal');
  await store.runJob('archive');
  await store.archive.remove('vault');
  rmSync(to, { recursive: true });
  await query("UPDATE spoolgc_archives SET folder = '/var/lib/spoolgc-archive/vault'");
}

async function fill(address: string, connection, query) {
  const store = await openStore(address, { migrate: true });
  const { db } = store.context;
  await fillBroker(store, query, db.engine.name);
  await fillArchive(store, query);
  await store.configure({ sizeMark: '40 GB' });
  await store.topic('orders', {
    retention: { age: AGES },
    idempotencyWindow: AGES,
    tracking: { for: AGES, properties: ['region'] },
    reliability: 'assured',
  });
  await store.subscribe('billing', {
    topic: 'orders',
    retry: { attempts: 3 },
    limits: { rate: { deliveries: 1_000, per: '1h' } },
  });
  await store.subscribe('europe', { topic: 'orders', filter: { region: 'eu' } });
  await store.subscribe('alone', { topic: 'notes' });

  const parts = [{ name: 'scan', contentType: 'image/png', data: SCAN }];
  const { id } = await store.publish('orders', {
    body: 'größer 😀',
    properties: { region: 'eu' },
    parts,
    idempotencyKey: 'once',
    priority: 5,
    ttl: AGES,
  });
  await store.hold(id, 'audit');
  await store.publishMany(
    'orders',
    ['first', 'second'].map((body) => ({ body, orderingKey: 'k' })),
  );
  await store.receive('billing', { max: 10, lease: '1ms' });
  await store.purge();
  for (const job of ['history', 'sample', 'check']) await store.runJob(job);

  await store.publish('orders', { body: 'in one log', orderingKey: 'other' });
  await swapLogs(new Run(db), otherLog(await db.read(readActiveLog)));
  await store.publish('orders', { body: 'in the other log' });
  await store.publish('notes', { body: 'garbage' });
  await store.ack(await store.receive('alone'));
  // A report does the books of that acknowledgement.
  await store.report();
  await query("INSERT INTO spoolgc_inbox (topic, body) VALUES ('notes', 'from SQL')");
  await db.autocommit((tx) => claimLease(tx, { engineId: 'killed', incarnationId: newId() }, 1));
  // It is committed when nobody is left to route it.
  await query('BEGIN');
  // As a stream, since SQLite would route anything else at once.
  await store.publish('notes', { body: Readable.from(['not yet routed']) }, { connection });
  await store.close();
  await query('COMMIT');
  // These would name the machine.
  await query("UPDATE spoolgc_job_runs SET engine_id = 'first'");
}

const [format, ...wanted] = process.argv.slice(2);
const pathOf = (ending: string) =>
  fileURLToPath(new URL(`format-${Number(format)}.${ending}`, import.meta.url));

const MAKERS: Record<string, () => Promise<void>> = {
  async sqlite() {
    rmSync(pathOf('db'), { force: true });
    await (await openStore(pathOf('db'), { migrate: true })).close();
    const connection = new Sqlite(pathOf('db'));
    await fill(pathOf('db'), connection, (text) => connection.exec(text));
    connection.exec('VACUUM').close();
  },

  async mysql() {
    const server = await startMariaDb();
    await (await openStore(`${server.address}/shop`, { migrate: true })).close();
    const connection = await createConnection(`${server.address}/shop`);
    await fill(`${server.address}/shop`, connection, (text) => connection.query(text));
    await connection.end();
    const options = ['--single-transaction', '--hex-blob', '--routines', '--skip-comments'];
    writeFileSync(
      pathOf('sql'),
      execFileSync('mariadb-dump', ['--no-defaults', '-uroot', `-S${server.socket}`, ...options, 'shop']),
    );
    await server.stop();
  },

  async postgres() {
    const server = await startPostgres();
    const address = `${server.address}/shop`;
    await (await openStore(address, { migrate: true })).close();
    const connection = new pg.Client({ connectionString: address });
    await connection.connect();
    await fill(address, connection, (text) => connection.query(text));
    await connection.end();
    const options = ['--no-owner', '--no-toast-compression', '-d', address];
    const dump = execFileSync(findPostgresProgram('pg_dump'), options, { encoding: 'utf8' });
    // An older psql does not know these two commands.
    writeFileSync(pathOf('pgsql'), dump.replace(/^\\(un)?restrict .*\n/gm, ''));
    await server.stop();
  },
};

if (wanted.length === 0 || !wanted.every((name) => name in MAKERS))
  throw new Error(`Pass the format's number, and some of ${Object.keys(MAKERS).join(', ')}.`);
for (const name of wanted) await MAKERS[name]();
