import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { parseReceipt } from '../../src/delivery/receipt.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

/** With a line's end, as from a file. This process then does not recognise it, and reads it as any other would. */
const elsewhere = ({ receipt }) => `${receipt}\n`;

async function shop(engine, count = 0) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders', retry: { attempts: 2, delay: 0 } });
  await store.publishMany(
    'orders',
    Array.from({ length: count }, (_, n) => ({ body: `${n}`, orderingKey: n ? undefined : 'k' })),
  );
  return { store, db, other: await db.open() };
}

describe.each(engines)('$name', (engine) => {
  test('a receipt settles its own attempt from another store object, once', async () => {
    const { store, db, other } = await shop(engine, 3);
    const [done, failed, unbegun] = await store.receive('billing', { max: 3 });
    expect(await other.ack([done.receipt, `${done.receipt}\r\n`, done])).toEqual({ acknowledged: 1 });
    expect(await other.ack(elsewhere(done))).toEqual({ acknowledged: 0 });
    await other.nack(elsewhere(failed), { error: 'first' });
    await other.giveBack(elsewhere(unbegun));

    const again = new Map((await store.receive('billing', { max: 3 })).map((one) => [one.id, one]));
    expect([again.get(failed.id).attempt, again.get(unbegun.id).attempt]).toEqual([2, 1]);
    for (const call of ['ack', 'renew'])
      await expect(other[call](elsewhere(failed))).rejects.toMatchObject({ code: 'LEASE_LOST' });
    await other.nack(elsewhere(again.get(failed.id)), { error: 'second' });
    expect(await store.suspended()).toMatchObject([{ id: failed.id, attempts: 2 }]);

    await other.renew(elsewhere(again.get(unbegun.id)), { lease: 1 });
    const [last] = await store.receive('billing', { wait: '20s' });
    const { connection, commit } = await db.begin();
    await other.ack(elsewhere(last), { connection });
    await commit();
    await store.discard({ all: true });
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test('an ack can be repeated for as long as a renewed lease lasts, and no longer', async () => {
    const { store, db, other } = await shop(engine, 3);
    const deliveries = await store.receive('billing', { max: 3, lease: 1 });
    const [byReceipt, byObject, overtaken] = deliveries.map(elsewhere);
    await other.renew([byReceipt, overtaken], { lease: '1h' });
    const { connection, commit } = await db.begin();
    await store.renew(deliveries[1], { lease: '1h', connection });
    await commit();
    await other.renew(overtaken, { lease: 1 });
    await store.ack(await store.receive('billing', { wait: '20s' }));

    expect(await other.ack([byReceipt, byObject])).toEqual({ acknowledged: 2 });
    expect(await other.ack([byReceipt, byObject])).toEqual({ acknowledged: 0 });
    await expect(other.ack(overtaken)).rejects.toMatchObject({ code: 'LEASE_LOST' });
    await store.runJob('tidy');
    expect(await db.count('idempotency_keys')).toBe(2);
  });

  test('calls that wait are served in turn, each message once, and the rest end with the store', async () => {
    const { store, other } = await shop(engine);
    const served = [];
    const waiting = Array.from({ length: 30 }, () =>
      store
        .receive('billing', { wait: '1h' })
        .then((deliveries) => served.push(...deliveries.map(({ id }) => id))),
    );
    expect(await store.receive('billing', { wait: 20 })).toEqual([]);
    const published = await other.publishMany(
      'orders',
      Array.from({ length: 20 }, () => ({})),
    );
    await expect.poll(() => served.toSorted()).toEqual(published.map(({ id }) => id));
    await store.close();
    expect(await Promise.all(waiting)).toHaveLength(30);
  });
});

test('a call that joins others that wait sends no statement of its own', async () => {
  const { store } = await shop(sqlite);
  const first = store.receive('billing', { wait: '1h' });
  await store.receive('billing', { wait: 20 });
  const transaction = vi.spyOn(store.context.db, 'transaction');
  await Promise.all(Array.from({ length: 200 }, () => store.receive('billing', { wait: 100 })));
  expect(transaction).not.toHaveBeenCalled();
  // The waiting call may fail before `unsubscribe` returns.
  await Promise.all([
    expect(first).rejects.toMatchObject({ code: 'UNKNOWN_SUBSCRIPTION' }),
    store.unsubscribe('billing'),
  ]);
});

test('an aborted receive costs no attempt, even if it had leased a message', async () => {
  const { store } = await shop(sqlite, 1);
  const controller = new AbortController();
  const receiving = store.receive('billing', { wait: '1h', signal: controller.signal });
  controller.abort(new Error('Hung up.'));
  await expect(receiving).rejects.toThrow('Hung up.');
  expect(await store.receive('billing')).toMatchObject([{ attempt: 1 }]);
  await expect(
    store.receive('billing', { wait: '1h', signal: AbortSignal.timeout(20) }),
  ).rejects.toMatchObject({ name: 'TimeoutError' });
});

test('a receipt that is altered, or of another store, is refused by name', async () => {
  const { store } = await shop(sqlite, 1);
  const [{ receipt, id }] = await store.receive('billing');
  await expect(store.ack(id)).rejects.toThrow('is not a receipt');
  await expect((await shop(sqlite)).store.ack(receipt)).rejects.toThrow('of another store');
  const altered = fc
    .tuple(fc.nat(receipt.length - 1), fc.nat(2), fc.string({ unit: 'grapheme', maxLength: 2 }))
    .map(([at, cut, text]) => receipt.slice(0, at) + text + receipt.slice(at + cut))
    .filter((text) => text.trim() !== receipt);
  fc.assert(
    fc.property(altered, (text) => {
      expect(() => parseReceipt(store.context.id, text)).toThrow(/is (not a|a damaged) receipt/);
    }),
    { seed: 1, numRuns: 1000 },
  );
});
