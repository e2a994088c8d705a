import { randomBytes } from 'node:crypto';
import { Ajv } from 'ajv';
import { expect, test } from 'vitest';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { tempDir } from '../support/temp-dir.js';
import { clientOf, servedStore, TOKEN } from './api-support.js';

const JSON_TYPE = { 'content-type': 'application/json' };
const asSent = (text) => Buffer.from(text).toString('latin1');

test.each(engines)('$name: a message goes in at one daemon, and is settled at another', async (engine) => {
  const { store, db } = await freshStore(engine);
  const listen = async (one) =>
    clientOf(await one.startCollector().listen(0, { apiTokens: [{ token: TOKEN }] }));
  const [first, second] = [await listen(store), await listen(await db.open())];
  await first.put('subscriptions/s', { topic: 't' });
  const poll = second.post('subscriptions/s/receive', { wait: '30s' });
  const body = randomBytes(3_000_000);
  const { id } = await first.post('topics/t/messages', body, { 'content-type': 'image/png' });

  const [delivery] = (await poll).deliveries;
  expect(delivery).toMatchObject({ id, attempt: 1 });
  expect(delivery.parts).toEqual([{ name: 'body', contentType: 'image/png', size: body.length }]);
  const part = await second.call('GET', `messages/${id}/parts/body`);
  expect(part.bytes.equals(body)).toBe(true);
  expect(part.headers.get('content-length')).toBe('3000000');
  await first.post('renew', { receipts: [delivery.receipt], lease: '1m' });
  await first.post('nack', { receipts: [delivery.receipt], error: 'not yet', delay: 0 });
  expect((await first.get(`messages/${id}/why`)).holders).toMatchObject([{ lastError: 'not yet' }]);

  const [again] = (await first.post('subscriptions/s/receive', { wait: '30s' })).deliveries;
  expect(again.attempt).toBe(2);
  expect(await second.refusal('POST', 'ack', { receipts: [delivery.receipt] })).toMatch(/^409 LEASE_LOST/);
  expect(await second.post('ack', { receipts: [again.receipt] })).toEqual({ acknowledged: 1 });
  await expect.poll(() => first.post('purge', { force: true }).then(() => leftoverRows(db))).toEqual({});
  expect(await first.refusal('GET', `messages/${id}/parts/body`)).toMatch(/^404 MESSAGE_GONE/);
});

test('a publish keeps its bytes, its type and its settings, from the query or from headers', async () => {
  const { store, post, get, put } = await servedStore();
  const properties = { city: 'Zürich 東京 + &', n: 9007199254740991 };
  const query = new URLSearchParams({
    properties: JSON.stringify(properties),
    orderingKey: 'é',
    idempotencyKey: 'ключ',
  });
  const type = { 'content-type': 'application/json; charset=UTF-8' };
  const first = await post(`topics/t/messages?${query}`, '{ not JSON', type);
  const stored = await store.get(first.id);
  expect([await stored.text(), stored.contentType]).toEqual(['{ not JSON', type['content-type']]);
  expect(await get(`messages/${first.id}`)).toMatchObject({ properties, orderingKey: 'é' });
  expect(await post('topics/t/messages', 'x', { 'idempotency-key': asSent('ключ') })).toMatchObject({
    id: first.id,
    duplicate: true,
  });

  const headers = { 'spoolgc-properties': asSent(JSON.stringify(properties)), 'spoolgc-delay': '1h' };
  const delayed = await post('topics/t/messages', undefined, headers);
  expect(await store.get(delayed.id)).toMatchObject({ properties, size: 0, contentType: undefined });
  await post('topics/t/messages?deliverAt=2100-01-01T00:00:00Z', 'later');
  expect((await store.receive('s', { max: 10 })).map(({ id }) => id)).toEqual([first.id]);

  const name = encodeURIComponent(`a/b?%${'é'.repeat(120)}`);
  await put(`subscriptions/${name}`, { topic: 'x/y' });
  await post('topics/x%2Fy/messages', new Blob(['chunked']).stream());
  expect((await post(`subscriptions/${name}/receive`)).deliveries).toMatchObject([
    { parts: [{ text: 'chunked' }] },
  ]);
});

test('a form becomes parts, in memory or through a file', async () => {
  const { store, post, refusal } = await servedStore();
  const formOf = (...entries) => {
    const form = new FormData();
    for (const [name, value] of entries) form.append(name, value);
    return form;
  };
  for (const size of [10, 3_000_000]) {
    const [a, b] = [randomBytes(size), randomBytes(size)];
    const form = formOf(
      ['é.pdf', new Blob([a], { type: 'application/pdf' })],
      ['body', 'Grüße'],
      ['empty', ''],
      ['b', new Blob([b])],
    );
    const { parts } = await store.get((await post('topics/t/messages', form)).id);
    expect(parts.map(({ name }) => name)).toEqual(['body', 'é.pdf', 'empty', 'b']);
    expect(parts[1].contentType).toBe('application/pdf');
    const expected = [Buffer.from('Grüße'), a, Buffer.alloc(0), b];
    for (const [index, part] of parts.entries())
      expect((await part.bytes()).equals(expected[index]), part.name).toBe(true);
  }
  const publish = (...args) => refusal('POST', 'topics/t/messages', ...args);
  expect(await publish(formOf(['body', 'a'], ['body', 'b']))).toMatch(/^400 .*different/);
  expect(await publish(formOf(...Array.from({ length: 300 }, (_, n) => [`p${n}`, 'x'])))).toMatch(
    /^413 .*too many parts/,
  );
  const type = { 'content-type': 'multipart/form-data; boundary=x' };
  const whole = '--x\r\nContent-Disposition: form-data; name="a"\r\n\r\nwhole\r\n';
  expect(await publish(`${whole}--x\r\nContent-Disposition: form-data; name="b"\r\n\r\ncut`, type)).toMatch(
    /^400/,
  );
  expect(await publish(`${whole}--x\r\nContent-Type: text/plain\r\n\r\nnameless\r\n--x--\r\n`, type)).toMatch(
    /^400/,
  );
  expect(await publish('x', { 'content-type': 'multipart/form-data' })).toMatch(/^400/);
  await store.configure({ maxMessageSize: '1 MB' });
  expect(await publish(formOf(['a', new Blob([Buffer.alloc(2_000_000)])]))).toMatch(/^413 .*too large/);
  expect((await store.list()).messages).toHaveLength(2);
});

test('a batch comes back inline, within a bounded reply', async () => {
  const { post } = await servedStore({ limits: { replyBytes: 100_000 } });
  const receive = async (options) =>
    (await post('subscriptions/s/receive', { max: 10, ...options })).deliveries;
  const long = `\ufeff"${'\\'.repeat(41)}", 12345678901234567890\\`;
  await post('topics/t/batch', {
    messages: [
      {
        body: long,
        parts: [
          { name: 'p', base64: '/w==' },
          { name: 'q', text: '\0' },
        ],
      },
    ],
  });
  expect((await receive({}))[0].parts).toEqual([
    { name: 'body', size: Buffer.byteLength(long), text: long },
    { name: 'p', size: 1, base64: '/w==' },
    { name: 'q', size: 1, base64: 'AA==' },
  ]);

  await post('topics/t/batch', {
    messages: [70_000, 60_000, 60_000, 5].map((size) => ({ body: 'x'.repeat(size) })),
  });
  expect((await receive({})).map(({ parts }) => parts[0].text?.length)).toEqual([
    undefined,
    60_000,
    undefined,
    5,
  ]);

  await post('topics/t/batch', {
    messages: Array(3).fill({ bodyBase64: 'YQ==', properties: { p: 'x'.repeat(40_000) } }),
  });
  expect(await receive({})).toMatchObject([{ parts: [{ text: 'a' }] }, { attempt: 1 }]);
  const [rest] = await receive({ inline: false });
  expect([rest.attempt, rest.parts]).toEqual([1, [{ name: 'body', size: 1 }]]);
});

test('bad input is refused with its cause, and nothing is dropped, coerced or rounded', async () => {
  const { store, refusal } = await servedStore();
  await store.configure({ maxMessageSize: '1 MB' });
  const batch = (message) => `{"messages":[{"body":"${'x'.repeat(50)}"},${message}]}`;
  const cases: [string, unknown, RegExp, object?][] = [
    ['subscriptions/s/receive', { mx: 1 }, /^400 INVALID_ARGUMENT Unknown field "mx"/],
    ['subscriptions/s/receive', { max: '5' }, /^400 .*"max" in the body must be integer/],
    ['subscriptions/s/receive', { max: 1001 }, /^400 .*1000/],
    ['subscriptions/s/receive', { wait: '2m' }, /^400 .*at most 1m/],
    ['subscriptions/s/receive?wait=1s', undefined, /^400 .*"wait" in the query/],
    ['subscriptions/s/receive', 'max=1', /^415 UNSUPPORTED_TYPE/],
    ['subscriptions/none/receive', {}, /^404 UNKNOWN_SUBSCRIPTION/],
    ['ack', undefined, /^400 .*receipts/],
    ['ack', { receipts: ['nonsense'] }, /^400 INVALID_ARGUMENT/],
    ['purge', { force: 'true' }, /^400 .*boolean/],
    ['purge', { 'mysql://me:secret@host/db': 1 }, /^400 (?!.*secret)/],
    ['topics/none/messages', Buffer.alloc(900_000), /^409 NO_SUBSCRIBERS/],
    ['topics/t/messages', Buffer.alloc(2_000_000), /^413 LIMIT_EXCEEDED/],
    ['topics/t/messages', new Blob([Buffer.alloc(9_000_000)]).stream(), /^413 LIMIT_EXCEEDED/],
    ['topics/t/messages?dealy=1s', 'x', /^400 .*"dealy"/],
    ['topics/t/messages?delay=1s&delay=2s', 'x', /^400 .*"delay"/],
    ['topics/t/messages?delay=1s', 'x', /^400 .*twice/, { 'spoolgc-delay': '1s' }],
    ['topics/t/messages', 'x', /^400 .*"spoolgc-dealy"/, { 'spoolgc-dealy': '1s' }],
    ['topics/t/messages', 'x', /^400 .*not UTF-8/, { 'spoolgc-ordering-key': 'é' }],
    ['topics/t/messages', 'x', /^415 .*Content-Encoding/, { 'content-encoding': 'gzip' }],
    ['topics/t/messages?orderingKey=%E9', 'x', /^400 .*percent-encoded/],
    ['topics/%E9/messages', 'x', /^400 .*percent-encoded/],
    ['topics/t/messages?properties={"id":12345678901234567890}', 'x', /^400 .*too large to keep/],
    [
      'topics/t/batch',
      batch('{"properties":{"id":12345678901234567890}}'),
      /^400 .*messages.1.properties.id/,
      JSON_TYPE,
    ],
    ['topics/t/batch', batch('{"body":"a","body":"b"}'), /^400 .*twice/, JSON_TYPE],
    ['topics/t/batch', batch('{"bodyBase64":"a b"}'), /^400 .*not base64/, JSON_TYPE],
    ['topics/t/batch', batch('{"body":"","bodyBase64":""}'), /^400 .*both/, JSON_TYPE],
    ['topics/t/batch', batch('?'), /^400 .*position 75/, JSON_TYPE],
    ['topics/t/batch', { messages: [{}] }, /^400 .*no effect/, { 'idempotency-key': 'k' }],
    ['topics/t/batch', { messages: [{ body: 'x'.repeat(9_000_000) }] }, /^413 LIMIT_EXCEEDED/],
    ['nothing', {}, /^404 NOT_FOUND/],
  ];
  for (const [path, body, expected, headers] of cases)
    expect(await refusal('POST', path, body, headers), path).toMatch(expected);
  expect((await store.list()).messages).toEqual([]);
});

test("the operator's calls give their figures, act only when forced, and reply as the document says", async () => {
  const { store, call } = await servedStore();
  const { json: document } = await call('GET', 'openapi.json');
  const unused = new Map(
    Object.entries(document.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => [
        operation.operationId,
        { path, method, operation },
      ]),
    ),
  );
  const operations = new Map(unused);
  const ajv = new Ajv({ validateFormats: false });
  /** As a generated client would. */
  async function run(id, params = {}, body?, query = '') {
    const { path, method, operation } = operations.get(id);
    unused.delete(id);
    const address = path.replace('/v1/', '').replace(/\{(\w+)\}/g, (_, name) => params[name]) + query;
    const { status, json } = await call(method.toUpperCase(), address, body);
    expect(status, JSON.stringify(json)).toBe(200);
    const schema = operation.responses[200].content['application/json']?.schema;
    if (schema) expect(ajv.validate(schema, json), `${id}: ${ajv.errorsText()}`).toBe(true);
    return json;
  }
  const [s, t] = [{ name: 's' }, { topic: 't' }];
  const backlog = async () => (await run('subscription', s)).messages;
  async function figuresThenAct(id, params, body, figures, outcome) {
    const state = async () => [await backlog(), await store.suspended(), (await store.list()).messages];
    const before = await state();
    expect(await run(id, params, body), id).toMatchObject({ dryRun: true, ...figures });
    expect(await state(), id).toEqual(before);
    expect(await run(id, params, { ...body, force: true }), id).toMatchObject({ dryRun: false, ...outcome });
  }

  await run('token');
  await run('topic', t, {
    tracking: { for: '1d', properties: ['n'] },
    retention: { age: '1d' },
    reliability: null,
  });
  expect(await run('subscribe', s, { topic: ['t'], retry: { attempts: 1 }, update: true })).toMatchObject({
    outcome: 'updated',
  });
  const { results } = await run('publishMany', t, {
    messages: [1, 2, 3].map((n) => ({ body: 'abc', properties: { n } })),
  });
  const [ids, last] = [results.map(({ id }) => id), await run('publish', t, 'abc')];
  await run('getMessage', last);
  await run('getPart', { ...last, name: 'body' });
  const [done, ...failed] = (await run('receive', s, { max: 3 })).deliveries.map(({ receipt }) => receipt);
  await run('renew', {}, { receipts: [done] });
  await run('ack', {}, { receipts: [done] });
  await run('nack', {}, { receipts: failed, error: 'no' });

  expect((await run('report', {}, undefined, '?exact=true')).messages.stored).toBe(4);
  expect((await run('list', {}, undefined, '?filter={"n":2}&limit=5')).messages).toMatchObject([
    { id: ids[1] },
  ]);
  expect((await run('trace', {}, undefined, '?filter={"n":1}')).messages).toMatchObject([{ id: ids[0] }]);
  expect((await run('refcounts', {}, undefined, '?count=1')).rows).toMatchObject([{ id: ids[0] }]);
  expect((await run('suspended', {}, undefined, '?limit=1')).suspended).toMatchObject([{ error: 'no' }]);
  expect(await run('why', last)).toMatchObject({ stored: true });
  expect((await run('topics')).topics).toMatchObject([{ name: 't' }]);
  expect(await run('pause', s)).toEqual({ changed: true });
  expect((await run('subscriptions')).subscriptions).toMatchObject([{ paused: true }]);
  expect(await run('resume', s)).toEqual({ changed: true });

  await figuresThenAct('resumeSuspended', {}, { id: ids[1] }, { messages: 1, bytes: 3 }, { resumed: 1 });
  await figuresThenAct('discardSuspended', {}, { all: true }, { messages: 1, more: false }, { discarded: 1 });
  await figuresThenAct('cancel', last, {}, { subscriptions: [s] }, { cancelled: 1 });
  await figuresThenAct('replay', s, { id: ids[0] }, { messages: 1 }, { replayed: 1 });
  await figuresThenAct('drop', s, { all: true }, { messages: 2 }, { messages: 2 });
  await run('topic', t, { retention: null });
  await store.runJob('expire');
  await figuresThenAct('purge', {}, {}, { messages: 4 }, { messages: 4 });
  await run('publish', t, 'abc');
  await figuresThenAct('unsubscribe', s, {}, { messages: 1, bytes: 3 }, { dropped: 1 });

  await store.archive.create('audit', { topic: 't', to: tempDir() });
  expect((await run('archives')).archives).toMatchObject([{ name: 'audit' }]);
  expect(await run('verifyArchive', { name: 'audit' })).toMatchObject({ ok: true });
  expect([...unused.keys()]).toEqual([]);
  expect(Object.keys(operations.get('publish').operation.requestBody.content)).toContain(
    'multipart/form-data',
  );
});

test('the OpenAPI document describes the errors of each call, and the items of each array', async () => {
  const { get, call } = await servedStore();
  const { paths, components } = await get('openapi.json');
  const content = { 'application/json': { schema: { $ref: '#/components/schemas/Error' } } };
  for (const { responses } of Object.values(paths).flatMap(Object.values))
    expect(responses).toMatchObject({ '4XX': { content }, '5XX': { content } });
  const isError = new Ajv().compile(components.schemas.Error);
  expect([isError((await call('GET', 'messages/none')).json), isError({})]).toEqual([true, false]);

  const withoutItems = [];
  JSON.stringify(paths, (key, value) => {
    if (value?.type === 'array' && !value.items) withoutItems.push(key);
    return value;
  });
  expect(withoutItems).toEqual([]);
});

test('a Content-Type that is not UTF-8 is not sent to the query, which has no place for it', async () => {
  const { call } = await servedStore();
  const { json } = await call('POST', 'topics/t/messages', 'x', { 'content-type': 'text/plain; name="é"' });
  expect(json.error).toMatchObject({ code: 'INVALID_ARGUMENT', hint: 'Write the type in ASCII.' });
});

test('the OpenAPI document asks for a body only where one is needed, and names what a publish returns', async () => {
  const { get, post, refusal } = await servedStore();
  const { paths } = await get('openapi.json');
  const needed = Object.values(paths)
    .flatMap(Object.values)
    .filter(({ requestBody }) => requestBody?.required);
  expect(needed.map(({ operationId }) => operationId).sort()).toEqual([
    'ack',
    'nack',
    'publishMany',
    'renew',
    'subscribe',
  ]);
  const { schema } = paths['/v1/topics/{topic}/messages'].post.responses[200].content['application/json'];
  expect(Object.keys(await post('topics/t/messages?reliability=best-effort'))).toEqual(
    Object.keys(schema.properties),
  );
  expect(await refusal('POST', 'subscriptions/s/receive', { lease: null })).toMatch(/string or number/);
});
