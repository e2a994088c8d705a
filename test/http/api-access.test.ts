import { expect, onTestFinished, test } from 'vitest';
import { readApiTokens } from '../../src/http/access.js';
import { plain } from '../../src/http/routes.js';
import { serve } from '../../src/http/server.js';
import { SpoolgcError } from '../../src/index.js';
import { fileWith } from '../cli/support.js';
import { freshStore, sqlite } from '../support/engines.js';
import { request } from '../support/http.js';
import { clientOf, LOOPBACK, servedStore, TOKEN } from './api-support.js';

const READ_ONLY = 'the-read-only-token';

test('the API is off without a token of its own, which must differ from the read-only one', async () => {
  const collector = (await freshStore(sqlite)).store.startCollector();
  for (const token of [undefined, READ_ONLY]) {
    const { refusal } = clientOf(await collector.listen(0, { token }), READ_ONLY);
    expect(await refusal('POST', 'topics/t/messages', 'x')).toMatch(/^404 API_OFF/);
  }
  await expect(collector.listen(0, { token: TOKEN, apiTokens: [{ token: TOKEN }] })).rejects.toThrow(
    /same as the read-only/,
  );
  await expect(collector.listen(0, { apiTokens: [{ token: TOKEN, rights: [] }] })).rejects.toThrow(/rights/);
});

test('each call takes only a Bearer token with its right', async () => {
  const rights = ['publish', 'consume', 'operate'] as const;
  const apiTokens = rights.map((right) => ({ token: `${TOKEN}-${right}`, rights: [right] }));
  const url = await (
    await freshStore(sqlite)
  ).store
    .startCollector()
    .listen(0, { token: READ_ONLY, apiTokens });
  const { paths } = await clientOf(url, apiTokens[0].token).get('openapi.json');
  const expected = (path) => {
    if (path === '/v1/token') return rights;
    if (/topics.*(messages|batch)$/.test(path)) return ['publish'];
    if (/\/(receive|ack|nack|renew)$/.test(path)) return ['consume'];
    return /messages\/\{id\}(\/parts.*)?$/.test(path) ? ['consume', 'operate'] : ['operate'];
  };
  expect(Object.keys(paths).length).toBeGreaterThan(25);
  for (const [path, methods] of Object.entries(paths)) {
    for (const method of Object.keys(methods)) {
      const statusWith = async (authorization) =>
        (await request(url + path.slice(1).replace(/[{}]/g, ''), { authorization }, method.toUpperCase()))
          .status;
      for (const given of ['', `Bearer ${READ_ONLY}`, `Basic ${btoa(`x:${apiTokens[2].token}`)}`])
        expect(await statusWith(given), path).toBe(401);
      const allowed = [];
      for (const right of rights)
        if ((await statusWith(`Bearer ${TOKEN}-${right}`)) !== 403) allowed.push(right);
      expect(allowed, path).toEqual(expected(path));
    }
  }
  const preflight = await fetch(`${url}v1/purge`, {
    method: 'OPTIONS',
    headers: { origin: 'https://example.com' },
  });
  expect(preflight.status).toBe(401);
  expect(preflight.headers.get('www-authenticate')).toMatch(/^Bearer/);
  expect(preflight.headers.has('access-control-allow-origin')).toBe(false);
});

test('a stored body is never served as a page', async () => {
  const { store, call } = await servedStore();
  for (const [contentType, served] of [
    ['text/html; charset=utf-8', 'text/html; charset=utf-8'],
    ['text/plain, text/html', 'application/octet-stream'],
    ['тип/x', 'application/octet-stream'],
  ]) {
    const { id } = await store.publish('t', {
      parts: [{ name: 'a".html', contentType, data: '<h1>Hi</h1>' }],
    });
    const { headers, bytes } = await call('GET', `messages/${id}/parts/a%22.html`);
    expect(bytes.toString()).toBe('<h1>Hi</h1>');
    expect(Object.fromEntries(headers)).toMatchObject({
      'content-type': served,
      'content-disposition': 'attachment',
      'content-security-policy': expect.stringMatching(/^sandbox;/),
      'x-content-type-options': 'nosniff',
    });
    expect((await call('GET', `messages/${id}/parts/body`)).headers.get('content-length')).toBe('0');
  }
});

test('a file lists tokens with their rights, and a mistake names its line but no token', () => {
  const read = (text) => readApiTokens(fileWith(text));
  expect(read(`\ufeff${TOKEN}\r\n\r\n# billing\r\n${TOKEN}2 publish, consume\r\n`)).toEqual([
    { token: TOKEN, rights: ['publish', 'consume', 'operate'] },
    { token: `${TOKEN}2`, rights: ['publish', 'consume'] },
  ]);
  for (const line of [
    'secret',
    `${TOKEN} secret`,
    'publish secret-secret-secret',
    'secret-secret-secret,publish',
  ])
    expect(() => read(`# one\n${line}`)).toThrow(/^(?!.*secret).*line 2/i);
  expect(() => read('# none')).toThrow(/no API token/);
});

test("one server keeps its stores apart, and a store's own token opens no other", async () => {
  const { store } = await freshStore(sqlite);
  const routes = new Map([['/', { answer: () => plain(200, 'the page') }]]);
  const down = () => {
    throw new SpoolgcError('UNREACHABLE', 'It is down.', 'Wait.');
  };
  const server = await serve(LOOPBACK, {
    apiTokens: [{ token: TOKEN }],
    root: { routes: new Map() },
    stores: new Map([
      ['é', { routes, store: () => store, apiTokens: [{ token: `${TOKEN}-own` }] }],
      ['down', { routes, store: down }],
    ]),
  });
  onTestFinished(() => server.close());
  const at = (place, token?) => clientOf(server.url + place, token);
  expect(await at('stores/é/', `${TOKEN}-own`).get('topics')).toEqual({ topics: [] });
  expect(await at('stores/down/', `${TOKEN}-own`).refusal('GET', 'topics')).toMatch(/^401/);
  expect(await at('stores/down/').refusal('GET', 'topics')).toBe('503 UNREACHABLE It is down.');
  expect(await at('stores/none/').refusal('GET', 'topics')).toMatch(/^404 .*no store named "none"/);
  expect(await at('').refusal('GET', 'topics')).toMatch(/^404 .*many stores/);
  expect(await (await fetch(`${server.url}stores/é`)).text()).toBe('the page\n');
});

test('where only stores have tokens, a wrong path is not blamed on how the daemon was started', async () => {
  const server = await serve(LOOPBACK, {
    root: { routes: new Map() },
    stores: new Map([['acme', { routes: new Map(), apiTokens: [{ token: TOKEN }] }]]),
  });
  onTestFinished(() => server.close());
  for (const place of ['', 'stores/acne/']) {
    const { json } = await clientOf(server.url + place).call('GET', 'token');
    expect(json.error).toMatchObject({ code: 'API_OFF', hint: expect.stringContaining('/stores/NAME') });
  }
});
