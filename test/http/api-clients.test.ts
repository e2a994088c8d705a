// Clients that hang up, stall or come in crowds, and a daemon that stops under them.
import { once } from 'node:events';
import { expect, test, vi } from 'vitest';
import { leftoverRows } from '../support/leftovers.js';
import { waitFor } from '../support/wait.js';
import { head, POLL, rawClient, servedStore } from './api-support.js';

const FORM = 'Content-Type: multipart/form-data; boundary=x';
const FIELD = '--x\r\nContent-Disposition: form-data; name="a"\r\n\r\n';

const upload = (url, ...headers) =>
  rawClient(
    url,
    head('POST', 'topics/t/messages', 'Content-Length: 9000000', ...headers),
    FIELD,
    Buffer.alloc(5_000_000),
  );

const probePoll = (call) => call('POST', 'subscriptions/none/receive', { wait: 1 });

test('polls are bounded, and one that hangs up frees its place and costs no attempt, pipelined too', async () => {
  const { store, url, call, post } = await servedStore({ limits: { polls: 2 } });
  const { socket } = await rawClient(url, POLL + POLL);
  await expect.poll(async () => (await probePoll(call)).json.error.code).toBe('BUSY');
  expect((await probePoll(call)).headers.get('retry-after')).toBe('1');
  socket.destroy();
  await store.publishMany('t', [{}, {}]);
  await expect.poll(async () => (await probePoll(call)).status).toBe(404);

  const attempts = [];
  await waitFor(async () => attempts.push(...(await store.receive('s')).map(({ attempt }) => attempt)) === 2);
  expect(attempts).toEqual([1, 1]);
  const empty = () => post('subscriptions/s/receive', { wait: 100 });
  expect(await Promise.all([empty(), empty()])).toEqual([{ deliveries: [] }, { deliveries: [] }]);
});

test('a reply that could not be written costs no attempt', async () => {
  const { store, url } = await servedStore({ limits: { replyBytes: 100e6 } });
  // Far more than a socket's buffers take.
  await store.publishMany('t', Array(200).fill({ body: Buffer.alloc(60_000) }));
  const { socket } = await rawClient(
    url,
    head('POST', 'subscriptions/s/receive', 'Content-Type: application/json', 'Content-Length: 11'),
    '{"max":200}',
  );
  await once(socket, 'data');
  socket.destroy();
  expect(await waitFor(async () => (await store.receive('s'))[0])).toMatchObject({ attempt: 1 });
});

test('uploads are bounded, and one that hangs up leaves nothing', async () => {
  const { store, db, url, call } = await servedStore({ limits: { transfers: 1 } });
  const probe = async () => (await call('POST', 'topics/none/messages', Buffer.alloc(70_000))).status;
  for (const headers of [[], [FORM]]) {
    const { socket } = await upload(url, ...headers);
    await new Promise((resolve) => socket.write('x', resolve));
    if (headers.length === 0) await waitFor(() => db.count('parts'));
    await expect.poll(probe).toBe(503);
    socket.destroy();
    await expect.poll(probe).toBe(409);
  }
  await expect.poll(() => store.purge().then(() => leftoverRows(db))).toEqual({});
});

test('an upload that falls silent is cut off and leaves nothing, but a quiet poll goes on', async () => {
  const { store, db, url } = await servedStore({ limits: { silence: 1_000 } });
  const poll = await rawClient(url, POLL);
  await expect(
    Promise.all([[], [FORM]].map(async (headers) => (await upload(url, ...headers)).closed)),
  ).resolves.toEqual(['', '']);
  await expect.poll(() => store.purge().then(() => leftoverRows(db))).toEqual({});
  await store.publish('t', { body: 'at last' });
  await expect.poll(poll.heard).toContain('at last');
});

test('slow or large headers and surplus connections are cut off', async () => {
  const impatient = await servedStore({ limits: { headersTime: 100 } });
  expect(await (await rawClient(impatient.url, 'GET /livez HTTP/1.1\r\n')).closed).toMatch(/^HTTP\/1.1 408/);
  const { url } = await servedStore({ limits: { headerBytes: 1_000 } });
  expect(await (await rawClient(url, head('GET', 'token', `X: ${'x'.repeat(2_000)}`))).closed).toMatch(
    /^HTTP\/1.1 431/,
  );

  const full = await servedStore({ limits: { connections: 1 } });
  const first = await rawClient(full.url, head('GET', 'token'));
  await expect.poll(first.heard).toMatch(/^HTTP\/1.1 200/);
  expect(await (await rawClient(full.url, head('GET', 'token'))).closed).toBe('');
});

test('a part that cannot be read to its end fails visibly', async () => {
  const { store, db, call, refusal } = await servedStore();
  const { id } = await store.publish('t', { body: Buffer.alloc(12_000_000) });
  await db.query('DELETE FROM spoolgc_parts WHERE fragment_no = 40');
  await expect(call('GET', `messages/${id}/parts/body`)).rejects.toThrow(/terminated/);
  await db.query('DELETE FROM spoolgc_parts');
  expect(await refusal('GET', `messages/${id}/parts/body`)).toMatch(/^500 MESSAGE_DAMAGED/);
});

test('stopping ends polls, and lets a running upload finish', async () => {
  const { db, server, url, call } = await servedStore({ limits: { polls: 1, grace: 50_000 } });
  const [poll, running] = [await rawClient(url, POLL), await upload(url)];
  await waitFor(async () => (await db.count('parts')) && (await probePoll(call)).status === 503);

  const closed = server.close();
  expect(await poll.closed).toMatch(/^HTTP\/1.1 200[^]*\{"deliveries":\[\]\}$/);
  running.socket.write(Buffer.alloc(4_000_000 - FIELD.length));
  expect(await running.closed).toMatch(/^HTTP\/1.1 200[^]*"stored":true/);
  await closed;
});

test('stopping cuts off an upload that does not finish, and leaves nothing of it', async () => {
  const { store, db, server, url } = await servedStore({ limits: { grace: 50 } });
  const stalled = await upload(url);
  await waitFor(() => db.count('parts'));
  await server.close();
  expect(await stalled.closed).toBe('');
  await expect.poll(() => store.purge().then(() => leftoverRows(db))).toEqual({});
});

test('a client that hung up while the daemon was busy costs no attempt', async () => {
  const { store, url, post } = await servedStore();
  await post('topics/t/messages', 'a');
  const { socket, heard } = await rawClient(url, head('GET', 'token'));
  await expect.poll(heard).toMatch(/^HTTP\/1.1 200/);
  const giveBack = vi.spyOn(store, 'giveBack');
  // The request and the hang-up both wait to be read.
  socket.write(POLL);
  socket.destroy();
  await waitFor(() => giveBack.mock.settledResults[0]?.type === 'fulfilled');
  expect(await store.receive('s')).toMatchObject([{ attempt: 1 }]);
});

test('a client that reads nothing until it has sent all hears why a slow upload was refused', async () => {
  const { url } = await servedStore();
  const { socket, heard } = await rawClient(
    url,
    head('POST', 'topics/t/messages?ttl=soon', 'Content-Length: 20000000'),
    'x',
  );
  await waitFor(() => heard().endsWith('}}'));
  expect(heard()).toMatch(/^HTTP\/1.1 400[^]*application\/json[^]*ttl/);
  expect(await new Promise((resolve) => socket.write(Buffer.alloc(19_999_999), resolve))).toBeFalsy();
  await expect.poll(() => socket.destroyed).toBe(true);
});
