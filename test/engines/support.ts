import { inspect } from 'node:util';
import { expect, onTestFinished } from 'vitest';
import { openStore, SpoolgcError } from '../../src/index.js';

export const PASSWORD = 'hunter2';

/** Opening must fail with `code` and a hint, and show no password however the error is printed. */
export async function expectRefusal(code, address, options = {}) {
  const error = await openStore(address, options).then(
    (store) => store.close(),
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(SpoolgcError);
  expect(error).toMatchObject({ code, hint: expect.stringMatching(/\w/) });
  expect(error.message).not.toContain('\n');
  expect(inspect(error, { depth: null, showHidden: true })).not.toContain(PASSWORD);
  return error;
}

export async function openForTest(address, options = {}) {
  const store = await openStore(address, options);
  onTestFinished(() => store.close());
  return store;
}

export async function expectRoundTrip(store) {
  await store.subscribe('ü', { topic: '📦' });
  const { id } = await store.publish('📦', { body: 'héllo', properties: { name: '名' } });
  const [delivery] = await store.receive('ü');
  expect(delivery).toMatchObject({ id, topic: '📦', properties: { name: '名' } });
  expect(await delivery.text()).toBe('héllo');
  await store.ack(delivery);
  expect(await store.purge()).toMatchObject({ messages: 1, complete: true });
}
