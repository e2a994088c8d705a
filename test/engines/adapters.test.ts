import { inspect } from 'node:util';
import pg from 'pg';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { builders, knex, kysely, prisma, typeOrm } from '../support/builders.js';
import { consumeAll, doBookkeeping, textsOf } from '../support/consume.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { digest, noise, UNKNOWN_ID } from '../support/samples.js';
import { buildersOn, drizzleOnPostgresJs, serverBuilders } from '../support/server-builders.js';

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
const REFUSED = { code: 'INVALID_CONNECTION' };

async function setUp(engine, builder, driverOptions?) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders' });
  await db.query('CREATE TABLE orders (id INTEGER PRIMARY KEY)');
  const app = await builder.open(db.address, driverOptions);
  return {
    store,
    db,
    app,
    /** Runs `action` in one of the builder's transactions, with the option that joins it. */
    within: (action) => app.transaction((trx) => action({ connection: builder.adapt(trx) }, trx)),
    orderIds: async () => (await db.query('SELECT id FROM orders ORDER BY id')).map(({ id }) => id),
  };
}

describe.each(engines)('on $name', (engine) => {
  describe.each(buildersOn(engine))('$name', (builder) => {
    test("a message commits and rolls back with the application's row", async () => {
      const { store, db, app, within, orderIds } = await setUp(engine, builder);
      const order = async (id, joined, trx) => {
        await app.run(trx, `INSERT INTO orders VALUES (${id})`);
        await store.publish('orders', { body: `order ${id}` }, joined);
      };

      await within(async (joined, trx) => {
        await order(1, joined, trx);
        expect(await leftoverRows(db)).toEqual({});
      });
      await doBookkeeping(store);
      const committed = await contentsOf(db);
      const abandoned = within(async (joined, trx) => {
        await order(2, joined, trx);
        throw new Error('out of stock');
      });

      await expect(abandoned).rejects.toThrow('out of stock');
      expect(await contentsOf(db)).toEqual(committed);
      expect(await orderIds()).toEqual([1]);
      expect(await consumeAll(store, 'billing')).toEqual(['order 1']);
    });

    test('binary bodies and awkward text arrive unchanged', async () => {
      const { store, within } = await setUp(engine, builder);
      const bodies = [EVERY_BYTE, Buffer.alloc(0), noise(3_000_000)];
      const properties = { note: `? :name $1 \\ ' " 🧵` };
      const contentType = '2030-01-02T03:04:05.000Z';

      const messages = bodies.map((body) => ({ body, properties, contentType }));
      await within((joined) => store.publishMany('orders', messages, joined));
      const received = await within((joined) => store.receive('billing', { max: 10 }, joined));

      const digests = await Promise.all(received.map(async (delivery) => digest(await delivery.bytes())));
      expect(digests.sort()).toEqual(bodies.map(digest).sort());
      for (const delivery of received) expect(delivery).toMatchObject({ properties, contentType });
    });

    test('a receive, an ack and a hold count only once they commit', async () => {
      const { store, db, within } = await setUp(engine, builder);
      const { id } = await store.publish('orders', { body: 'first' });
      await store.publish('orders', { body: 'second' });
      const { publishedAt } = await store.get(id);
      const handle = async (joined) => {
        const deliveries = await store.receive('billing', { max: 1 }, joined);
        expect(await textsOf(deliveries)).toEqual(['first']);
        expect(deliveries[0]).toMatchObject({ id, publishedAt, attempt: 1 });
        expect(await store.hold(id, 'audit', {}, joined)).toBe(true);
        expect(await store.hold(id, 'audit', {}, joined)).toBe(false);
        expect(await store.ack(deliveries, joined)).toEqual({ acknowledged: 1 });
      };

      const abandoned = within((joined) => handle(joined).then(() => Promise.reject(new Error('undo'))));
      await expect(abandoned).rejects.toThrow('undo');
      await within(handle);

      expect(await consumeAll(store, 'billing')).toEqual(['second']);
      expect(await store.purge()).toMatchObject({ messages: 1 });
      expect(await (await store.get(id)).text()).toBe('first');
      expect(await within((joined) => store.release(id, 'audit', joined))).toBe(true);
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    });

    test('policies that read the store hold inside the transaction', async () => {
      const { store, within } = await setUp(engine, builder);
      await store.subscribe('mailer', { topic: 'mail', highThreshold: { messages: 2 } });
      const message = { body: 'hello', idempotencyKey: 'once', orderingKey: 'ada', ttl: '1h' };

      const first = await within((joined) => store.publish('mail', message, joined));
      await within(async (joined) => {
        expect(await store.publish('mail', message, joined)).toMatchObject({ id: first.id, duplicate: true });
        await store.publish('mail', { body: 'fills it' }, joined);
      });
      await within(async (joined) => {
        await expect(store.publish('mail', { body: 'too many' }, joined)).rejects.toMatchObject({
          code: 'THRESHOLD_REACHED',
        });
        await store.nack(await store.receive('mailer', { max: 1 }, joined), {}, joined);
        expect(await store.drop('mailer', { all: true, force: true }, joined)).toMatchObject({ messages: 2 });
      });
    });

    test('anything but an open transaction with its adapter is refused', async () => {
      const { store, db, app } = await setUp(engine, builder);
      const before = await contentsOf(db);
      const publishOn = (connection) => store.publish('orders', { body: 'stray' }, { connection });
      const [library] = builder.name.split(' ');
      const notOpen = { ...REFUSED, message: expect.stringContaining(`not an open ${library}`) };

      for (const given of [...app.notTransactions, undefined, {}]) {
        await expect(publishOn(builder.adapt(given))).rejects.toMatchObject(notOpen);
      }
      const { ended } = await app.transaction(async (trx) => {
        await expect(publishOn(trx)).rejects.toMatchObject({
          ...REFUSED,
          hint: expect.stringContaining(`${builder.adapt.name}(`),
        });
        return { ended: builder.adapt(trx) };
      });
      await expect(publishOn(ended)).rejects.toMatchObject(notOpen);

      expect(await contentsOf(db)).toEqual(before);
    });
  });

  test("a TypeORM query runner's transaction is joined too", async () => {
    const { store, app } = await setUp(engine, typeOrm);
    const runner = app.source.createQueryRunner();

    for (const ending of ['rollbackTransaction', 'commitTransaction']) {
      await runner.startTransaction();
      await store.publish('orders', { body: ending }, { connection: typeOrm.adapt(runner) });
      await runner[ending]();
    }
    await runner.release();

    expect(await consumeAll(store, 'billing')).toEqual(['commitTransaction']);
  });
});

describe.each([mysql, postgres])('on $name', (engine) => {
  test.each(serverBuilders[engine.name])('$name: nested, ended and foreign transactions', async (builder) => {
    const { store, app, within } = await setUp(engine, builder);
    const publish = (body, trx) => store.publish('orders', { body }, { connection: builder.adapt(trx) });

    const { earlier } = await within(async (_, trx) => {
      await app.nested(trx, (inner) => publish('released', inner));
      let undone;
      const undoing = app.nested(trx, async (inner) => {
        await publish('undone', (undone = inner));
        throw new Error('undo');
      });
      await expect(undoing).rejects.toThrow('undo');
      await expect(publish('after its savepoint', undone)).rejects.toMatchObject(REFUSED);
      await publish('outer', trx);
      return { earlier: trx };
    });
    // The connection of `earlier` is now in this transaction.
    await within(() => expect(publish('late', earlier)).rejects.toMatchObject(REFUSED));

    for (const other of [engine, sqlite]) {
      const { store: foreign } = await freshStore(other);
      await foreign.subscribe('billing', { topic: 'orders' });
      const stray = within((joined) => foreign.publish('orders', { body: 'stray' }, joined));
      await expect(stray).rejects.toMatchObject(REFUSED);
    }

    expect((await consumeAll(store, 'billing')).sort()).toEqual(['outer', 'released']);
    expect(app.logged.join()).not.toContain('spoolgc');
  });
});

// On PostgreSQL, an error of the server's ends the transaction.
describe.each([sqlite, mysql])('on $name', (engine) => {
  describe.each(buildersOn(engine))('$name', (builder) => {
    test('a failed call leaves nothing, quotes no body, and the transaction goes on', async () => {
      const { store, db, app, within, orderIds } = await setUp(engine, builder);
      await db.query(
        engine === mysql
          ? `CREATE TRIGGER picky BEFORE INSERT ON spoolgc_parts FOR EACH ROW
             IF NEW.part_no = 1 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no second part'; END IF`
          : `CREATE TRIGGER picky BEFORE INSERT ON spoolgc_parts WHEN NEW.part_no = 1
             BEGIN SELECT RAISE(ABORT, 'no second part'); END`,
      );
      const secret = Buffer.from('top secret');

      const error = await within(async (joined, trx) => {
        await app.run(trx, 'INSERT INTO orders VALUES (1)');
        const message = { body: noise(300_000), parts: [{ name: 'copy', data: secret }] };
        const failure = await store.publish('orders', message, joined).catch((thrown) => thrown);
        await expect(store.hold(UNKNOWN_ID, 'audit', {}, joined)).rejects.toMatchObject({
          code: 'MESSAGE_GONE',
        });
        await store.publish('orders', { body: 'good' }, joined);
        return failure;
      });

      await doBookkeeping(store);
      expect(error).toMatchObject({
        code: 'DATABASE_ERROR',
        message: expect.stringContaining('no second part'),
      });
      const printed = inspect(error, { depth: null, showHidden: true });
      expect(printed).not.toMatch(new RegExp(`INSERT INTO|${secret}|${secret.toString('hex')}|<Buffer`, 'i'));
      expect(await orderIds()).toEqual([1]);
      expect(await db.count('spool')).toBe(1);
      expect(await consumeAll(store, 'billing')).toEqual(['good']);
    });
  });
});

test.each(builders)("$name's transaction on another engine is refused, and goes on", async (builder) => {
  const all = await Promise.all(engines.map((engine) => setUp(engine, builder)));
  for (const [index, { app, within, orderIds }] of all.entries()) {
    await within(async (joined, trx) => {
      for (const { store } of all.toSpliced(index, 1)) {
        const message = expect.stringContaining(
          `is to ${engines[index].name}, but the store is on ${store.context.db.engine.name}`,
        );
        for (const call of [
          () => store.publish('orders', { body: 'x' }, joined),
          () => store.receive('billing', joined),
        ])
          await expect(async () => call()).rejects.toMatchObject({ ...REFUSED, message });
      }
      await app.run(trx, 'INSERT INTO orders VALUES (1)');
    });
    expect(await orderIds()).toEqual([1]);
  }
});

// The spy is on pg.
const onPg = buildersOn(postgres).filter((builder) => builder !== drizzleOnPostgresJs);

describe.each(onPg)('on postgres, under $name', (builder) => {
  test('a publish is one statement, and a refusal leaves the transaction usable', async () => {
    const { store, app, within } = await setUp(postgres, builder);
    const query = vi.spyOn(pg.Client.prototype, 'query');
    onTestFinished(() => query.mockRestore());

    await within(async (joined, trx) => {
      await expect(store.hold(UNKNOWN_ID, 'audit', {}, joined)).rejects.toMatchObject({
        code: 'MESSAGE_GONE',
      });
      query.mockClear();
      await app.run(trx, 'SELECT 1');
      const client =
        query.mock.contexts[query.mock.calls.findIndex(([sent]) => (sent.text ?? sent) === 'SELECT 1')];
      async function statementsOfPublish() {
        query.mockClear();
        await store.publish('orders', { body: 'one' }, joined);
        return query.mock.contexts.filter((context) => context === client).length;
      }
      // Unless the topic's subscriptions were read in the last second, one more statement reads them.
      await expect.poll(statementsOfPublish).toBe(1);
    });

    expect(await consumeAll(store, 'billing')).toContain('one');
  });
});

describe.each(buildersOn(postgres))('on postgres, under $name', (builder) => {
  test("the server's errors keep their meaning, and quote no body", async () => {
    const { store, db, within } = await setUp(postgres, builder);
    const secret = Buffer.from('top secret');
    const publish = (joined) => store.publish('orders', { body: secret }, joined);

    await db.query('ALTER TABLE spoolgc_arrivals ADD CONSTRAINT picky CHECK (false)');
    const error = await within(publish).catch((thrown) => thrown);
    expect(error.message + error.cause?.message).toContain('picky');
    expect(inspect(error, { depth: null, showHidden: true })).not.toMatch(
      new RegExp(`INSERT INTO|${secret}|${secret.toString('hex')}|<Buffer`, 'i'),
    );

    await db.query(
      `CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = TG_ARGV[0]; END $$`,
    );
    const codes = {
      40001: 'RETRY_TRANSACTION',
      '40P01': 'RETRY_TRANSACTION',
      23505: 'RETRY_TRANSACTION',
      '55P03': 'LOCK_TIMEOUT',
      42501: 'ACCESS_DENIED',
      25006: 'READ_ONLY',
    };
    for (const [state, code] of Object.entries(codes)) {
      await db.query(
        `CREATE OR REPLACE TRIGGER fail BEFORE INSERT ON spoolgc_arrivals EXECUTE FUNCTION fail('${state}')`,
      );
      await expect(within(publish), state).rejects.toMatchObject({ code });
    }
  });
});

describe('on mysql', () => {
  test.each(buildersOn(mysql))('a deadlock under $name asks for a retry', async (builder) => {
    const { store, db, within } = await setUp(mysql, builder);
    const [first, second] = await store.publishMany('orders', [{ body: 'a' }, { body: 'b' }]);
    const rival = await db.begin();
    // The server aborts the transaction that has written less.
    await rival.query(`INSERT INTO orders VALUES ${Array.from({ length: 200 }, (_, id) => `(${id})`)}`);
    await store.hold(second.id, 'rival', {}, { connection: rival.connection });

    let rivalHold;
    const victim = within(async (joined) => {
      await store.hold(first.id, 'audit', {}, joined);
      rivalHold = store.hold(first.id, 'rival', {}, { connection: rival.connection });
      await store.hold(second.id, 'audit', {}, joined);
    });

    await expect(victim).rejects.toMatchObject({ code: 'RETRY_TRANSACTION' });
    expect(await rivalHold).toBe(true);
    await rival.commit();
    expect(await store.release(first.id, 'audit')).toBe(false);
  });

  const everythingAsText = { typeCast: (field) => field.string() };

  test.each([knex, typeOrm])('a typeCast under $name is bypassed', async (builder) => {
    const { store, within } = await setUp(mysql, builder, everythingAsText);
    await store.publish('orders', { body: EVERY_BYTE });

    const [delivery] = await within((joined) => store.receive('billing', {}, joined));

    expect(await delivery.bytes()).toEqual(EVERY_BYTE);
  });

  test('a Kysely typeCast that would corrupt bytes is refused', async () => {
    const { store, db, within } = await setUp(mysql, kysely, everythingAsText);

    await store.publish('orders', { body: EVERY_BYTE });

    const receiving = within((joined) => store.receive('billing', {}, joined));

    await expect(receiving).rejects.toMatchObject({ ...REFUSED, hint: expect.stringContaining('typeCast') });
    expect(await db.query('SELECT attempts FROM spoolgc_refs')).toEqual([{ attempts: 0 }]);
  });

  test("Prisma's prepared statements work", async () => {
    const { store, within } = await setUp(mysql, prisma, { useTextProtocol: false });

    await within((joined) => store.publish('orders', { body: EVERY_BYTE }, joined));
    const [delivery] = await within((joined) => store.receive('billing', {}, joined));

    expect(await within((joined) => store.ack(delivery, joined))).toEqual({ acknowledged: 1 });
    expect(await delivery.bytes()).toEqual(EVERY_BYTE);
  });
});
