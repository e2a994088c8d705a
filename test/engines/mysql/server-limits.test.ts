import { expect, onTestFinished, test } from 'vitest';
import * as column from '../../../src/db/columns.js';
import { sql } from '../../../src/db/sql.js';
import { openStore } from '../../../src/index.js';
import { startDaemonIn } from '../../broker/support.js';
import { expectRefusal } from '../../cli/support.js';
import { makeGarbage } from '../../support/garbage.js';
import { changeAddress } from '../../support/mysql-address.js';
import { digest, noise } from '../../support/samples.js';
import { addressForRowsOnly } from '../../support/users.js';
import { setGlobals, storesOnPrivateServer } from '../../support/loaded-stores.js';

const newStore = storesOnPrivateServer();

async function openForTest(address) {
  const store = await openStore(address);
  onTestFinished(() => store.close());
  return store;
}

test("the server's timeouts for idle transactions do not override the store's own", async () => {
  const { db } = await newStore(['a']);
  await setGlobals(db, {
    idle_transaction_timeout: 600,
    idle_readonly_transaction_timeout: 600,
    idle_write_transaction_timeout: 600,
  });
  const { context } = await db.open();
  const timeouts = await context.db.read((tx) =>
    tx.row(
      { own: column.int, others: column.int },
      sql`SELECT @@wait_timeout AS own,
            @@idle_transaction_timeout + @@idle_readonly_transaction_timeout + @@idle_write_transaction_timeout AS others`,
    ),
  );
  expect(timeouts).toEqual({ own: 15, others: 0 });
});

test("where nothing may be prepared, large messages are stored, also in a caller's transaction", async () => {
  const { db } = await newStore(['a']);
  await setGlobals(db, { max_prepared_stmt_count: 0, max_allowed_packet: 1024 * 1024 });
  const store = await db.open();
  const bodies = [noise(200_000), noise(3_000_000)];
  for (const end of [undefined, 'commit', 'rollback']) {
    const caller = end && (await db.begin());
    for (const body of bodies)
      await store.publish('t', { body }, caller ? { connection: caller.connection } : {});
    await caller?.[end]();
  }
  const deliveries = await (await db.open()).receive('a', { max: 9 });
  const received = await Promise.all(deliveries.map((delivery) => delivery.bytes()));
  expect(received.map(digest)).toEqual([...bodies, ...bodies].map(digest));
});

test("an activation calls its procedure where nothing may be prepared, under the store's own idle timeout", async () => {
  const { store, db } = await newStore(['a']);
  await setGlobals(db, { max_prepared_stmt_count: 0, idle_write_transaction_timeout: 600 });
  await db.query('CREATE TABLE effects (note TEXT, n INT, timeout INT)');
  await db.query(
    'CREATE PROCEDURE note_it(note TEXT, INOUT n INT) INSERT INTO effects VALUES (note, n, @@idle_write_transaction_timeout)',
  );
  await store.broker.enable();
  await store.broker.activate('note_it');
  const note = `it's a \\ and a ?`;
  await db.query("CALL spoolgc_call('note_it', ?)", [JSON.stringify({ note, n: 7 })]);
  startDaemonIn(store);
  await expect.poll(() => db.query('SELECT * FROM effects')).toEqual([{ note, n: 7, timeout: 0 }]);
});

test('a prepared statement that fails is closed', async () => {
  const { store, db } = await newStore(['a']);
  await db.query(
    "CREATE TRIGGER refuse BEFORE INSERT ON spoolgc_parts FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no parts'",
  );
  const caller = await db.begin();
  const prepares = async () =>
    Number((await db.query("SHOW GLOBAL STATUS LIKE 'Com_stmt_prepare'"))[0].Value);
  for (const options of [{}, { connection: caller.connection }]) {
    const before = await prepares();
    await expect(store.publish('t', { body: noise(300_000) }, options)).rejects.toThrow(/no parts/);
    expect(await prepares()).toBeGreaterThan(before);
  }
  await expect
    .poll(() => db.query("SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'"))
    .toMatchObject([{ Value: '0' }]);
});

test.each([
  ['ACCOUNT LOCK', 'ACCESS_DENIED', /locked this account/],
  ['PASSWORD EXPIRE', 'ACCESS_DENIED', /password has expired/],
  ['WITH MAX_QUERIES_PER_HOUR 1', 'UNREACHABLE', /takes no more for now.*max_queries_per_hour/],
  ['WITH MAX_USER_CONNECTIONS 1', 'UNREACHABLE', /takes no more for now.*max_user_connections/],
])('an account with %s gives %s', async (change, code, words) => {
  const { db } = await newStore(['a']);
  const address = await addressForRowsOnly(db, 'secret');
  await db.query(`ALTER USER ?@'%' ${change}`, [new URL(address).username]);
  await expect(openForTest(address).then(() => openForTest(address))).rejects.toMatchObject({
    code,
    message: expect.stringMatching(words),
  });
});

test('a server that has all the connections it allows gives UNREACHABLE', async () => {
  const { db } = await newStore(['a']);
  const address = await addressForRowsOnly(db, 'secret');
  await setGlobals(db, { max_connections: 10 });
  const openEleven = async () => {
    for (let opened = 0; opened <= 10; opened++) await openForTest(address);
  };
  await expect(openEleven()).rejects.toMatchObject({
    code: 'UNREACHABLE',
    message: expect.stringMatching(/takes no more.*Too many connections/),
  });
});

test('a store works again once its expired password is renewed', async () => {
  const { db } = await newStore(['a']);
  const address = await addressForRowsOnly(db, 'secret');
  const user = new URL(address).username;
  const store = await openForTest(address);
  await db.query("ALTER USER ?@'%' PASSWORD EXPIRE", [user]);
  await db.query("KILL USER ?@'%'", [user]);
  await expect(store.publish('t', { body: 'x' })).rejects.toMatchObject({ code: 'ACCESS_DENIED' });
  await db.query("ALTER USER ?@'%' IDENTIFIED BY 'secret'", [user]);
  await store.publish('t', { body: 'x' });
  expect(await db.count('spool')).toBe(1);
});

test("a transaction that fails with Group Replication's conflict error is run again", async () => {
  const { store, db } = await newStore(['a']);
  // A MyISAM table is not rolled back, so only the first try fails.
  await db.query('CREATE TABLE tries (n INT) ENGINE = MyISAM');
  await db.query(`CREATE TRIGGER conflict BEFORE INSERT ON spoolgc_spool FOR EACH ROW BEGIN
    INSERT INTO tries VALUES (1);
    IF (SELECT COUNT(*) FROM tries) = 1 THEN SIGNAL SQLSTATE '40000' SET MYSQL_ERRNO = 3101; END IF;
  END`);
  await store.publish('t', { body: 'x' });
  expect([await db.count('spool'), await db.query('SELECT n FROM tries')]).toEqual([1, [{ n: 1 }, { n: 1 }]]);
});

test('a server that shows no replica status is refused before anything is deleted', async () => {
  const { store, db, cli } = await newStore(['a']);
  await makeGarbage(store, 3);
  await expect(
    store.purge({ replicas: [changeAddress(db.address, { pathname: '' })] }),
  ).rejects.toMatchObject({
    code: 'UNSUPPORTED_SERVER',
    hint: expect.stringContaining("Aurora's readers"),
  });
  expectRefusal(await cli(['daemon', '--replica', db.address]), 1, /shows no replica status/);
  expect(await db.count('spool')).toBe(3);
});
