import { describe, expect, test } from 'vitest';
import { timeOfId } from '../../src/core/time-range.js';
import { AS_TERMINAL, expectRefusal, linesOf, storeWithCli, succeeded } from '../cli/support.js';
import { engines, freshStore } from '../support/engines.js';

const numbered = (count, more = {}) =>
  Array.from({ length: count }, (_, n) => ({ body: Buffer.alloc(n % 7), properties: { n, ...more } }));
const numbersOf = (...pages) =>
  pages.flatMap(({ messages }) => messages.map(({ properties }) => properties.n));

async function storeOf(engine, messages) {
  const { store } = await freshStore(engine);
  await store.subscribe('a', { topic: 't' });
  return { store, published: await store.publishMany('t', messages) };
}

async function pagesOf(store, options) {
  const pages = [await store.list(options)];
  while (pages.at(-1).next) pages.push(await store.list({ ...options, after: pages.at(-1).next }));
  return pages;
}

describe.each(engines)('on $name', (engine) => {
  test('a search finds each match once, in order, wherever its pages and its scans end', async () => {
    const { store } = await storeOf(engine, numbered(60));
    const wanted = [0, 9, 10, 11, 12, 13, 40, 59];
    const filter = { n: { oneOf: wanted } };
    for (const more of [{}, { holder: 'a' }, { state: 'ready' }]) {
      for (const scanLimit of [10, undefined]) {
        const options = { ...more, filter, limit: 2, scanLimit };
        expect(numbersOf(...(await pagesOf(store, options)))).toEqual(wanted);
        expect(numbersOf(...(await pagesOf(store, { ...options, order: 'newest' })))).toEqual(
          wanted.toReversed(),
        );
      }
    }
    expect(numbersOf(...(await pagesOf(store, { filter, order: 'largest', limit: 3 })))).toEqual([
      13, 12, 40, 11, 10, 59, 9, 0,
    ]);
    await expect(store.list({ filter, order: 'largest', scanLimit: 10 })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
    const { next } = await store.list({ limit: 1 });
    await expect(store.list({ order: 'newest', after: next })).rejects.toThrow(/with the newest first/);
  });

  test('a scan that stops with nothing says so, and can be continued', async () => {
    const { store } = await storeOf(engine, numbered(300, { text: 'x'.repeat(1_000) }));
    const filter = { n: 299 };
    const stopping = new AbortController();
    for (const [stoppedBy, options] of Object.entries({
      scanLimit: { scanLimit: 100 },
      scanBytes: { scanBytes: '10 kB' },
      signal: { signal: stopping.signal, onProgress: () => stopping.abort() },
    })) {
      const first = await store.list({ filter, ...options });
      expect(first).toMatchObject({ messages: [], stoppedBy, scannedTo: expect.any(String) });
      const rest = await store.list({ filter, after: first.next });
      expect(rest).toMatchObject({
        messages: [{ properties: filter }],
        next: undefined,
        stoppedBy: undefined,
      });
      expect(first.scanned + rest.scanned).toBe(300);
    }
    expect(await store.list({ filter, scanLimit: 300 })).toMatchObject({
      next: undefined,
      stoppedBy: undefined,
    });
  });

  test('large properties are read a few megabytes at a time', async () => {
    const { store } = await storeOf(engine, numbered(45, { text: 'x'.repeat(120_000) }));
    const { scanned, stoppedBy } = await store.list({ filter: { n: -1 }, scanBytes: 1 });
    expect(stoppedBy).toBe('scanBytes');
    expect(scanned * 120_000).toBeLessThan(4 * 2 ** 20);
  });

  test('a time range looks at no message outside it', async () => {
    const { store } = await storeOf(engine, []);
    const times = [];
    for (const batch of [0, 1, 2]) {
      const ids = await store.publishMany('t', numbered(5, { batch }));
      const [first, last] = [ids[0], ids[4]].map(({ id }) => timeOfId(id.replaceAll('-', '')));
      times.push(new Date(first));
      await expect.poll(() => Date.now(), { interval: 2 }).toBeGreaterThan(last);
    }
    const range = { since: times[1], until: times[2].toISOString() };
    for (const more of [{}, { order: 'newest' }, { order: 'largest' }, { holder: 'a' }]) {
      const { messages, ...rest } = await store.list({ ...range, ...more });
      expect(messages.map(({ properties }) => properties.batch)).toEqual([1, 1, 1, 1, 1]);
      expect(rest).toMatchObject({ scanned: 5, since: times[1].toISOString(), next: undefined });
    }
    expect(numbersOf(...(await pagesOf(store, { ...range, order: 'newest', limit: 2 })))).toEqual([
      4, 3, 2, 1, 0,
    ]);
    expect(await store.list({ until: '1h' })).toMatchObject({ messages: [], scanned: 0 });
    expect(await store.list({ until: '1h', holder: 'a' })).toMatchObject({ messages: [], scanned: 0 });
  });
});

test('the command tells an unfinished search from a missing message, and from a wrong type', async () => {
  const { store, cli } = await storeWithCli();
  await store.publishMany('t', numbered(100, { note: '\x9b\u202e' }));
  const env = { ...AS_TERMINAL, TZ: 'Asia/Tokyo' };
  const list = (...args) => cli(['list', ...args], { env });

  const stopped = await list('--filter', '{"n": 99}', '--since', '2020-01-01', '--scan-limit', '60');
  const [verdict, range, next] = linesOf(stopped);
  expect(verdict).toMatch(/^The search is not finished: .* after 60 messages, .* with 0 matches so far\.$/);
  expect(range).toMatch(/since 2020-01-01 00:00:00 \+09:00 \(Asia\/Tokyo\)/);
  expect(stopped.stderr).toMatch(/\[#+-+\] 51 messages/);
  const rest = succeeded(await list(...next.replaceAll("'", '').split(' ').slice(3)));
  expect(rest.stdout).toMatch(/ t +\{"n":99,"note":"\\u009b\\u202e"\}\n$/);

  expect(linesOf(await list('--filter', '{"n": "42"}'))).toEqual([
    'No message matches.',
    expect.stringMatching(/^\{"n":42\} does match/),
    `Next: spoolgc list --filter '{"n":42}'`,
  ]);
  expect(linesOf(await list('--filter', '{"n": 100}')).at(-1)).toBe(
    `Next: spoolgc trace --filter '{"n":100}'`,
  );
  expectRefusal(await cli(['list', '--since', '01/02/2026']), 2, /is ambiguous/);
});
