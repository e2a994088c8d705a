import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { FRAGMENT_BYTES } from '../../src/core/limits.js';
import { LIMITS, SpoolgcError } from '../../src/index.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { bodies, digest, noise, UNKNOWN_ID } from '../support/samples.js';
import { waitFor } from '../support/wait.js';

/** A store whose subscription `a` gets topic `t`. */
async function subscribedStore(engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('a', { topic: 't' });
  return { store, db };
}

function* chunksOf(bytes, size) {
  for (let start = 0; start < bytes.length; start += size) yield bytes.subarray(start, start + size);
}

function nested(levels) {
  return levels === 0 ? 1 : { inner: nested(levels - 1) };
}

function partsNumbering(count) {
  return Array.from({ length: count }, (_, index) => ({ name: `part ${index}`, data: `data ${index}` }));
}

/** Properties that take exactly `bytes` as JSON. */
function propertiesOf(bytes) {
  return { p: 'x'.repeat(bytes - '{"p":""}'.length) };
}

describe.each(engines)('$name', (engine) => {
  test('a message is stored once, and goes when its last subscriber lets go', async () => {
    const { store, db } = await freshStore(engine);
    for (const name of ['a', 'b', 'c']) await store.subscribe(name, { topic: 'orders' });
    const pdf = noise(600_000);
    const { id, subscriptions } = await store.publish('orders', {
      body: 'héllo',
      properties: { region: 'eu' },
      parts: [{ name: 'invoice.pdf', contentType: 'application/pdf', data: pdf }],
    });
    expect(subscriptions).toEqual(['a', 'b', 'c']);
    expect(await db.count('spool')).toBe(1);
    expect(await db.count('parts')).toBe(4);

    for (const name of ['a', 'b', 'c']) {
      expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
      const [delivery] = await store.receive(name);
      expect(delivery).toMatchObject({ id, topic: 'orders', properties: { region: 'eu' }, attempt: 1 });
      expect(await delivery.text()).toBe('héllo');
      expect((await delivery.part('invoice.pdf').bytes()).equals(pdf)).toBe(true);
      expect(await store.ack(delivery)).toEqual({ acknowledged: 1 });
    }

    expect((await store.report()).messages).toEqual({ stored: 1, held: 0, collectable: 1 });
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1, bytes: 600_006 });
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: 600_006, complete: true });
    expect(await store.get(id)).toBeUndefined();
    expect(await leftoverRows(db)).toEqual({});
  });

  test("a hold in the caller's transaction keeps a large streamed message", async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const body = noise(20_000_000);
    const { id } = await store.publish('t', {
      body: Readable.from([body]),
      orderingKey: 'k',
      ttl: '1h',
      idempotencyKey: 'i',
    });
    const caller = await db.begin();
    await store.hold(id, 'audit', { connection: caller.connection });
    await caller.commit();
    await store.ack(await store.receive('a'));

    expect(await store.purge()).toMatchObject({ messages: 0 });
    expect((await (await store.get(id)).bytes()).equals(body)).toBe(true);
    expect(await store.release(id, 'audit')).toBe(true);
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: body.length, complete: true });
    await expect(store.hold(id, 'audit')).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    expect(await db.count('parts')).toBe(0);
  });
});

describe.each(engines)('content on $name', (engine) => {
  test('bytes come back exactly, on either side of every boundary of a fragment or a read', async () => {
    const { store } = await subscribedStore(engine);
    const boundaries = [1, 2, 4, 5].flatMap((count) => [-1, 0, 1].map((by) => count * FRAGMENT_BYTES + by));
    for (const size of [0, 1, 16, 17, 24 * 1024, 24 * 1024 + 1, ...boundaries]) {
      const bytes = noise(size);
      const parts = [{ name: 'streamed', data: Readable.from(chunksOf(bytes, 100_003)) }];
      await store.publishMany('t', [{ body: bytes }, { parts }]);
      const [plain, streamed] = await store.receive('a', { max: 2 });
      expect([plain.size, streamed.size]).toEqual([size, size]);
      for (const source of [plain, streamed.part('streamed')]) {
        expect(digest(await source.bytes())).toBe(digest(bytes));
        expect(digest(await buffer(source.stream()))).toBe(digest(bytes));
      }
    }
  });

  test('every kind of body is stored as its bytes', async () => {
    const { store } = await subscribedStore(engine);
    const everyByte = Uint8Array.from({ length: 256 }, (_, byte) => byte);
    const text = '\ufeff\'"\\ ? \0 é 名 📦 \r\n ';
    async function* reusingItsBuffer() {
      const reused = Buffer.alloc(2);
      for (const letter of 'abc') yield reused.fill(letter);
    }
    for (const [body, expected] of [
      [undefined, ''],
      ['', ''],
      [text, text],
      [everyByte, everyByte],
      [everyByte.buffer, everyByte],
      [everyByte.subarray(3, 9), [3, 4, 5, 6, 7, 8]],
      [Readable.from(['é', Buffer.from('!'), '']), 'é!'],
      [new Blob([everyByte]).stream(), everyByte],
      [reusingItsBuffer(), 'aabbcc'],
    ]) {
      const message = await store.get((await store.publish('t', { body })).id);
      expect(await message.bytes()).toEqual(Buffer.from(expected));
      expect(await message.text()).toBe(Buffer.from(expected).toString());
    }
  });

  test('changing what was read does not change the next read', async () => {
    const { store } = await subscribedStore(engine);
    const message = await store.get((await store.publish('t', { body: 'abc' })).id);
    (await message.bytes()).fill(0);
    for await (const chunk of message.stream()) chunk.fill(0);
    expect(await message.text()).toBe('abc');
  });

  test('parts keep their order, names and content types', async () => {
    const { store } = await subscribedStore(engine);
    const { id } = await store.publish('t', {
      body: '{"total":7}',
      contentType: 'application/json',
      parts: [
        { name: 'z', data: '' },
        { name: 'Z', contentType: 'text/plain; charset="utf-8"', data: 'upper' },
      ],
    });
    const message = await store.get(id);
    expect(message).toMatchObject({ size: 16, contentType: 'application/json' });
    expect(message.parts).toMatchObject([
      { name: 'body', contentType: 'application/json', size: 11 },
      { name: 'z', contentType: undefined, size: 0 },
      { name: 'Z', contentType: 'text/plain; charset="utf-8"', size: 5 },
    ]);
    expect(await message.json()).toEqual({ total: 7 });
    expect([await message.part('z').text(), await message.part('Z').text()]).toEqual(['', 'upper']);
    expect(() => message.part('y')).toThrow(expect.objectContaining({ code: 'UNKNOWN_PART' }));
  });

  test('properties come back as the same JSON', async () => {
    const { store } = await subscribedStore(engine);
    const json = String.raw`{"z":[1e+300,-0.1,9007199254740991,null,true],"":"'\"\\\u0000\ud800📦","__proto__":{"a":{}}}`;
    await store.publish('t', { properties: JSON.parse(json) });
    const [delivery] = await store.receive('a');
    expect(JSON.stringify(delivery.properties)).toBe(json);
  });

  test('a message at every limit is stored whole', async () => {
    const { store } = await freshStore(engine);
    const name = '名'.repeat(LIMITS.nameBytes / 3);
    await store.subscribe(name, { topic: name });
    await store.publishMany(name, [
      { properties: propertiesOf(LIMITS.propertiesBytes), parts: partsNumbering(LIMITS.partsPerMessage) },
      { properties: nested(LIMITS.propertiesDepth), parts: [{ name, contentType: name, data: 'x' }] },
    ]);
    const [wide, deep] = await store.receive(name, { max: LIMITS.deliveriesPerReceive });
    expect(wide.properties).toEqual(propertiesOf(LIMITS.propertiesBytes));
    expect(await wide.part('part 255').text()).toBe('data 255');
    expect(deep).toMatchObject({ topic: name, properties: nested(LIMITS.propertiesDepth) });
    expect(deep.part(name).contentType).toBe(name);
  });

  test('a message that is purged or damaged while it is read fails, and is never cut short', async () => {
    const { store, db } = await subscribedStore(engine);
    await store.publish('t', { body: noise(3 * FRAGMENT_BYTES) });
    const [delivery] = await store.receive('a');
    await db.query('DELETE FROM spoolgc_parts WHERE fragment_no = 1');
    await expect(delivery.bytes()).rejects.toMatchObject({ code: 'MESSAGE_DAMAGED' });
    await store.ack(delivery);
    await store.purge();
    await expect(buffer(delivery.stream())).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
  });
});

describe.each(engines)('subscriptions on $name', (engine) => {
  test('names compare byte for byte', async () => {
    const { store } = await freshStore(engine);
    const names = ['a', 'A', 'a ', ' a', 'á', 'a\u0301', '📦', '📫', "a'", 'a"', 'a\\', '%', '?', '0', '00'];
    for (const name of names) await store.subscribe(name, { topic: name });
    for (const name of names) {
      expect((await store.publish(name, { body: name })).subscriptions).toEqual([name]);
    }
    const { id } = await store.publish('a', {});
    for (const name of names) {
      const [delivery] = await store.receive(name);
      expect([delivery.subscription, delivery.topic, await delivery.text()]).toEqual([name, name, name]);
      expect(await store.hold(id, `hold ${name}`)).toBe(true);
    }
    const { holders } = await store.report();
    expect(holders.map(({ name }) => name).sort()).toEqual(
      names.flatMap((name) => [name, `hold ${name}`]).sort(),
    );
  });

  test('a subscription gets what is published while it exists, oldest first', async () => {
    const { store } = await subscribedStore(engine);
    const early = await store.publish('t', {});
    await store.subscribe('b', { topic: 't' });
    const ids = (await store.publishMany('t', bodies(5))).map(({ id }) => id);
    const receiveIds = async (name, max) => (await store.receive(name, { max })).map(({ id }) => id);
    expect(await receiveIds('b', 2)).toEqual(ids.slice(0, 2));
    expect(await receiveIds('b', 9)).toEqual(ids.slice(2));
    expect(await receiveIds('b', 9)).toEqual([]);
    expect(await receiveIds('a', 9)).toEqual([early.id, ...ids]);
  });

  test('repeating a subscribe changes nothing, and a different one needs update', async () => {
    const { store, db } = await freshStore(engine);
    const subscribe = (options) => store.subscribe('a', options);
    expect(await subscribe({ topic: 't', lease: '1m' })).toMatchObject({ outcome: 'created' });
    const old = await store.publish('t', {});
    const before = await contentsOf(db);
    expect(await subscribe({ topic: 't', lease: 60_000 })).toMatchObject({ outcome: 'unchanged' });
    expect(await subscribe({ topic: 't', lease: '60s', update: true })).toMatchObject({
      outcome: 'unchanged',
    });
    for (const options of [{ topic: 'u', lease: '1m' }, { topic: 't', lease: '2m' }, { topic: 't' }]) {
      await expect(subscribe(options)).rejects.toMatchObject({ code: 'SUBSCRIPTION_CONFLICT' });
    }
    expect(await contentsOf(db)).toEqual(before);

    expect(await subscribe({ topic: 'u', update: true })).toMatchObject({ outcome: 'updated' });
    await expect(store.publish('t', {})).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });
    const moved = await store.publish('u', {});
    expect(await store.receive('a', { max: 9 })).toMatchObject([{ id: old.id }, { id: moved.id }]);
  });

  test('of subscribes that race for a name, one topic wins', async () => {
    const { store } = await freshStore(engine);
    const topics = ['t', 'u', 'v', 'w'];
    const results = await Promise.allSettled(topics.map((topic) => store.subscribe('a', { topic })));
    expect(results.map((result) => result.reason?.code ?? result.value.outcome).sort()).toEqual([
      ...Array(3).fill('SUBSCRIPTION_CONFLICT'),
      'created',
    ]);
  });

  test('unsubscribing drops only its own backlog, and a new subscription of that name starts empty', async () => {
    const { store, db } = await subscribedStore(engine);
    const alone = await store.publish('t', {});
    await store.subscribe('b', { topic: 't' });
    const shared = await store.publish('t', {});
    const [leased] = await store.receive('a');

    expect(await store.unsubscribe('a', { force: true })).toEqual({ name: 'a', dropped: 2 });
    await expect(store.receive('a')).rejects.toMatchObject({ code: 'UNKNOWN_SUBSCRIPTION' });
    expect(await store.ack(leased)).toEqual({ acknowledged: 0 });
    await store.subscribe('a', { topic: 't' });
    expect(await store.receive('a')).toEqual([]);
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect(await store.get(alone.id)).toBeUndefined();

    const deliveries = await store.receive('b');
    expect(deliveries).toMatchObject([{ id: shared.id }]);
    await store.ack(deliveries);
    expect(await store.unsubscribe('b')).toEqual({ name: 'b', dropped: 0 });
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });
});

describe.each(engines)('leases on $name', (engine) => {
  test('a delivery comes again after its lease, and then only the new one can acknowledge', async () => {
    const { store, db } = await subscribedStore(engine);
    const [, { id }] = await store.publishMany('t', bodies(2));
    const [other] = await store.receive('a', { lease: '1h' });
    const [stale] = await store.receive('a', { lease: 1 });
    const [again] = await waitFor(async () => {
      const deliveries = await store.receive('a', { max: 9 });
      return deliveries.length > 0 && deliveries;
    });
    expect(again).toMatchObject({ id, attempt: 2 });

    await expect(store.ack([stale, other])).rejects.toMatchObject({ code: 'LEASE_LOST' });
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect(await store.get(id)).toBeDefined();
    expect(await store.ack(again)).toEqual({ acknowledged: 1 });
    await expect(store.ack(stale)).rejects.toMatchObject({ code: 'LEASE_LOST' });
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a late acknowledgement counts if nobody else has had the message, and only once', async () => {
    const { store } = await subscribedStore(engine);
    await store.subscribe('b', { topic: 't' });
    await store.publish('t', {});
    const [late] = await store.receive('a', { lease: 1 });
    await waitFor(async () => Date.parse((await store.report()).time) > late.lease.until);
    const results = await Promise.all([store.ack([late, late]), store.ack(late), store.ack([])]);
    expect(results.map(({ acknowledged }) => acknowledged).sort()).toEqual([0, 0, 1]);
    expect(await store.purge()).toMatchObject({ messages: 0 });
    expect(await store.receive('b')).toMatchObject([{ id: late.id }]);
  });

  test('consumers that compete never share a message', async () => {
    const { store, db } = await subscribedStore(engine);
    const ids = (await store.publishMany('t', bodies(60))).map(({ id }) => id);
    const consumers = [store, store, await db.open(), await db.open()];
    const batches = await Promise.all(consumers.map((consumer) => consumer.receive('a', { max: 10 })));
    const rest = await store.receive('a', { max: 60 });
    expect([...batches.flat(), ...rest].map(({ id }) => id).sort()).toEqual(ids);
  });
});

describe.each(engines)('holds on $name', (engine) => {
  test('a message stays until its last hold is released, however often each is repeated', async () => {
    const { store, db } = await subscribedStore(engine);
    const { id } = await store.publish('t', { body: 'x' });
    expect(await store.release(id, 'audit')).toBe(false);
    expect(await store.hold(id, 'audit')).toBe(true);
    expect(await store.hold(id.replaceAll('-', '').toUpperCase(), 'audit')).toBe(false);
    expect(await store.hold(id, 'legal')).toBe(true);
    await store.ack(await store.receive('a'));
    expect(await store.release(id, 'audit')).toBe(true);
    expect(await store.release(id, 'audit')).toBe(false);
    expect(await store.release(UNKNOWN_ID, 'legal')).toBe(false);
    expect(await store.purge()).toMatchObject({ messages: 0 });

    expect(await store.release(id, 'legal')).toBe(true);
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a hold rescues a free message that is not yet purged', async () => {
    const { store } = await subscribedStore(engine);
    const { id } = await store.publish('t', { body: 'x' });
    await store.ack(await store.receive('a'));
    expect(await store.hold(id, 'audit')).toBe(true);
    expect(await store.purge()).toMatchObject({ messages: 0 });
    expect(await (await store.get(id)).text()).toBe('x');
  });

  test("a subscription may take a hold's name only once that keeps nothing", async () => {
    const { store } = await subscribedStore(engine);
    const { id } = await store.publish('t', {});
    await store.hold(id, 'audit');
    await expect(store.subscribe('audit', { topic: 't' })).rejects.toMatchObject({ code: 'NAME_TAKEN' });
    await store.release(id, 'audit');
    expect(await store.subscribe('audit', { topic: 't' })).toMatchObject({ outcome: 'created' });
    await expect(store.hold(id, 'audit')).rejects.toMatchObject({ code: 'NAME_TAKEN' });
  });
});

describe.each(engines)('bad input on $name', (engine) => {
  test('each mistake has its code and a hint, and changes nothing', async () => {
    const { store, db } = await subscribedStore(engine);
    await store.configure({ maxMessageSize: 1000 });
    const { id } = await store.publish('t', { body: noise(1000) });
    const elsewhere = (await subscribedStore(engine)).store;
    await elsewhere.publish('t', {});
    const [foreign] = await elsewhere.receive('a');
    const publish = (message) => store.publish('t', message);
    const tooLong = 'é'.repeat(128);
    const circular = {};
    circular.self = circular;
    async function* failing() {
      yield 'a start';
      throw new Error('disk on fire');
    }

    const mistakes = {
      NO_SUBSCRIBERS: [() => store.publish('T', {}), () => store.publishMany('t ', bodies(2))],
      UNKNOWN_SUBSCRIPTION: [() => store.receive('A'), () => store.unsubscribe('t')],
      WOULD_DROP_MESSAGES: [() => store.unsubscribe('a')],
      NAME_TAKEN: [() => store.hold(id, 'a'), () => store.release(id, 'a')],
      MESSAGE_GONE: [() => store.hold(UNKNOWN_ID, 'audit')],
      STREAM_FAILED: [
        () => store.publishMany('t', [{}, { body: failing() }]),
        () => publish({ body: Readable.from([7]) }),
      ],
      LIMIT_EXCEEDED: [
        () => store.subscribe(tooLong, { topic: 't' }),
        () => store.subscribe('b', { topic: tooLong }),
        () => store.publish(tooLong, {}),
        () => store.hold(id, tooLong),
        () => publish({ contentType: tooLong }),
        () => publish({ parts: [{ name: tooLong, data: '' }] }),
        () => publish({ parts: partsNumbering(LIMITS.partsPerMessage + 1) }),
        () => publish({ properties: propertiesOf(LIMITS.propertiesBytes + 1) }),
        () => publish({ properties: nested(LIMITS.propertiesDepth + 1) }),
        () => publish({ properties: circular }),
        () => publish({ body: noise(1000), parts: [{ name: 'p', data: 'x' }] }),
        () => store.publishMany('t', [{}, { body: Readable.from([noise(1001)]) }]),
        () => store.publishMany('t', Array(LIMITS.messagesPerPublish + 1).fill({})),
      ],
      INVALID_ARGUMENT: [
        ...['', 'a\n', 'a\0', '\ud800', 0, null, undefined, ['a']].flatMap((name) => [
          () => store.subscribe(name, { topic: 't' }),
          () => store.subscribe('b', { topic: [name] }),
          () => store.subscribe('b', { topic: Array.isArray(name) ? [] : name }),
          () => store.unsubscribe(name),
          () => store.publish(name, {}),
          () => store.receive(name),
          () => store.hold(id, name),
          () => store.release(id, name),
        ]),
        ...['', 'xyz', id.slice(1), `${id}\n`, 7, undefined, { id }].flatMap((bad) => [
          () => store.get(bad),
          () => store.hold(bad, 'audit'),
          () => store.release(bad, 'audit'),
        ]),
        ...['retention:t', 'spoolgc:uploads'].flatMap((reserved) => [
          () => store.subscribe(reserved, { topic: 't' }),
          () => store.hold(id, reserved),
          () => store.release(id, reserved),
        ]),
        ...[undefined, null, 'text', Buffer.from('x'), { data: 'x' }].map((bad) => () => publish(bad)),
        ...[null, 7, { a: 1 }, ['x'], '\ud800'].map((body) => () => publish({ body })),
        ...[NaN, 1n, new Date(0), new Map(), [undefined]].map((p) => () => publish({ properties: { p } })),
        ...[0, -1, 1.5, '5', NaN, LIMITS.deliveriesPerReceive + 1].map(
          (max) => () => store.receive('a', { max }),
        ),
        ...[0, -1, '30', 'soon', Infinity].map((lease) => () => store.receive('a', { lease })),
        ...[undefined, id, { id }, [null], foreign].map((bad) => () => store.ack(bad)),
        () => publish({ properties: [] }),
        () => publish({ parts: {} }),
        () => publish({ parts: [{ name: 'p' }] }),
        () => publish({ parts: [{ name: 'body', data: '' }] }),
        () => publish({ parts: [...partsNumbering(1), ...partsNumbering(1)] }),
        () => store.publishMany('t', [{}, { body: 7 }]),
        () => store.publishMany('t', { body: 'x' }),
        () => store.publish('t', {}, { conection: {} }),
        () => store.subscribe('b'),
        () => store.subscribe('b', { topic: 't', update: 'yes' }),
        () => store.unsubscribe('a', { force: 'false' }),
        () => store.receive('a', 10),
        () => store.receive('a', {}, 'connection'),
        () => store.purge({ dryrun: true }),
      ],
    };

    const before = await contentsOf(db);
    for (const [code, calls] of Object.entries(mistakes)) {
      for (const [index, call] of calls.entries()) {
        const error = await call().catch((thrown) => thrown);
        expect.soft(error, `${code} ${index}: ${call}`).toBeInstanceOf(SpoolgcError);
        expect
          .soft(error, `${code} ${index}: ${call}`)
          .toMatchObject({ code, hint: expect.stringMatching(/\w/) });
      }
    }
    expect(await contentsOf(db)).toEqual(before);
  });
});
