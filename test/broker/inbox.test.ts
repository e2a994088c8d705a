import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { moveInbox } from '../../src/broker/inbox.js';
import { expectRefusal, fileWith, succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { engines, mysql, sqlite } from '../support/engines.js';
import { privateServer } from '../support/private-server.js';
import { brokerStore } from './support.js';

const AWKWARD = '<a>&amp; ]]> 😀 \\ \' "</a>';

describe.each(engines)('$name', (engine) => {
  async function withSubscriber() {
    const fresh = await brokerStore(engine);
    await fresh.store.subscribe('s', { topic: 't' });
    const insert = (topic, body, query = fresh.db.query) =>
      query('INSERT INTO spoolgc_inbox (topic, body) VALUES (?, ?)', [topic, body]);
    return { ...fresh, insert, move: () => moveInbox(fresh.store.context) };
  }

  test('a committed row becomes a message with all its fields, and a rollback sends nothing', async () => {
    const { store, db, insert, move } = await withSubscriber();
    const undone = await db.begin();
    await insert('t', 'undone', undone.query);
    await undone.rollback();
    const columns = 'topic, body, content_type, properties, ordering_key, idempotency_key';
    for (let n = 0; n < 2; n++) {
      await db.query(
        `INSERT INTO spoolgc_inbox (${columns}) VALUES ('t', ?, 'text/xml', '{"n": 1}', 'k', 'once')`,
        [AWKWARD],
      );
    }
    await insert('t', Buffer.from([0, 255, 13, 10]));
    await insert('t', null);

    expect([await move(), await move(), await db.count('inbox')]).toEqual([4, 0, 0]);
    const [text, binary, empty, ...others] = await store.receive('s', { max: 10 });
    expect(text).toMatchObject({ properties: { n: 1 }, orderingKey: 'k', contentType: 'text/xml' });
    expect([await text.text(), [...(await binary.bytes())], empty.size, others]).toEqual([
      AWKWARD,
      [0, 255, 13, 10],
      0,
      [],
    ]);
  });

  test('two movers at once publish each row once, in order', async () => {
    const { store, db } = await withSubscriber();
    const bodies = Array.from({ length: 1_500 }, (_, n) => `${n}`);
    await db.query(
      `INSERT INTO spoolgc_inbox (topic, body) VALUES ${bodies.map((body) => `('t', '${body}')`)}`,
    );
    await Promise.all(
      [store, await db.open()].map(async ({ context }) => {
        while (await moveInbox(context));
      }),
    );
    expect(await consumeAll(store, 's')).toEqual(bodies);
  });

  test('a row that cannot be routed or validated is kept and reported, blocks nothing, and can be retried', async () => {
    const { store, db, insert, move } = await withSubscriber();
    await store.broker.messageType('Doc', { validation: 'xml' });
    await store.topic('t', { messageType: 'Doc' });
    for (const row of [
      ['t', '<a/>'],
      ['t', '<a>'],
      ['nowhere', 'x'],
      ['t'.repeat(1_000), 'x'],
      [null, 'x'],
      ['t', AWKWARD.replace(']]>', '')],
    ])
      await insert(...row);
    await db.query("INSERT INTO spoolgc_inbox (topic, body, properties) VALUES ('t', '<a/>', '[1')");
    await move();

    expect(await consumeAll(store, 's')).toEqual(['<a/>', AWKWARD.replace(']]>', '')]);
    const causes = [
      /no valid "Doc"/,
      /no subscription/,
      /too long/,
      /must be well-formed text/,
      /not a JSON object/,
    ];
    const rejected = await store.broker.rejected();
    expect(rejected.map(({ error }) => error)).toEqual(causes.map((cause) => expect.stringMatching(cause)));
    expect(await store.broker.events()).toHaveLength(5);
    expect((await store.report()).alarms).toContainEqual(expect.objectContaining({ kind: 'rejected' }));

    await store.subscribe('late', { topic: 'nowhere' });
    expect(await store.broker.retryRejected({ all: true })).toBe(5);
    await move();
    expect(await consumeAll(store, 'late')).toEqual(['x']);
    expect(
      succeeded(await runCli(['broker', 'rejected', 'discard', '--all'], { store: db.address })).stdout,
    ).toBe('Discarded 4 rows.\n');
  });
});

test('on MySQL the routines send from a trigger, a late commit is not skipped, and enabling again mends a restore', async () => {
  const { store, db } = await brokerStore(mysql);
  await store.subscribe('s', { topic: 'tö' });
  await db.query(
    "CREATE TRIGGER noted AFTER INSERT ON effects FOR EACH ROW CALL spoolgc_publish('tö', NEW.note)",
  );
  const late = await db.begin();
  await late.query("INSERT INTO effects (n, note) VALUES (1, 'late')");
  await store.broker.enable();
  await db.query('INSERT INTO effects (n, note) VALUES (2, ?)', [AWKWARD]);
  expect(await moveInbox(store.context)).toBe(1);
  await late.commit();

  await db.query('DROP PROCEDURE spoolgc_publish');
  await store.broker.enable();
  await db.query("CALL spoolgc_publish('tö', 'again')");
  expect(await moveInbox(store.context)).toBe(2);
  expect(await consumeAll(store, 's')).toEqual([AWKWARD, 'late', 'again']);
});

test('message types accept what is valid, and name what is not, without fetching or expanding anything', async () => {
  const { store } = await brokerStore(sqlite);
  await store.subscribe('s', { topic: 't' });
  const schema = { type: 'object', required: ['n'], properties: { n: { type: 'integer' } } };
  const laughs = '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y SYSTEM "file:///nowhere">]><a>&x;&y;</a>';
  const cases = [
    [{}, ['\0anything'], []],
    [{ validation: 'empty' }, [''], [' ']],
    [
      { validation: 'xml' },
      ['\ufeff<?xml version="1.0"?>\r\n<a><![CDATA[<&]]>&lt;😀</a>'],
      ['', '<a>', '<a/><b/>', '<a>&</a>', '<a>&x;</a>', laughs, Buffer.from('<a>\xff</a>', 'latin1')],
    ],
    [{ validation: 'json' }, ['\ufeff{"a": "<&]]>😀"}\r\n', '5'], ['', "{'a': 1}"]],
    [{ schema }, ['{"n": 1}'], ['{}', '{"n": "1"}']],
    [{ schema: { $schema: 'http://json-schema.org/draft-07/schema#', ...schema } }, ['{"n": 1}'], ['{}']],
  ];
  for (const [type, valid, invalid] of cases) {
    await store.broker.messageType('T', type);
    await store.topic('t', { messageType: 'T' });
    for (const body of valid) await store.publish('t', { body });
    for (const body of invalid)
      await expect(store.publish('t', { body }), String(body)).rejects.toMatchObject({
        code: 'INVALID_MESSAGE',
      });
    expect(await consumeAll(store, 's')).toEqual(valid);
  }
  await expect(store.publish('t', { body: `{"pad": "${'x'.repeat(3e6)}"}` })).rejects.toThrow(
    /must have required property 'n'/,
  );
  await expect(store.publish('t', { body: Buffer.from('{}', 'utf16le') })).rejects.toThrow(/not UTF-8 text/);
  await expect(
    store.broker.messageType('U', { schema: { $ref: 'http://127.0.0.1:1/other.json' } }),
  ).rejects.toThrow(/not usable/);
  await expect(store.broker.remove('type', 'T')).rejects.toThrow(/in use by the topic "t"/);
});

test('a schema file is read as people save it, or refused with the cause', async () => {
  const { store, db } = await brokerStore(sqlite);
  const declare = (saved) =>
    runCli(['broker', 'type', 'T', '--schema', fileWith(saved)], { store: db.address });
  succeeded(await declare('\ufeff\r\n{\r\n"const": "日本"\r\n}'));
  expect((await store.broker.status()).declarations).toMatchObject([
    { definition: { schema: { const: '日本' } } },
  ]);
  expectRefusal(await declare(Buffer.from('\ufeff{}', 'utf16le')), 1, /not UTF-8/);
  expectRefusal(await declare('{"type": "object",}'), 1, /is not JSON: .*position/);
});

test('the asynchronous trigger example returns at once, works afterwards, and leaves nothing', async () => {
  const { port } = await privateServer();
  const env = { ...process.env, SPOOLGC_STORE: '' };
  const { stdout } = await promisify(execFile)(
    'examples/async-trigger/run.sh',
    ['127.0.0.1', String(port), 'root', 'example'],
    { env },
  );
  expect(stdout).toMatch(
    /The INSERT returned after \d+ ms\. Invoices: 0\nThe procedure has run\. Invoice for order 1042\nThe store is empty\.\n$/,
  );
});
