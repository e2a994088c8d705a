import { execFileSync } from 'node:child_process';
import { symlinkSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { bodiesFor, storeWithCli } from '../cli/support.js';
import { builders } from '../support/builders.js';
import { engines, mysql, postgres, sqlite } from '../support/engines.js';
import { clientArgs, connectionOptions } from '../support/mysql-address.js';
import { findPostgresProgram } from '../support/postgres.js';
import { privateServer } from '../support/private-server.js';
import { startProxy } from '../support/proxy.js';

const A_COPY = { code: 'INVALID_CONNECTION', message: expect.stringMatching(/leads to a copy of the store/) };

/** Every row of a MySQL store, its id included, as a dump would restore them. */
async function restoreInto(copy, source) {
  await (await copy.open()).close();
  const { database } = connectionOptions(source.address);
  for (const row of await source.query("SHOW TABLES LIKE 'spoolgc%'")) {
    const [table] = Object.values(row);
    await copy.query('DELETE FROM ??', [table]);
    await copy.query('INSERT INTO ?? SELECT * FROM ??.??', [table, database, table]);
  }
}

async function storeAndCopy(engine) {
  const { store, db } = await storeWithCli(['a'], engine);
  await store.publish('t', { body: 'in both' });
  const copyDb = await engine.create();
  if (engine === sqlite) await db.query('VACUUM INTO ?', [copyDb.address]);
  else if (engine === postgres) {
    const input = execFileSync(findPostgresProgram('pg_dump'), [db.address]);
    execFileSync(findPostgresProgram('psql'), ['-v', 'ON_ERROR_STOP=1', copyDb.address], { input });
  } else await restoreInto(copyDb, db);
  const copy = await copyDb.open();
  expect(copy.context.id).toBe(store.context.id);
  return { store, db, copy, copyDb };
}

/** The same store, by a symbolic link or through a proxy. */
async function openByAnotherAddress(engine, db) {
  let address = `${db.address}.link`;
  if (engine === sqlite) symlinkSync(db.address, address);
  else {
    const proxy = await startProxy(db.address);
    onTestFinished(() => proxy.close());
    address = proxy.address;
  }
  const store = await openStore(address);
  onTestFinished(() => store.close());
  return store;
}

describe.each(engines)('$name', (engine) => {
  test('a connection to a copy of the store is refused, and one by another address is not', async () => {
    const { store, db, copyDb } = await storeAndCopy(engine);
    const toCopy = await copyDb.begin();
    await expect(async () =>
      store.publish('t', { body: 'x' }, { connection: toCopy.connection }),
    ).rejects.toMatchObject(A_COPY);
    await toCopy.commit();
    expect([await copyDb.count('spool'), await copyDb.count('arrivals')]).toEqual([1, 0]);

    const same = await openByAnotherAddress(engine, db);
    const { connection, commit } = await db.begin();
    await same.publish('t', { body: 'y' }, { connection });
    await commit();
    expect(await bodiesFor(store, 'a')).toEqual(['in both', 'y']);
  });

  test.each(builders)("$name's transaction on a copy is refused", async (builder) => {
    const { store, copyDb } = await storeAndCopy(engine);
    const opened = await builder.open(copyDb.address);
    await expect(
      opened.transaction((trx) => store.publish('t', { body: 'x' }, { connection: builder.adapt(trx) })),
    ).rejects.toMatchObject(A_COPY);
  });

  test("an express message reaches the store's worker by any address, and never its copy's", async () => {
    const { store, db, copy } = await storeAndCopy(engine);
    const handled = { same: [], copy: [] };
    copy.work('a', async (delivery) => handled.copy.push(await delivery.text()));
    await expect.poll(() => handled.copy).toEqual(['in both']);
    expect(
      await store.publish('t', { body: 'written', reliability: 'reliable-nonpersistent' }),
    ).toMatchObject({ stored: true });

    const same = await openByAnotherAddress(engine, db);
    same.work('a', async (delivery) => handled.same.push(await delivery.text()));
    await expect.poll(() => handled.same).toEqual(['in both', 'written']);
    expect(await store.publish('t', { body: 'express', reliability: 'express' })).toMatchObject({
      stored: false,
    });
    await expect.poll(() => handled).toEqual({ same: ['in both', 'written', 'express'], copy: ['in both'] });
  });

  test('a delivery is settled by any address of its store, and not on a copy', async () => {
    const { store, db, copy } = await storeAndCopy(engine);
    const [delivery] = await store.receive('a');
    for (const call of ['ack', 'nack', 'renew'])
      await expect(copy[call](delivery)).rejects.toThrow(/one that receive returned from this store/);
    expect(await (await openByAnotherAddress(engine, db)).ack(delivery)).toEqual({ acknowledged: 1 });
  });

  test("a publish wakes the store's workers, and not its copy's", async () => {
    const { store, db, copy } = await storeAndCopy(engine);
    const same = await openByAnotherAddress(engine, db);
    const woken = new Set();
    for (const [name, { context }] of Object.entries({ same, copy }))
      onTestFinished(context.wakeups.listen('a', () => woken.add(name)));
    await store.publish('t', { body: 'x' });
    expect([...woken]).toEqual(['same']);
  });
});

test('a dump on another server is a copy, until the address of the store leads there', async () => {
  const [first, second] = await Promise.all([privateServer(), privateServer()]);
  const db = await mysql.create(first.address);
  await (await db.open()).subscribe('a', { topic: 't' });
  const { database } = connectionOptions(db.address);
  const standby = await mysql.create(second.address);
  execFileSync('mariadb', clientArgs(standby.address), {
    input: execFileSync('mariadb-dump', clientArgs(db.address).toSpliced(1, 0, '--hex-blob', '--databases')),
  });
  const proxy = await startProxy(db.address);
  onTestFinished(() => proxy.close());
  const store = await openStore(proxy.address);
  onTestFinished(() => store.close());
  const { connection, query } = await standby.begin();
  await query('USE ??', [database]);
  await expect(async () => store.publish('t', { body: 'x' }, { connection })).rejects.toMatchObject(A_COPY);

  proxy.retarget(connectionOptions(standby.address).port);
  proxy.cut();
  expect(await store.publish('t', { body: 'x' }, { connection })).toMatchObject({ stored: true });
  const later = await openStore(proxy.address);
  onTestFinished(() => later.close());
  expect(later.context.key).toBe(store.context.key);
});
