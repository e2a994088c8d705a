import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startForwarder } from '../../src/broker/forwarding.js';
import { moveInbox } from '../../src/broker/inbox.js';
import { LIMITS } from '../../src/core/limits.js';
import { linesOf, succeeded } from '../cli/support.js';
import { runCli, startCli } from '../support/cli.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { startMariaDb } from '../support/mariadb.js';
import { startProxy } from '../support/proxy.js';
import { tempDir } from '../support/temp-dir.js';
import { PATIENCE, waitFor } from '../support/wait.js';
import { startDaemonIn } from './support.js';

const ORDERING = { from: 'shop', to: 'warehouse', contract: 'Ordering' };

async function withServices(engine, services = ['shop', 'warehouse']) {
  const { store, db } = await freshStore(engine);
  const { broker } = store;
  await broker.messageType('Order', { validation: 'json' });
  for (const name of ['Receipt', 'Note']) await broker.messageType(name);
  await broker.contract('Ordering', { Order: 'initiator', Receipt: 'target', Note: 'any' });
  for (const name of services)
    await broker.service(name, { contracts: name === 'warehouse' ? ['Ordering'] : [] });
  /** Reads and acknowledges what is due, one message at a time. */
  async function heard(service) {
    const all = [];
    for (let [next] = await store.receive(service); next; [next] = await store.receive(service)) {
      all.push({ ...next.properties, body: await next.text() });
      await store.ack(next);
    }
    return all;
  }
  const leftovers = async () => ({
    ...(await leftoverRows(db)),
    ...((await db.count('conversations')) > 0 && { conversations: 1 }),
  });
  async function collect() {
    await store.runJob('conversations');
    await store.purge();
    return leftovers();
  }
  return { store, db, broker, heard, collect, leftovers };
}

/** A store for each service, with a route to the other. */
async function routedStores(shopEngine, warehouseEngine) {
  const shop = await withServices(shopEngine, ['shop']);
  const warehouse = await withServices(warehouseEngine, ['warehouse']);
  await shop.broker.route('warehouse', warehouse.db.address);
  await warehouse.broker.route('shop', shop.db.address);
  return { shop, warehouse };
}

describe.each(engines)('$name', (engine) => {
  test('messages go both ways in order, to one reader at a time, and an end tells the other side', async () => {
    const { store, broker, heard, collect } = await withServices(engine);
    const mine = await broker.begin(ORDERING);
    for (const body of ['1', '2']) await broker.send(mine, { type: 'Order', body });

    const [first, ...others] = await store.receive('warehouse', { max: 10 });
    expect([first.properties, others]).toEqual([
      { conversation: expect.any(String), messageType: 'Order', from: 'shop' },
      [],
    ]);
    const theirs = first.properties.conversation;
    await store.ack(first);
    expect(await heard('warehouse')).toMatchObject([{ body: '2', conversation: theirs }]);
    await broker.send(theirs, { type: 'Receipt', body: '<&]]>😀', properties: { from: 'forged', n: 1 } });
    expect([
      await broker.end(theirs, { error: new Error('out of stock') }),
      await broker.end(theirs),
    ]).toEqual([true, false]);

    expect(await broker.send(mine, { type: 'Note' })).toEqual({ sent: false });
    await expect(broker.send(theirs, { type: 'Note' })).rejects.toMatchObject({ code: 'CONVERSATION_ENDED' });
    expect(await heard('shop')).toEqual([
      { conversation: mine, messageType: 'Receipt', from: 'warehouse', n: 1, body: '<&]]>😀' },
      { conversation: mine, messageType: 'spoolgc:error', from: 'warehouse', body: 'out of stock' },
    ]);
    expect(await collect()).toEqual({});
  });

  test('the contract and the message types are enforced, and a rollback sends nothing', async () => {
    const { db, broker, heard } = await withServices(engine);
    await expect(broker.begin({ ...ORDERING, to: 'shop' })).rejects.toMatchObject({
      code: 'CONTRACT_VIOLATION',
    });
    await expect(broker.begin({ ...ORDERING, to: 'nobody' })).rejects.toMatchObject({ code: 'UNDECLARED' });
    const mine = await broker.begin(ORDERING);
    for (const type of ['Receipt', 'toString', 'spoolgc:end']) {
      await expect(broker.send(mine, { type })).rejects.toMatchObject({ code: 'CONTRACT_VIOLATION' });
    }
    await expect(broker.send(mine, { type: 'Order', body: '{' })).rejects.toMatchObject({
      code: 'INVALID_MESSAGE',
    });
    await expect(broker.remove('contract', 'Ordering')).rejects.toThrow(/in use/);

    for (const ending of ['rollback', 'commit']) {
      const { connection, [ending]: finish } = await db.begin();
      const handle = await broker.begin(ORDERING, { connection });
      await broker.send(handle, { type: 'Note', body: ending }, { connection });
      await finish();
    }
    expect(await heard('warehouse')).toMatchObject([{ body: 'commit' }]);
    expect(await broker.conversations()).toHaveLength(4);
  });

  test("a caller's send is refused if its properties leave no room for the conversation's own", async () => {
    const { db, broker, heard } = await withServices(engine);
    await broker.route('depot', join(tempDir(), 'depot.db'));
    const [near, far] = [await broker.begin(ORDERING), await broker.begin({ ...ORDERING, to: 'depot' })];
    const tooLarge = { type: 'Note', properties: { text: 'x'.repeat(LIMITS.propertiesBytes - 20) } };
    const { connection, commit } = await db.begin();
    for (const handle of [near, far]) {
      const send = async () => broker.send(handle, tooLarge, { connection });
      await expect(send()).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
    }
    await broker.send(near, { type: 'Note', body: 'next' }, { connection });
    await commit();
    expect(await heard('warehouse')).toMatchObject([{ body: 'next' }]);
  });

  test('fire and forget leaks nothing, though the target answers and never ends', async () => {
    const { store, db, broker, collect } = await withServices(engine);
    const handles = [];
    for (let n = 0; n < 3; n++) {
      handles.push(await broker.begin(ORDERING));
      await broker.send(handles[n], { type: 'Order', body: `${n}` });
    }
    const answer = async (delivery) => {
      if (delivery.properties.messageType === 'Order')
        await broker.send(delivery.properties.conversation, { type: 'Receipt' });
      await store.ack(delivery);
    };
    await answer((await store.receive('warehouse'))[0]);
    for (const handle of handles) await broker.end(handle);
    await collect();
    expect(await db.count('conversations')).toBe(6);

    for (let [next] = await store.receive('warehouse'); next; [next] = await store.receive('warehouse'))
      await answer(next);
    await expect.poll(collect).toEqual({});
  });

  test('a conversation that times out tells both sides, drops no message, and is collected', async () => {
    const { db, broker, heard, collect } = await withServices(engine);
    const mine = await broker.begin({ ...ORDERING, lifetime: '1h' });
    await broker.send(mine, { type: 'Order', body: '1' });
    await db.query(
      'UPDATE spoolgc_conversations SET expires_at = expires_at - 7200000, due_at = due_at - 7200000',
    );
    await collect();
    expect(await broker.send(mine, { type: 'Note' })).toEqual({ sent: false });
    const timedOut = { messageType: 'spoolgc:error', body: 'The conversation has timed out.' };
    expect(await heard('shop')).toMatchObject([timedOut]);
    expect(await heard('warehouse')).toMatchObject([{ body: '1' }, timedOut]);
    await expect.poll(collect).toEqual({});
  });

  test('SQL can answer and end through the inbox', async () => {
    const { store, db, broker, heard } = await withServices(engine);
    await broker.send(await broker.begin(ORDERING), { type: 'Order', body: '1' });
    const [{ conversation }] = await heard('warehouse');
    for (const type of ['Order', 'Receipt', 'spoolgc:end']) {
      await db.query(
        "INSERT INTO spoolgc_inbox (conversation, message_type, body) VALUES (?, ?, 'from SQL')",
        [conversation, type],
      );
    }
    await moveInbox(store.context);
    expect(await heard('shop')).toMatchObject([{ body: 'from SQL' }, { messageType: 'spoolgc:end' }]);
    expect(await broker.rejected()).toMatchObject([
      { conversation, error: expect.stringContaining('does not let the target send') },
    ]);
  });

  test('a row for a conversation is set aside if it has an idempotency key, which would not be honoured', async () => {
    const { store, db, broker } = await withServices(engine);
    await db.query(
      "INSERT INTO spoolgc_inbox (conversation, message_type, idempotency_key) VALUES (?, 'Note', 'once')",
      [await broker.begin(ORDERING)],
    );
    await moveInbox(store.context);
    expect(await broker.rejected()).toMatchObject([{ error: expect.stringContaining('idempotency_key') }]);
  });

  test("a service's activation hears of an end, though a notice has no arguments", async () => {
    const { store, db, broker } = await withServices(engine);
    await db.query('CREATE TABLE calls (kind VARCHAR(20), item INT, amount INT)');
    const insert = 'INSERT INTO calls VALUES (:message_type, :item, :amount)';
    const body = insert.replaceAll(':', '');
    if (engine !== sqlite)
      await db.query(
        `CREATE PROCEDURE warehouse(message_type TEXT, item INT, amount INT) ${engine === mysql ? body : `LANGUAGE sql AS '${body}'`}`,
      );
    await broker.activate('warehouse', engine === sqlite ? { statement: insert } : {});
    for (const error of [undefined, 'cancelled']) {
      const mine = await broker.begin(ORDERING);
      if (!error) await broker.send(mine, { type: 'Order', body: '{"item": 7, "amount": 2}' });
      await broker.end(mine, { error });
    }
    startDaemonIn(store);
    await expect
      .poll(() => db.query('SELECT * FROM calls ORDER BY LOWER(kind)'))
      .toEqual([
        { kind: 'Order', item: 7, amount: 2 },
        { kind: 'spoolgc:end', item: null, amount: null },
        { kind: 'spoolgc:error', item: null, amount: null },
      ]);
  });

  test('a message is suspended, not dropped, if its route leads to a store that lacks its conversation', async () => {
    const shop = await withServices(sqlite, ['shop']);
    const [right, wrong] = [
      await withServices(engine, ['warehouse']),
      await withServices(engine, ['warehouse']),
    ];
    await shop.broker.route('warehouse', right.db.address);
    await right.broker.route('shop', shop.db.address);
    const mine = await shop.broker.begin(ORDERING);
    async function forwardTo({ db }, check) {
      const forwarder = startForwarder(shop.store.context, 'warehouse', { address: db.address }).on(
        'error',
        () => undefined,
      );
      try {
        await expect.poll(() => shop.db.query('SELECT state FROM spoolgc_refs')).toEqual(check);
      } finally {
        await forwarder.stop();
        await forwarder.closeRoute();
      }
    }
    await shop.broker.send(mine, { type: 'Order', body: '1' });
    await forwardTo(right, []);
    await shop.broker.send(mine, { type: 'Order', body: '2' });
    await forwardTo(wrong, [{ state: 'suspended' }]);

    await shop.store.resume({ all: true });
    await forwardTo(right, []);
    expect(await right.heard('warehouse')).toMatchObject([{ body: '1' }, { body: '2' }]);
  });

  test('a plain copy forwards nothing until its route is declared again, and a move forwards at once', async () => {
    const { shop, warehouse } = await routedStores(engine, sqlite);
    const mine = await shop.broker.begin(ORDERING);
    async function sendFromCopy(body, options?) {
      const target = await sqlite.create();
      await shop.store.copyTo(target.address, options);
      const copy = await target.open();
      await copy.broker.send(mine, { type: 'Order', body });
      startDaemonIn(copy);
      return copy;
    }

    const copy = await sendFromCopy('"only a test"');
    await expect
      .poll(() => copy.broker.events())
      .toContainEqual(expect.objectContaining({ text: expect.stringContaining('This store is a copy') }));
    expect(await warehouse.db.count('spool')).toBe(0);

    await sendFromCopy('"real"', { move: true });
    await expect.poll(() => warehouse.heard('warehouse')).toMatchObject([{ body: '"real"' }]);

    const staging = await withServices(sqlite, ['warehouse']);
    await staging.broker.route('shop', shop.db.address);
    await copy.broker.route('warehouse', staging.db.address);
    await expect.poll(() => staging.heard('warehouse')).toMatchObject([{ body: '"only a test"' }]);
  });
});

test(
  'a request and its reply cross two stores, through an outage, lost replies and a killed daemon',
  { timeout: 120_000 * PATIENCE },
  async () => {
    const server = await startMariaDb();
    onTestFinished(() => server.stop());
    const shop = await withServices(sqlite, ['shop']);
    const warehouse = await withServices({ create: () => mysql.create(server.address) }, ['warehouse']);
    const proxy = await startProxy(warehouse.db.address);
    onTestFinished(() => proxy.close());
    for (const address of [
      proxy.address.replace('root@', 'root:secret@'),
      `"jdbc:${proxy.address}?password=secret"`,
    ])
      await expect(shop.broker.route('warehouse', address)).rejects.toThrow(/must not hold a password/);
    await shop.broker.route('warehouse', proxy.address);
    await warehouse.broker.route('shop', shop.db.address);

    await server.kill();
    const orders = Array.from({ length: 30 }, (_, n) => `${n}`);
    const mine = await shop.broker.begin(ORDERING);
    for (const body of orders) await shop.broker.send(mine, { type: 'Order', body });
    const daemonArgs = [['daemon', '--schedule', '* * * * * *'], { store: shop.db.address }];
    const daemon = startCli(...daemonArgs);
    await expect
      .poll(() => shop.broker.events())
      .toContainEqual(
        expect.objectContaining({
          source: 'route:warehouse',
          text: expect.stringMatching(/cannot be reached/),
        }),
      );

    const repliesLost = Promise.all([proxy.dropNextCommitReply(), proxy.dropNextCommitReply()]);
    await server.start();
    await repliesLost;
    await waitFor(async () => (await warehouse.db.count('spool')) >= 3, { interval: 1 });
    daemon.signal('SIGKILL');
    startCli(...daemonArgs);
    startDaemonIn(warehouse.store);
    const receipt = async (delivery, { connection }) => {
      const { conversation, messageType } = delivery.properties;
      if (messageType === 'Order')
        await warehouse.broker.send(
          conversation,
          { type: 'Receipt', body: await delivery.bytes() },
          { connection },
        );
    };
    warehouse.store.work('warehouse', receipt, { transactional: true });

    const receipts = [];
    await waitFor(async () => receipts.push(...(await shop.heard('shop'))) >= orders.length, {
      timeout: 60_000 * PATIENCE,
    });
    await shop.broker.end(mine);
    await expect.poll(warehouse.leftovers).toEqual({});
    await expect.poll(shop.collect).toEqual({});
    expect(receipts.map(({ body }) => body)).toEqual(orders);
  },
);

test('a conversation crosses from PostgreSQL to MySQL and back, and leaves nothing in either', async () => {
  const { shop, warehouse } = await routedStores(postgres, mysql);
  for (const { store } of [shop, warehouse]) startDaemonIn(store);
  const echo = async (delivery, { connection }) => {
    const { conversation, messageType } = delivery.properties;
    if (messageType !== 'Order') return;
    await warehouse.broker.send(
      conversation,
      { type: 'Receipt', body: await delivery.bytes() },
      { connection },
    );
  };
  warehouse.store.work('warehouse', echo, { transactional: true });

  const [mine, orders, receipts] = [await shop.broker.begin(ORDERING), ['1', '"\\n😀"', '3'], []];
  for (const body of orders) await shop.broker.send(mine, { type: 'Order', body });
  await waitFor(async () => receipts.push(...(await shop.heard('shop'))) >= orders.length);
  expect(receipts.map(({ body }) => body)).toEqual(orders);
  await shop.broker.end(mine);
  await expect.poll(warehouse.collect).toEqual({});
  await expect.poll(shop.collect).toEqual({});
});

test('a whole conversation can be held from the command line', async () => {
  const { db } = await freshStore(sqlite);
  const cli = async (words, input?) => linesOf(await runCli(words.split(' '), { store: db.address, input }));
  for (const words of [
    'type Order --validation json',
    'contract Ordering --initiator Order',
    'service shop',
    'service warehouse --contract Ordering',
  ])
    await cli(`broker ${words}`);
  const [handle] = await cli('broker begin --from shop --to warehouse --contract Ordering');
  expect(await cli(`broker send ${handle} Order`, '{"n": 1}')).toEqual(['Sent.']);
  expect(await cli(`broker end ${handle}`)).toEqual(['Ended.']);
  expect(succeeded(await runCli(['receive', 'warehouse', '--ack'], { store: db.address })).stdout).toBe(
    '{"n": 1}',
  );
  expect((await cli('broker conversations')).join('\n')).toMatch(
    /initiator +shop +warehouse +ended here +2 +0/,
  );
  expect((await cli('broker status')).join('\n')).toMatch(/contract +Ordering +Order by initiator/);
  expect((await cli('broker activate --help')).join('\n')).toMatch(
    /--max-readers[^]*Examples:\n +spoolgc broker activate/,
  );
  expect(await runCli(['broker'], { store: db.address })).toMatchObject({ code: 2 });
});
