/* global expect, test */
const { createReadStream, mkdtempSync, readFileSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const spoolgc = require('spoolgc');
const { createDelivery, createTestStore, drain } = require('spoolgc/testing');
const tour = require('./tour.cjs');

const { addresses, servers, expected } = JSON.parse(process.env.GIVEN);

test.each(addresses)('the tour of %s', async (address) => {
  expect(await tour(spoolgc, address)).toEqual(expected);
});

test.each(servers)('a test store with %j takes streams, and is drained and archived', async (options) => {
  const folder = mkdtempSync(join(tmpdir(), 'spoolgc-jest-'));
  const store = await createTestStore(options);
  try {
    await store.subscribe('billing', { topic: 'orders' });
    await store.archive.create('audit', { topic: 'orders', to: folder });
    const { id } = await store.publish('orders', { body: createReadStream(__filename) });
    const { suspended } = await drain(store, 'billing', async (delivery) => {
      throw new spoolgc.PermanentFailure(
        String((await delivery.text()) === readFileSync(__filename, 'utf8')),
      );
    });
    expect(suspended).toEqual([{ id, error: expect.stringContaining('true') }]);
    expect((await store.runJob('archive')).figures.archived).toBe(1);
    expect(await (await spoolgc.openArchive(folder)).get(id)).toMatchObject({ message: { id } });
    // Node's own error, which is no instance of this context's Error.
    await expect(store.publish('orders', { body: createReadStream(join(folder, 'none')) })).rejects.toThrow(
      /^(?!.*errno).*ENOENT/s,
    );
  } finally {
    await store.close();
    rmSync(folder, { recursive: true });
  }
});

test('a delivery needs no store', async () => {
  expect(await (await createDelivery('orders', { body: 'x' })).text()).toBe('x');
});
