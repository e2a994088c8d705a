import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Script } from 'node:vm';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { moveInbox } from '../../src/broker/inbox.js';
import { expectRefusal, fileWith, succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { engines, mysql, postgres, sqlite } from '../support/engines.js';
import { privateServer } from '../support/private-server.js';
import { brokerStore } from './support.js';

const AWKWARD = '<a>&amp; ]]> 😀 \\ \' "</a>';

const errorsOf = async (store) => (await store.broker.rejected()).map(({ error }) => error);

describe.each(engines)('$name', (engine) => {
  /** PostgreSQL reads text for a bytea as escapes. */
  const asBody = (body) => (engine === postgres && typeof body === 'string' ? Buffer.from(body) : body);

  async function withSubscriber() {
    const fresh = await brokerStore(engine);
    await fresh.store.subscribe('s', { topic: 't' });
    const insert = (topic, body, query = fresh.db.query) =>
      query('INSERT INTO spoolgc_inbox (topic, body) VALUES (?, ?)', [topic, asBody(body)]);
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
        [asBody(AWKWARD)],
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
      /properties is not JSON at position 2/,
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

  test('a row that no filter wants is set aside with its key unused, unless the topic allows that', async () => {
    const { store, db } = await brokerStore(engine);
    await store.subscribe('s', { topic: 't', filter: { type: 'po' } });
    const send = (body, type, key) =>
      db.query("INSERT INTO spoolgc_inbox (topic, body, properties, idempotency_key) VALUES ('t', ?, ?, ?)", [
        body,
        JSON.stringify({ type }),
        key,
      ]);
    await send('wanted', 'po', 'a');
    await send('unwanted', 'PO', 'b');
    await send('repeated', 'PO', 'a');
    await moveInbox(store.context);
    expect(await consumeAll(store, 's')).toEqual(['wanted']);
    expect(await errorsOf(store)).toEqual([expect.stringMatching(/No filter .* topic "t" wants/)]);

    await store.subscribe('upper', { topic: 't', filter: { type: 'PO' } });
    await store.broker.retryRejected({ all: true });
    await store.topic('t', { allowNoSubscribers: true });
    await send('dropped', 'other', 'c');
    await moveInbox(store.context);
    expect(await consumeAll(store, 'upper')).toEqual(['unwanted']);
    expect([await errorsOf(store), await db.count('inbox')]).toEqual([[], 0]);
  });

  test('properties arrive exactly as they were written, or the row is set aside', async () => {
    const { store, db, move } = await withSubscriber();
    const refused = [
      ['{"id": 9007199254740993}', /"id" that is too large/],
      ['{"a": {"b": [0, -9007199254740992]}}', /"a.b.1" that is too large/],
      ['{"n": 1e400}', /too large/],
      ['{"n": 1e-400}', /too many digits/],
      ['{"n": 9007199254740993.0}', /too many digits/],
      ['{"n": 0.12345678901234567890}', /too many digits/],
      ['{"n": 1, "\\u006e": 2}', /names "n" twice/],
      ['[]', /must be a JSON object/],
      [`{"n": ${'['.repeat(50_000)}`, /nests deeper/],
      [`{"n": "${'x'.repeat(1_100_000)}"}`, /too large: 1,100,0/],
    ];
    const exact =
      '\ufeff{"n": [9007199254740991, 19.990000000000000000, 6.02E23, -0.0], "o": {"n": "\ufffd"}}';
    for (const properties of [...refused.map(([text]) => text), exact])
      await db.query("INSERT INTO spoolgc_inbox (topic, properties) VALUES ('t', ?)", [properties]);
    await move();
    expect(await errorsOf(store)).toEqual(refused.map(([, cause]) => expect.stringMatching(cause)));
    expect((await store.receive('s', { max: 10 })).map(({ properties }) => properties)).toEqual([
      { n: [9007199254740991, 19.99, 6.02e23, 0], o: { n: '\ufffd' } },
    ]);
  });

  test('a row that makes a pattern run away is set aside, and no lock is held meanwhile', async () => {
    const { store, db, insert, move } = await withSubscriber();
    await store.broker.messageType('Name', { schema: { pattern: '^([a-zA-Z]+ ?)*$' } });
    await store.topic('t', { messageType: 'Name' });
    for (const name of ['Ada', `${'a'.repeat(52)}.`, 'Grace']) await insert('t', JSON.stringify(name));

    const { db: own } = store.context;
    const transaction = own.transaction.bind(own);
    let [isInTransaction, runsUnderLock] = [false, 0];
    vi.spyOn(own, 'transaction').mockImplementation((operation) => {
      isInTransaction = true;
      return transaction(operation).finally(() => (isInTransaction = false));
    });
    const run = Script.prototype.runInContext;
    const runs = vi.spyOn(Script.prototype, 'runInContext').mockImplementation(function (...args) {
      if (isInTransaction) runsUnderLock++;
      return run.apply(this, args);
    });
    onTestFinished(() => runs.mockRestore());
    while (await move());

    expect([runs.mock.calls.length >= 3, runsUnderLock]).toEqual([true, 0]);
    expect(await errorsOf(store)).toEqual([expect.stringMatching(/took more than 500 ms/)]);
    expect([await consumeAll(store, 's'), await db.count('inbox')]).toEqual([['"Ada"', '"Grace"'], 0]);
  });

  test('a row that changes after it was checked is checked again', async () => {
    const { store, db, insert, move } = await withSubscriber();
    await store.broker.messageType('Doc', { validation: 'json' });
    await store.topic('t', { messageType: 'Doc' });
    await insert('t', '[1]');
    const { db: own } = store.context;
    const transaction = own.transaction.bind(own);
    vi.spyOn(own, 'transaction').mockImplementationOnce(async (operation) => {
      await db.query("UPDATE spoolgc_inbox SET body = '[1}'");
      return transaction(operation);
    });
    expect([await move(), await move()]).toEqual([0, 1]);
    expect([await consumeAll(store, 's'), await errorsOf(store)]).toEqual([
      [],
      [expect.stringMatching(/not JSON/)],
    ]);
  });

  test('a row that is too large, or that the database fails on, costs only itself', async () => {
    const { store, db, insert, move } = await withSubscriber();
    await store.configure({ maxMessageSize: 1_000 });
    if (engine === postgres)
      await db.query(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'unlucky'; END $$",
      );
    const action = {
      sqlite: "WHEN NEW.size = 13 BEGIN SELECT RAISE(ABORT, 'unlucky'); END",
      mysql: "IF NEW.size = 13 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'unlucky'; END IF",
      postgres: 'WHEN (NEW.size = 13) EXECUTE FUNCTION refuse()',
    }[engine.name];
    await db.query(`CREATE TRIGGER picky BEFORE INSERT ON spoolgc_spool FOR EACH ROW ${action}`);
    for (const body of ['1', '2', 'x'.repeat(13), '3', 'x'.repeat(1_001), '4']) await insert('t', body);
    while (await move());
    expect(await consumeAll(store, 's')).toEqual(['1', '2', '3', '4']);
    expect(await errorsOf(store)).toEqual([
      expect.stringMatching(/unlucky/),
      expect.stringMatching(/too large: 1,001 bytes/),
    ]);
  });
});

test('on SQLite a row whose text is not UTF-8 is set aside', async () => {
  const { store, db } = await brokerStore(sqlite);
  await store.subscribe('s', { topic: 't' });
  await db.query(
    `INSERT INTO spoolgc_inbox (topic, properties, idempotency_key)
     VALUES ('t', '{"a": "' || X'E9' || '"}', NULL), ('t', NULL, 'k' || X'E9'), ('t', NULL, 'k' || X'E8')`,
  );
  await moveInbox(store.context);
  expect(await errorsOf(store)).toEqual(
    ['properties', 'idempotency_key', 'idempotency_key'].map(
      (name) => `The column ${name} is not UTF-8 text.`,
    ),
  );
});

test('on MySQL a row too large for a transaction is set aside, or if even that fails is passed over', async () => {
  const server = await privateServer('--log-bin=binlog', '--server-id=1', '--binlog-format=ROW');
  const db = await mysql.create(server.address);
  await (await db.open()).subscribe('s', { topic: 't' });
  await db.query(
    `INSERT INTO spoolgc_inbox (topic, body)
     VALUES ('t', '1'), ('t', REPEAT('x', 3e6)), ('t', '2'), ('t', REPEAT('y', 3e6)), ('t', '3')`,
  );
  // MariaDB lets the one statement that copies a row go past this limit, so a trigger raises its error.
  await db.query('SET GLOBAL max_binlog_cache_size = 1048576, GLOBAL max_allowed_packet = 1048576');
  await db.query(
    `CREATE TRIGGER strict BEFORE INSERT ON spoolgc_inbox_rejects FOR EACH ROW
     IF ASCII(NEW.body) = ASCII('y') THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1197; END IF`,
  );
  const store = await db.open();
  while (await moveInbox(store.context));
  expect([await consumeAll(store, 's'), await db.count('inbox')]).toEqual([['1', '2', '3'], 1]);
  expect(await errorsOf(store)).toEqual([expect.stringMatching(/max_binlog_cache_size/)]);
  expect(await db.query('SELECT LENGTH(body) AS n FROM spoolgc_inbox_rejects')).toEqual([{ n: 3e6 }]);
  expect((await store.broker.events())[0].text).toMatch(/Row 4 stays in the inbox/);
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

test.each([
  ['MariaDB', async () => `mysql://root@127.0.0.1:${(await privateServer()).port}/example`],
  ['PostgreSQL', async () => (await postgres.create()).address],
])(
  'on %s the asynchronous trigger example returns at once, works afterwards, and leaves nothing',
  async (_, create) => {
    const { stdout } = await promisify(execFile)('examples/async-trigger/run.sh', [await create()]);
    expect(stdout).toMatch(
      /The INSERT returned after \d+ ms\. Invoices: 0\nThe procedure has run\. Invoice for order 1042\nThe store is empty\.\n$/,
    );
  },
);
