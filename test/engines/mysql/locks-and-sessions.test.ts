// A caller's transaction stays open while others work, so a call that waits for one of its locks never ends.
// The tables are nearly empty, which is when the server prefers a scan and when a gap is widest.
import { createConnection } from 'mysql2/promise';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { LIMITS, openStore } from '../../../src/index.js';
import { doBookkeeping } from '../../support/consume.js';
import { freshStore, mysql } from '../../support/engines.js';
import { leftoverRows } from '../../support/leftovers.js';
import { NOT_DURABLE, startMariaDb } from '../../support/mariadb.js';
import { connectionOptions } from '../../support/mysql-address.js';
import { startProxy } from '../../support/proxy.js';
import { bodies, digest, noise } from '../../support/samples.js';
import { sessionsWhere } from '../../support/sessions.js';
import { waitFor } from '../../support/wait.js';

const ISOLATIONS = ['REPEATABLE READ', 'READ COMMITTED'];

/** One message, for `a` and `b` on topic `t`. */
async function scene(server = undefined) {
  const db = await mysql.create(server);
  const store = await db.open();
  for (const name of ['a', 'b']) await store.subscribe(name, { topic: 't' });
  const { id } = await store.publish('t', { body: 'first' });
  return { store, db, id };
}

async function consume(store, name) {
  const deliveries = await store.receive(name, { max: 100 });
  await store.ack(deliveries);
  return deliveries;
}

async function beginWithSnapshot(db) {
  const caller = await db.begin();
  await caller.query('SELECT COUNT(*) FROM spoolgc_holders');
  return caller;
}

/** Takes new messages, with one holder and with several, from publishing to deletion. */
async function expectOthersUnblocked(store) {
  await store.subscribe('solo', { topic: 'u' });
  const ids = [(await store.publish('t', {})).id, (await store.publish('u', {})).id];
  for (const id of ids) await store.hold(id, 'audit');
  for (const name of ['a', 'b', 'solo']) await consume(store, name);
  await store.runJob('rollup');
  for (const id of ids) await store.release(id, 'audit');
  await store.unsubscribe('solo');
  expect(await store.purge()).toMatchObject({ complete: true });
  for (const id of ids) expect(await store.get(id)).toBeUndefined();
}

async function expectDrains(store, db) {
  for (const name of ['a', 'b']) await store.unsubscribe(name, { force: true });
  expect(await store.purge()).toMatchObject({ complete: true });
  expect(await leftoverRows(db)).toEqual({});
}

function waitUntilRunning(db, statement) {
  const isRunning = (session) => session.statement.includes(statement);
  return waitFor(async () => (await sessionsWhere(db, isRunning)).length);
}

describe.each(ISOLATIONS)('under %s, an open transaction', (isolation) => {
  test('that published blocks nobody, and its message outlasts the passes', async () => {
    const { store, db } = await scene();
    const { connection, commit } = await db.begin({ isolation });
    const { id } = await store.publish('t', { body: 'late' }, { connection });
    await expectOthersUnblocked(store);
    await expectOthersUnblocked(store);
    await commit();
    expect(await consume(store, 'a')).toMatchObject([{ id }]);
    expect(await store.purge()).toMatchObject({ messages: 0 });
    await expectDrains(store, db);
  });

  test('that acknowledged blocks nobody, and keeps the message until it commits', async () => {
    const { store, db, id } = await scene();
    const deliveries = await store.receive('a');
    const { connection, commit } = await db.begin({ isolation });
    await store.ack(deliveries, { connection });
    await expectOthersUnblocked(store);
    expect(await store.get(id)).toBeDefined();
    await commit();
    expect(await store.purge()).toMatchObject({ messages: 1 });
    await expectDrains(store, db);
  });

  test('that received blocks nobody, not even another consumer of its subscription', async () => {
    const { store, db, id } = await scene();
    const { connection, rollback } = await db.begin({ isolation });
    expect(await store.receive('a', { max: 9, connection })).toMatchObject([{ id }]);
    expect(await store.receive('a', { max: 9, connection })).toEqual([]);
    await expectOthersUnblocked(store);
    await rollback();
    expect(await store.receive('a')).toMatchObject([{ id, attempt: 1 }]);
  });

  test('that held blocks nobody, not even another user of the new name', async () => {
    const { store, db, id } = await scene();
    await store.subscribe('keeper', { topic: 'k' });
    const kept = await store.publish('k', {});
    const { connection, commit } = await db.begin({ isolation });
    await store.hold(kept.id, 'audit', { connection });
    await expectOthersUnblocked(store);
    expect(await store.get(id)).toBeUndefined();

    await consume(store, 'keeper');
    expect(await store.purge()).toMatchObject({ messages: 0, complete: false, stoppedBy: 'locked' });
    await commit();
    expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
    expect(await store.release(kept.id, 'audit')).toBe(true);
    await expectDrains(store, db);
  });

  test.each(['commit', 'rollback'])('that held makes a second hold wait for its %s', async (end) => {
    const { store, db, id } = await scene();
    const [first, second] = [await db.begin({ isolation }), await db.begin({ isolation })];
    await store.hold(id, 'audit', { connection: first.connection });
    const waiting = store.hold(id, 'audit', { connection: second.connection });
    await waitUntilRunning(db, 'spoolgc_spool');
    await first[end]();
    expect(await waiting).toBe(end === 'rollback');
    await second.commit();
    expect(await store.release(id, 'audit')).toBe(true);
    await expectDrains(store, db);
  });
});

test("a key list that names nearly every row never waits on another's row", async () => {
  const { store, db } = await scene();
  await store.publishMany('t', bodies(3));
  const { connection, commit } = await db.begin();
  // Large, so that it is written to the spool before the commit.
  await store.publish('t', { body: noise(300_000) }, { connection });
  await store.publishMany('t', bodies(3));
  for (const name of ['a', 'b']) expect(await consume(store, name)).toHaveLength(7);
  expect(await store.purge()).toMatchObject({ messages: 7, complete: true });
  await commit();
  expect(await db.count('spool')).toBe(1);
});

describe("a caller's old snapshot", () => {
  test('publishes to the subscriptions that exist now', async () => {
    const { store, db } = await scene();
    await store.subscribe('moved', { topic: 't' });
    const { connection, commit } = await beginWithSnapshot(db);
    await store.subscribe('new', { topic: 't' });
    await store.subscribe('moved', { topic: 'u', update: true });
    await store.unsubscribe('b', { force: true });
    const { id, subscriptions } = await store.publish('t', {}, { connection });
    expect(subscriptions).toEqual(['a', 'new']);
    expect((await store.publish('u', {}, { connection })).subscriptions).toEqual(['moved']);
    await commit();
    expect(await store.receive('new')).toMatchObject([{ id }]);
  });

  test('holds, releases and acknowledges what is newer than itself', async () => {
    const { store, db } = await scene();
    const { connection, commit } = await beginWithSnapshot(db);
    await store.subscribe('new', { topic: 'u' });
    const { id } = await store.publish('u', {});
    await store.hold(id, 'audit');
    await expect(store.unsubscribe('new', { connection })).rejects.toMatchObject({
      code: 'WOULD_DROP_MESSAGES',
    });
    await expect(store.hold(id, 'new', { connection })).rejects.toMatchObject({ code: 'NAME_TAKEN' });
    await expect(store.subscribe('audit', { topic: 'u', connection })).rejects.toMatchObject({
      code: 'NAME_TAKEN',
    });
    expect(await store.hold(id, 'audit', { connection })).toBe(false);
    expect(await store.release(id, 'audit', { connection })).toBe(true);
    expect(await store.ack(await store.receive('new'), { connection })).toEqual({ acknowledged: 1 });
    await commit();
    await expectDrains(store, db);
  });

  test('neither holds nor receives a message that has been purged since', async () => {
    const { store, db, id } = await scene();
    const { connection, commit } = await beginWithSnapshot(db);
    for (const name of ['a', 'b']) await consume(store, name);
    await store.purge();
    expect(await store.receive('a', { connection })).toEqual([]);
    await expect(store.hold(id, 'audit', { connection })).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    await expectOthersUnblocked(store);
    await commit();
    await expectDrains(store, db);
  });
});

describe('under REPEATABLE READ no gap is locked by', () => {
  /** Sorts after every real id, so the gap before it is where publishers insert. */
  const FUTURE_ID = 'ffffffff-ffff-7fff-bfff-ffffffffffff';

  test('a second acknowledgement', async () => {
    const { store, db } = await scene();
    const deliveries = await consume(store, 'b');
    await doBookkeeping(store);
    const { connection, commit } = await db.begin();
    expect(await store.ack(deliveries, { connection })).toEqual({ acknowledged: 0 });
    await expectOthersUnblocked(store);
    await commit();
    await expectDrains(store, db);
  });

  test('a hold of a message that is gone', async () => {
    const { store, db } = await scene();
    const { connection, commit } = await db.begin();
    await expect(store.hold(FUTURE_ID, 'audit', { connection })).rejects.toMatchObject({
      code: 'MESSAGE_GONE',
    });
    await expectOthersUnblocked(store);
    await commit();
    await expectDrains(store, db);
  });

  test("a release of nothing, also under a name that has become a subscription's", async () => {
    const { store, db, id } = await scene();
    for (const name of ['audit', 'reused']) {
      await store.hold(id, name);
      await store.release(id, name);
    }
    await store.subscribe('reused', { topic: 'elsewhere' });
    const { connection, commit } = await db.begin();
    expect(await store.release(FUTURE_ID, 'audit', { connection })).toBe(false);
    expect(await store.release(FUTURE_ID, 'unheard of', { connection })).toBe(false);
    await expect(store.release(FUTURE_ID, 'reused', { connection })).rejects.toMatchObject({
      code: 'NAME_TAKEN',
    });
    await expectOthersUnblocked(store);
    await commit();
    await expectDrains(store, db);
  });

  test('a receive that skips a delivery which another transaction has locked', async () => {
    const { store, db, id } = await scene();
    const [first, second] = [await db.begin(), await db.begin()];
    expect(await store.receive('b', { connection: first.connection })).toMatchObject([{ id }]);
    expect(await store.receive('b', { connection: second.connection })).toEqual([]);
    await expectOthersUnblocked(store);

    await second.connection.query('COMMIT AND CHAIN');
    const free = await store.publish('t', {});
    expect(await store.receive('b', { max: 9, connection: second.connection })).toMatchObject([
      { id: free.id },
    ]);
    await expectOthersUnblocked(store);
  });
});

describe('a connection that fails', () => {
  async function sceneBehindProxy() {
    const { db } = await scene();
    const proxy = await startProxy(db.address);
    const store = await openStore(proxy.address);
    onTestFinished(async () => {
      await store.close();
      await proxy.close();
    });
    return { store, db, proxy };
  }

  test('before the reply to COMMIT gives COMMIT_UNKNOWN, and nothing is done twice', async () => {
    const { store, db, proxy } = await sceneBehindProxy();
    void proxy.dropNextCommitReply();
    await expect(store.publish('t', {})).rejects.toMatchObject({ code: 'COMMIT_UNKNOWN' });
    expect(await db.count('spool')).toBe(2);

    const deliveries = await store.receive('a', { max: 9 });
    void proxy.dropNextCommitReply();
    await expect(store.ack(deliveries)).rejects.toMatchObject({ code: 'COMMIT_UNKNOWN' });
    expect(await store.ack(deliveries)).toEqual({ acknowledged: 0 });
    expect(await store.purge()).toMatchObject({ messages: 0 });
    await expectDrains(store, db);
  });

  test('while it is idle is replaced unnoticed', async () => {
    const { store, db, proxy } = await sceneBehindProxy();
    await Promise.all([store.report(), store.report(), store.report()]);
    proxy.cut();
    await store.publish('t', {});
    expect(await db.count('spool')).toBe(2);
  });
});

test("a deadlock is retried in the store's own transaction", async () => {
  const { store, db, id } = await scene();
  await store.hold(id, 'audit');
  const { connection, commit } = await db.begin();
  // The server gives up the transaction that has written less.
  await store.publishMany('t', bodies(50), { connection });
  await store.release(id, 'audit', { connection });
  const rival = store.hold(id, 'audit');
  await waitUntilRunning(db, 'spoolgc_refs');
  expect(await store.hold(id, 'legal', { connection })).toBe(true);
  await commit();
  expect(await rival).toBe(true);
  for (const name of ['audit', 'legal']) expect(await store.release(id, name)).toBe(true);
  await expectDrains(store, db);
});

/** Every writing call, with names and bytes that a wrong character set or SQL mode would spoil. */
async function expectWholeCycle(store, db, connection = undefined) {
  const name = `'"\\ ?:x é 📦`;
  const write = connection ? { connection } : {};
  const body = noise(600_000);
  await connection?.beginTransaction();
  await store.subscribe(name, { topic: name }, write);
  const messages = [{ body, properties: { [name]: name } }, { body: name }, {}];
  const [{ id }] = await store.publishMany(name, messages, write);
  expect(await store.hold(id, `hold ${name}`, write)).toBe(true);
  expect(await store.hold(id, `hold ${name}`, write)).toBe(false);
  await connection?.commit();

  await connection?.beginTransaction();
  const deliveries = await store.receive(name, { max: 9 }, write);
  expect(deliveries).toMatchObject([
    { id, topic: name, properties: { [name]: name }, size: body.length, attempt: 1 },
    { size: Buffer.byteLength(name) },
    { size: 0 },
  ]);
  expect(digest(await deliveries[0].bytes())).toBe(digest(body));
  expect(await deliveries[1].text()).toBe(name);
  expect(await store.ack(deliveries, write)).toEqual({ acknowledged: 3 });
  expect(await store.ack(deliveries, write)).toEqual({ acknowledged: 0 });
  expect(await store.release(id, `hold ${name}`, write)).toBe(true);
  expect(await store.release(id, `hold ${name}`, write)).toBe(false);
  await store.unsubscribe(name, { force: true }, write);
  await connection?.commit();

  expect(await store.purge()).toMatchObject({ messages: 3, complete: true });
  expect(await leftoverRows(db)).toEqual({});
}

async function connect(address, options = {}) {
  const connection = await createConnection({ ...connectionOptions(address), ...options });
  onTestFinished(() => connection.destroy());
  return connection;
}

describe("on the caller's connection", () => {
  test.each([
    ['rowsAsArray', { rowsAsArray: true }],
    ['nestTables', { nestTables: true }],
    ['nestTables with a separator', { nestTables: '_' }],
    ['typeCast off', { typeCast: false }],
    ['typeCast to text', { typeCast: (field) => field.string() }],
    ['bigNumberStrings', { supportBigNumbers: true, bigNumberStrings: true }],
    ['namedPlaceholders', { namedPlaceholders: true }],
    ['-FOUND_ROWS', { flags: ['-FOUND_ROWS'] }],
    ['charset latin1', { charset: 'latin1' }],
    ['charset binary', { charset: 'binary' }],
  ])('the driver option %s does no harm', async (_, options) => {
    const { store, db } = await freshStore(mysql);
    await expectWholeCycle(store, db, await connect(db.address, options));
  });

  test('a strict and foreign sql_mode does no harm', async () => {
    const { store, db } = await freshStore(mysql);
    const connection = await connect(db.address);
    await connection.query(
      "SET SESSION sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL,ONLY_FULL_GROUP_BY,PAD_CHAR_TO_FULL_LENGTH'",
    );
    await expectWholeCycle(store, db, connection);
  });
});

describe('on a server of its own', () => {
  let server;
  beforeAll(async () => {
    const args = ['--log-bin=binlog', '--server-id=1', '--innodb-rollback-on-timeout'];
    server = await startMariaDb({ args: [...NOT_DURABLE, ...args] });
  });
  afterAll(() => server?.stop());

  /** An empty database. New connections get these settings until the test ends, and the test's own does not. */
  async function databaseWith(settings) {
    const db = await mysql.create(server.address);
    for (const [name, value] of Object.entries(settings)) {
      const [{ old }] = await db.query(`SELECT @@GLOBAL.${name} AS old`);
      await db.query(`SET GLOBAL ${name} = ?`, [value]);
      onTestFinished(() => db.query(`SET GLOBAL ${name} = ?`, [old]));
    }
    return db;
  }

  test.each([
    { sql_mode: '' },
    { sql_mode: 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES' },
    { autocommit: 0, completion_type: 'CHAIN' },
    {
      character_set_server: 'latin1',
      default_storage_engine: 'MyISAM',
      innodb_default_row_format: 'compact',
    },
    { tx_isolation: 'SERIALIZABLE' },
  ])('%j does no harm', async (settings) => {
    const db = await databaseWith(settings);
    const store = await db.open();
    await expectWholeCycle(store, db);
    await expectWholeCycle(store, db, (await db.begin()).connection);
  });

  test.each(['sql_select_limit', 'sql_safe_updates'])(
    "%s on the caller's connection is refused by name, and leaves nothing",
    async (setting) => {
      const { store, db, id } = await scene(server.address);
      const { connection, query, commit } = await db.begin();
      await query(`SET SESSION ${setting} = 1`);
      const error = await store.hold(id, 'audit', { connection }).catch((thrown) => thrown);
      expect(error.code).toBe('INVALID_CONNECTION');
      expect(error.message + error.hint).toContain(setting);
      await commit();
      await expectDrains(store, db);
    },
  );

  test('time is UTC in any time zone', async () => {
    const db = await databaseWith({ time_zone: '+13:00' });
    const store = await db.open();
    await store.subscribe('a', { topic: 't' });
    const start = Date.now();
    const { connection, commit } = await db.begin();
    await store.publish('t', {});
    await store.publish('t', {}, { connection });
    await commit();
    const deliveries = await store.receive('a', { max: 9 });
    expect(deliveries).toHaveLength(2);
    for (const { publishedAt } of deliveries) {
      expect(publishedAt.getTime()).toBeGreaterThanOrEqual(start);
      expect(publishedAt.getTime()).toBeLessThanOrEqual(Date.now());
    }
  });

  test.each(['its own', "the caller's"])(
    'packets of 1 MiB carry large messages and batches in %s transaction',
    async (whose) => {
      const db = await databaseWith({ max_allowed_packet: 1024 * 1024 });
      const store = await db.open();
      await store.subscribe('a', { topic: 't' });
      const body = noise(20_000_000);
      // Quotes double in JSON.
      const parts = Array.from({ length: LIMITS.partsPerMessage }, (_, index) => ({
        name: String(index).padEnd(LIMITS.nameBytes, '"'),
        contentType: '"'.repeat(LIMITS.nameBytes),
        data: 'x',
      }));
      const properties = { p: 'é'.repeat(LIMITS.propertiesBytes / 2 - 4) };
      // More ids than one packet holds.
      const many = Array(31_000).fill({});
      const caller = whose === 'its own' ? undefined : await db.begin();
      const write = caller ? { connection: caller.connection } : {};

      await store.publishMany('t', [{ body }, { parts, properties }, ...many], write);
      await caller?.connection.query('COMMIT AND CHAIN');
      const deliveries = await store.receive('a', { max: 40_000, lease: '1h' }, write);
      expect(digest(await deliveries[0].bytes())).toBe(digest(body));
      expect(deliveries[1].parts.at(-1).name).toBe(parts.at(-1).name);
      expect(await store.ack(deliveries, write)).toEqual({ acknowledged: many.length + 2 });
      await caller?.commit();
      expect(await store.purge()).toMatchObject({ messages: many.length + 2, complete: true });
      expect(await leftoverRows(db)).toEqual({});
    },
  );

  test.each([{ binlog_format: 'STATEMENT' }, { max_allowed_packet: 512 * 1024 }])(
    '%j is refused by name',
    async (settings) => {
      const db = await databaseWith(settings);
      await expect(db.open()).rejects.toMatchObject({
        code: 'UNSUPPORTED_SERVER',
        message: expect.stringContaining(Object.keys(settings)[0]),
      });
    },
  );

  test("under innodb_snapshot_isolation a renewed lease can be acknowledged, and the caller's own rows keep the check", async () => {
    const db = await databaseWith({ innodb_snapshot_isolation: 1 });
    const store = await db.open();
    await db.query('CREATE TABLE stock (id INT PRIMARY KEY, n INT) SELECT 1 AS id, 0 AS n');
    await store.subscribe('a', { topic: 't' });
    await store.publishMany('t', bodies(2));
    const [first, second] = await store.receive('a', { max: 2 });

    const { connection, commit } = await beginWithSnapshot(db);
    await store.renew(first);
    expect(await store.ack(first, { connection })).toEqual({ acknowledged: 1 });
    await commit();
    expect(await store.purge()).toMatchObject({ messages: 1 });

    const caller = await beginWithSnapshot(db);
    await db.query('UPDATE stock SET n = 1');
    await store.ack(second, { connection: caller.connection });
    await expect(caller.query('UPDATE stock SET n = 2')).rejects.toMatchObject({ errno: 1020 });
  });

  test("innodb_rollback_on_timeout does not let a locked delivery undo the caller's transaction", async () => {
    const { store, db } = await scene(server.address);
    await store.receive('a', { connection: (await db.begin()).connection });
    const { connection, commit } = await db.begin({ isolation: 'READ COMMITTED' });
    const { id } = await store.publish('t', {}, { connection });
    const due = await store.publish('t', {});
    expect(await store.receive('a', { max: 9, connection })).toMatchObject([{ id: due.id }]);
    await commit();
    expect(await store.get(id)).toBeDefined();
  });

  test('no call and no pass runs DDL, which would wait for every open transaction', async () => {
    const { store, db } = await scene(server.address);
    const countDdl = () =>
      db.query(
        "SHOW GLOBAL STATUS WHERE Variable_name RLIKE '^Com_(truncate|create|drop|alter|rename|optimize|lock)'",
      );
    const before = await countDdl();
    await expectOthersUnblocked(store);
    expect(before).not.toEqual([]);
    expect(await countDdl()).toEqual(before);
  });
});
