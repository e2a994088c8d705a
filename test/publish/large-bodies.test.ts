import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { PassThrough, Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { consumeAll, holderReport } from '../support/consume.js';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const MB = 1_000_000;
const block = randomBytes(MB);

async function* megabytes(count, failure?) {
  for (let n = 0; n < count; n++) yield Buffer.concat([Buffer.from([n]), block.subarray(1)]);
  if (failure) throw failure;
}

async function digestOf(stream) {
  const hash = createHash('sha256');
  for await (const chunk of stream) hash.update(chunk);
  return hash.digest('hex');
}

describe.each(engines)('$name', (engine) => {
  async function subscribed() {
    const fresh = await freshStore(engine);
    await fresh.store.subscribe('s', { topic: 't' });
    return fresh;
  }

  /** A publish whose stream has given 5 MB, and waits for the test. */
  async function stalledUpload({ store, db }) {
    const body = new PassThrough();
    const publishing = store.publish('t', { body });
    publishing.catch(() => undefined);
    for await (const chunk of megabytes(5)) if (!body.write(chunk)) await once(body, 'drain');
    await expect.poll(() => db.count('parts')).toBeGreaterThan(15);
    return { body, publishing };
  }

  test('a large message that every filter rejects needs no room, and is not written', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't', filter: { region: 'eu' } });
    await store.configure({ highThreshold: { bytes: '1 MB' } });
    expect(await store.publish('t', { body: megabytes(3) })).toMatchObject({ stored: false });
    expect(await leftoverRows(db)).toEqual({ usage_log: 1 });
    expect((await store.report()).unwanted.messages).toBe(1);
  });

  test('a large duplicate needs no room and no subscriber, and its stream is read to the end', async () => {
    const { store, db } = await subscribed();
    await store.configure({ highThreshold: { bytes: '4 MB' } });
    const { id } = await store.publish('t', { body: megabytes(3), idempotencyKey: 'k' });
    const parts = await db.count('parts');

    const body = Readable.from(megabytes(3));
    expect(await store.publishMany('t', [{ body, idempotencyKey: 'k' }, { body: 'new' }])).toMatchObject([
      { id, duplicate: true, stored: false },
      { duplicate: false, stored: true },
    ]);
    expect(body.readableEnded).toBe(true);
    expect(await db.count('parts')).toBe(parts + 1);

    await store.unsubscribe('s', { force: true });
    const again = await store.publish('t', { body: Buffer.alloc(3 * MB), idempotencyKey: 'k' });
    expect(again).toMatchObject({ id, duplicate: true });
  });

  test('parts larger than a packet stream in and out unchanged', async () => {
    const { store, db } = await subscribed();
    await store.publish('t', {
      body: megabytes(3),
      parts: [
        { name: 'big', data: megabytes(40) },
        { name: 'last', data: 'z' },
      ],
    });
    const [delivery] = await store.receive('s');
    expect(delivery.size).toBe(43 * MB + 1);
    expect(await digestOf(delivery.stream())).toBe(await digestOf(megabytes(3)));
    expect(await digestOf(delivery.part('big').stream())).toBe(await digestOf(megabytes(40)));
    expect(await delivery.part('last').text()).toBe('z');
    await store.ack(delivery);
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: 43 * MB + 1, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a stream that fails midway publishes nothing, and what it wrote is collected', async () => {
    const { store, db } = await subscribed();
    const messages = [
      { body: 'small' },
      { body: megabytes(3) },
      { body: megabytes(7, new Error('disk unplugged')) },
    ];
    const failure = { code: 'STREAM_FAILED', message: expect.stringContaining('disk unplugged') };
    await expect(store.publishMany('t', messages)).rejects.toMatchObject(failure);
    expect(await store.receive('s')).toEqual([]);
    expect(await db.count('parts')).toBeGreaterThan(0);
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a file that is missing fails the publish, not the process, whenever its turn comes', async () => {
    const { store } = await subscribed();
    const parts = [{ name: 'missing', data: createReadStream('/no/such/file') }];
    await expect(store.publish('t', { body: megabytes(5), parts })).rejects.toMatchObject({
      code: 'STREAM_FAILED',
    });
  });

  test("a stream that fails in the caller's transaction leaves nothing there", async () => {
    const { store, db } = await subscribed();
    const { connection, commit } = await db.begin();
    const failing = store.publish('t', { body: megabytes(7, new Error('no')) }, { connection });
    await expect(failing).rejects.toMatchObject({ code: 'STREAM_FAILED' });
    const { id } = await store.publish('t', { body: megabytes(7) }, { connection });
    await commit();
    expect(await digestOf((await store.get(id)).stream())).toBe(await digestOf(megabytes(7)));
    expect(await db.count('parts')).toBe(Math.ceil((7 * MB) / 2 ** 18));
  });

  test('a slow stream blocks no writer, is seen by no reader, and survives a purge', async () => {
    const fresh = await subscribed();
    const { store, db } = fresh;
    const { body, publishing } = await stalledUpload(fresh);
    const id = (await db.query('SELECT id FROM spoolgc_spool'))[0].id.toString('hex');

    await store.publish('t', { body: 'meanwhile' });
    expect(await consumeAll(store, 's')).toEqual(['meanwhile']);
    expect(await store.purge()).toMatchObject({ messages: 1, complete: true });
    expect(await store.get(id)).toBeUndefined();
    await expect(store.hold(id, 'audit')).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    expect(await holderReport(store, 'spoolgc:uploads')).toMatchObject({ messages: 1 });

    body.end();
    await publishing;
    expect(await digestOf((await store.get(id)).stream())).toBe(await digestOf(megabytes(5)));
    expect((await store.report()).holders).toMatchObject([{ name: 's', messages: 1, bytes: 5 * MB }]);
  });

  test('an upload whose hold has lapsed is collected, and its publisher is told', async () => {
    const fresh = await subscribed();
    const { store, db } = fresh;
    const { body, publishing } = await stalledUpload(fresh);
    for (const table of ['refs', 'deadlines']) await db.query(`UPDATE spoolgc_${table} SET expires_at = 1`);
    expect(await store.purge()).toMatchObject({ messages: 1 });
    body.end();
    await expect(publishing).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a reader whose message is purged midway gets an error, never a short body', async () => {
    const { store } = await subscribed();
    await store.publish('t', { body: megabytes(10) });
    const [delivery] = await store.receive('s');
    const chunks = delivery.stream()[Symbol.asyncIterator]();
    await chunks.next();
    await store.ack(delivery);
    await store.purge();
    await expect(digestOf({ [Symbol.asyncIterator]: () => chunks })).rejects.toMatchObject({
      code: 'MESSAGE_GONE',
    });
    await expect(delivery.bytes()).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
  });

  test('past the size limit, bytes are refused at once and a stream as soon as it gets there', async () => {
    const { store, db } = await subscribed();
    await expect(store.publish('t', { body: Buffer.allocUnsafe(2 ** 30 + 1) })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
    expect(await db.count('spool')).toBe(0);

    await store.configure({ maxMessageSize: '5 MB' });
    await expect(store.publish('t', { body: megabytes(Infinity) })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
    expect(await store.publish('t', { body: megabytes(5) })).toMatchObject({ stored: true });
  });
});
