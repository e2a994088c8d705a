import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { EVENTS_KEPT, recordEvent } from '../../src/broker/events.js';
import { succeeded } from '../cli/support.js';
import { runCli, startCli } from '../support/cli.js';
import { doBookkeeping } from '../support/consume.js';
import { engines, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { privateServer } from '../support/private-server.js';
import { sessionsWhere } from '../support/sessions.js';
import { waitFor } from '../support/wait.js';
import { brokerStore, startDaemonIn } from './support.js';

const range = (count, from = 100) => Array.from({ length: count }, (_, n) => from + n);

describe.each(engines)('$name', (engine) => {
  /** Enough for each kill to come amid the calls, which are fastest on SQLite. SPOOLGC_TEST_CALLS=10000 is the full length. */
  const CALLS = Number(process.env.SPOOLGC_TEST_CALLS ?? (engine === sqlite ? 600 : 240));

  test('arguments are bound as values, with every digit, and the messages are then collected', async () => {
    const { store, db, activate } = await brokerStore(engine);
    await activate('note');
    const note = "'); DROP TABLE effects; -- <&]]> 😀";
    await store.publish('call:note', { body: `{"n": 9007199254740993, "note": ${JSON.stringify(note)}}` });
    await store.publish('call:note', { body: '{"n": true, "note": {"deep": [12345678901234567890]}}' });
    startDaemonIn(store);
    const asText = () =>
      db.query(
        `SELECT CAST(n AS ${engine === mysql ? 'CHAR' : 'TEXT'}) AS n, note FROM effects ORDER BY seq`,
      );
    await expect.poll(asText).toEqual([
      { n: '9007199254740993', note },
      { n: '1', note: '{"deep":[12345678901234567890]}' },
    ]);
    await expect.poll(() => leftoverRows(db)).toEqual({});
  });

  test('in sequence, a retry holds the queue and a suspension lets it go on, and each failure is an event', async () => {
    const { store, db, activate, queueCalls, effects } = await brokerStore(engine);
    await activate('note', { retry: { attempts: 2, delay: '1h' } });
    await queueCalls('note', [1, 13, 2]);
    await queueCalls('unregistered', [3]);
    await store.publish('call:note', { body: 'not JSON', delay: 0 });
    startDaemonIn(store);

    await expect.poll(async () => (await store.list({ state: 'delayed' })).messages).toHaveLength(1);
    expect(await effects()).toEqual([1]);
    await db.query("UPDATE spoolgc_refs SET available_at = 0 WHERE state = 'queued'");
    await expect.poll(effects).toEqual([1, 2]);
    expect(await store.suspended()).toMatchObject([
      { attempts: 1, error: 'The arguments are not JSON.' },
      { attempts: 2 },
    ]);

    await expect.poll(() => store.broker.events()).toHaveLength(4);
    const expected = {
      sqlite: { sqlState: 'SQLITE_CONSTRAINT_CHECK' },
      mysql: {
        procedure: 'note_it',
        errorNumber: expect.any(Number),
        sqlState: expect.stringMatching(/^\w{5}$/),
      },
      postgres: { procedure: 'note_it', sqlState: '23514' },
    }[engine.name];
    const [latest] = await store.broker.events();
    expect(latest).toMatchObject({
      source: 'note',
      messageId: (await store.suspended())[1].id,
      text: expect.stringMatching(/constraint/i),
      ...expected,
    });
    expect(succeeded(await runCli(['events'], { store: db.address })).stdout).toMatch(
      /inbox +unregistered .*no subscription/,
    );
  });

  test("a subscription's backlog is called in order, and pausing stops that without losing any", async () => {
    const { store, db, activate, effects } = await brokerStore(engine);
    const publish = (numbers) =>
      store.publishMany(
        't',
        numbers.map((n) => ({ body: JSON.stringify({ n, note: null, other: 1 }) })),
      );
    await store.subscribe('s', { topic: 't' });
    await publish(range(10));
    await activate('s');
    succeeded(await runCli(['broker', 'pause', 's'], { store: db.address }));
    await publish(range(10, 110));
    startDaemonIn(store);
    await waitFor(
      async () => (await db.query("SELECT 1 FROM spoolgc_job_runs WHERE job = 'purge'")).length >= 2,
    );
    expect(await effects()).toEqual([]);
    expect(await store.broker.resume('s')).toBe(true);
    await expect.poll(effects).toEqual(range(20));
  });

  test('a backlog keeps its order when one reader becomes several, and several become one', async () => {
    const { store, db, activate } = await brokerStore(engine);
    await store.subscribe('s', { topic: 't' });
    const publish = async (...bodies) => {
      for (const body of bodies) await store.publish('t', { body, orderingKey: /^[ab]/.exec(body)?.[0] });
    };
    const take = async () => {
      const deliveries = await store.receive('s', { max: 10 });
      await store.ack(deliveries);
      return (await Promise.all(deliveries.map((delivery) => delivery.text()))).sort();
    };

    await publish('a1', 'a2', 'b1', 'a3', 'b2', 'free');
    const [underWay] = await store.receive('s', { lease: 1 });
    await activate('s');
    await expect(store.ack(underWay)).rejects.toMatchObject({ code: 'LEASE_LOST' });
    await publish('a4', 'b3');
    await expect.poll(take).toEqual(['a1']);
    expect(await take()).toEqual(['a2']);

    await activate('s', { maxReaders: 4 });
    await publish('a5');
    for (const round of [['a3', 'b1', 'free'], ['a4', 'b2'], ['a5', 'b3'], []])
      expect(await take()).toEqual(round);
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test.each([1, 4])(
    `with the daemon killed again and again, ${CALLS} calls take effect once each at maxReaders %d`,
    { timeout: 900_000 },
    async (maxReaders) => {
      const { store, db, activate, queueCalls, effects } = await brokerStore(engine);
      await activate('note', { maxReaders, lease: '500ms', retry: { attempts: 1_000 } });
      const count = async () => Number((await db.query('SELECT COUNT(*) AS n FROM effects'))[0].n);
      const kills = CALLS > 1_000 ? 25 : 4;
      for (let round = 0; round <= kills; round++) {
        const isLast = round === kills;
        if (!isLast) await queueCalls('note', range(CALLS / kills, 100 + (round * CALLS) / kills));
        const daemon = startCli(['daemon'], { store: db.address });
        // Killed with a part of the round's calls still to do.
        const goal = isLast ? CALLS : ((round + 0.5) * CALLS) / kills;
        await waitFor(async () => (await count()) >= goal, { interval: 5, timeout: 120_000 });
        daemon.signal(isLast ? 'SIGTERM' : 'SIGKILL');
        await daemon.exited;
      }
      const done = await effects();
      expect(maxReaders === 1 ? done : done.toSorted((a, b) => a - b)).toEqual(range(CALLS));
      await doBookkeeping(store);
      expect(await db.count('refs')).toBe(0);
    },
  );
});

describe.each([mysql, postgres])('$name', (engine) => {
  /** Each call waits at the gate, and notes how many were there with it. */
  async function gatedCalls(options) {
    const fresh = await brokerStore(engine);
    const { db, store } = fresh;
    await db.query('CREATE TABLE gate (id INT PRIMARY KEY)');
    await db.query('INSERT INTO gate VALUES (1)');
    await db.query(
      engine === mysql
        ? 'CREATE PROCEDURE slow(n INT, note TEXT) BEGIN SELECT id INTO @passed FROM gate WHERE id = 1 LOCK IN SHARE MODE; INSERT INTO effects (n) VALUES (n); END'
        : "CREATE PROCEDURE slow(n int, note text) LANGUAGE sql AS 'SELECT FROM gate FOR SHARE; INSERT INTO effects (n) VALUES (n)'",
    );
    const keeper = await db.begin();
    await keeper.query('SELECT * FROM gate FOR UPDATE');
    await store.broker.activate('slow', options);
    const atGate = () =>
      engine === mysql
        ? sessionsWhere(db, ({ statement }) => statement.startsWith('SELECT id INTO @passed'))
        : db.query(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' AND query LIKE 'CALL %'",
          );
    const waiting = async () => (await atGate()).length;
    return { ...fresh, waiting, openGate: keeper.commit };
  }

  test('maxReaders holds across daemons, also while the server still runs the calls of a killed one', async () => {
    const { db, queueCalls, effects, waiting, openGate } = await gatedCalls({
      maxReaders: 2,
      lease: '300ms',
    });
    await queueCalls('slow', range(8));
    const first = startCli(['daemon'], { store: db.address });
    await expect.poll(waiting).toBe(2);
    for (let n = 0; n < 2; n++) startDaemonIn(await db.open());
    const seen = new Set();
    for (let look = 0; look < 40; look++) {
      if (look === 15) first.signal('SIGKILL');
      seen.add(await waiting());
      await sleep(50);
    }
    expect(Math.max(...seen)).toBe(2);
    await openGate();
    await expect.poll(async () => (await effects()).sort()).toEqual(range(8));
  });
});

describe('mysql', () => {
  test('a procedure that commits by itself is found out, and is not called a second time', async () => {
    const { store, db, queueCalls, effects } = await brokerStore(mysql);
    await db.query(
      'CREATE PROCEDURE commits(n INT, note TEXT) BEGIN INSERT INTO effects (n) VALUES (n); COMMIT; INSERT INTO effects (n) VALUES (n + 1); END',
    );
    await store.broker.activate('commits', { retry: { delay: 0 } });
    await queueCalls('commits', [1, 12]);
    startDaemonIn(store);
    const suspension = { attempts: 1, error: expect.stringMatching(/ended the transaction itself/) };
    await expect.poll(() => store.suspended()).toMatchObject([suspension, suspension]);
    expect(await effects()).toEqual([1, 12]);
  });

  test('a procedure that rolls back and signals keeps the text of its error', async () => {
    const { store, db, queueCalls } = await brokerStore(mysql);
    await db.query(`CREATE PROCEDURE tidy(n INT, note TEXT) BEGIN
                      DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
                      SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'out of stock'; END`);
    await store.broker.activate('tidy');
    await queueCalls('tidy', [1]);
    startDaemonIn(store);
    await expect
      .poll(() => store.broker.events())
      .toMatchObject([
        { sqlState: '45000', text: expect.stringMatching(/transaction itself.*out of stock/) },
      ]);
  });

  test('a call finds no variable and no temporary table of the call before', async () => {
    const { store, db, effects } = await brokerStore(mysql);
    await db.query(`CREATE PROCEDURE untidy(n INT, note TEXT CHARACTER SET utf8mb4) BEGIN
                      CREATE TEMPORARY TABLE IF NOT EXISTS scratch (m INT);
                      INSERT INTO scratch VALUES (n);
                      INSERT INTO effects (n) SELECT SUM(m) + COALESCE(@last, 0) + CHAR_LENGTH(note) FROM scratch;
                      SET @last = 1000; END`);
    await store.broker.activate('untidy');
    for (const n of [10, 20, 30]) await store.publish('call:untidy', { body: JSON.stringify([n, '😀']) });
    startDaemonIn(store);
    await expect.poll(effects).toEqual([11, 21, 31]);
  });

  test('an INOUT parameter gets its own argument, never what the call before left in it', async () => {
    const { store, db, queueCalls, effects } = await brokerStore(mysql);
    await db.query(
      'CREATE PROCEDURE both_ways(INOUT n INT, OUT result INT, INOUT note TEXT) BEGIN INSERT INTO effects (n) VALUES (n); SET n = 77, result = 78; END',
    );
    await store.broker.activate('both_ways');
    await queueCalls('both_ways', [1, 2]);
    startDaemonIn(store);
    await expect.poll(effects).toEqual([1, 2]);
  });

  test('spoolgc_call takes arguments by place or name, a lone parameter gets a body, and a mismatch is named', async () => {
    const { store, db, activate, effects } = await brokerStore(mysql);
    await activate('note');
    await db.query(
      'CREATE PROCEDURE whole(message_id CHAR(36), payload BLOB, OUT result INT) INSERT INTO effects (n, note) VALUES (LENGTH(payload), message_id)',
    );
    await store.subscribe('whole', { topic: 't' });
    await store.broker.activate('whole');
    await expect(store.broker.activate('absent')).rejects.toMatchObject({ code: 'UNDECLARED' });
    for (const json of [
      '[1, "x"]',
      '{"N": 2, "note": "x"}',
      '[3]',
      '{"n": 4}',
      '{"n": 5, "note": 1, "typo": 1}',
    ])
      await db.query("CALL spoolgc_call('note', ?)", [json]);
    startDaemonIn(store);
    await expect
      .poll(async () =>
        (await store.suspended()).map(({ error }) => error.replace(/.*, and the message /, '')),
      )
      .toEqual(['has 1 arguments.', 'lacks "note".', 'has "typo".']);
    const { id } = await store.publish('t', { body: Buffer.from([255, 0, 1]) });
    await expect.poll(effects).toEqual([1, 2, 3]);
    expect(await db.query('SELECT note FROM effects WHERE n = 3')).toEqual([{ note: id }]);
  });

  test('a procedure can be called as a user of its own, and gets no more than its rights', async () => {
    const server = await privateServer();
    const { store, db, queueCalls, effects } = await brokerStore({
      ...mysql,
      create: () => mysql.create(server.address),
    });
    await db.query(`CREATE PROCEDURE who(n INT, note TEXT) SQL SECURITY INVOKER
                    BEGIN IF n = 2 THEN DELETE FROM spoolgc_refs; END IF; INSERT INTO effects (n, note) VALUES (n, CURRENT_USER()); END`);
    for (const statement of [
      'CREATE USER clerk@localhost',
      'GRANT INSERT ON effects TO clerk@localhost',
      'GRANT EXECUTE ON PROCEDURE who TO clerk@localhost',
    ])
      await db.query(statement);
    await expect(store.broker.activate('who', { runAs: 'mistyped@localhost' })).rejects.toThrow(
      'one that exists, not "mistyped@localhost"',
    );
    expect(await db.query("SELECT user FROM mysql.user WHERE user = 'mistyped'")).toEqual([]);
    await store.broker.activate('who', { runAs: 'clerk@localhost', retry: { attempts: 1 } });
    // A change that is refused leaves the activation as it was.
    for (const change of [{ runAs: 'mistyped@localhost' }, { retry: { attempts: 0 } }])
      await expect(store.broker.activate('who', change)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    // What is left out stays.
    await store.broker.activate('who', { maxReaders: 2 });
    expect(await store.broker.activate('who')).toMatchObject({ runAs: 'clerk@localhost', maxReaders: 2 });
    await store.broker.activate('who', { maxReaders: 1 });
    await queueCalls('who', [1, 2]);
    startDaemonIn(store);
    await expect.poll(() => store.broker.events()).toMatchObject([{ errorNumber: 1142, procedure: 'who' }]);
    expect(await db.query('SELECT n, note FROM effects')).toEqual([{ n: 1, note: 'clerk@localhost' }]);

    // A change that fails at its last step leaves the wrapper in use, and one that succeeds costs no call.
    await db.query('CREATE PROCEDURE other(n INT, note TEXT) INSERT INTO effects (n) VALUES (-n)');
    await db.query('GRANT EXECUTE ON PROCEDURE other TO clerk@localhost');
    await db.query(
      "CREATE TRIGGER refuse BEFORE UPDATE ON spoolgc_catalogue FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'last step'",
    );
    await expect(store.broker.activate('who', { procedure: 'other' })).rejects.toThrow('last step');
    await queueCalls('who', [3]);
    await expect.poll(effects).toEqual([1, 3]);
    await db.query('DROP TRIGGER refuse');
    await store.broker.activate('who', { procedure: 'other' });
    await queueCalls('who', [4]);
    await expect.poll(effects).toEqual([1, 3, -4]);
    expect(
      await db.query("SELECT 1 FROM information_schema.routines WHERE routine_name LIKE 'spoolgc_as%'"),
    ).toHaveLength(1);
  });
});

test('on SQLite a call with an argument that the statement does not take is suspended, and has no effect', async () => {
  const { store, effects } = await brokerStore(sqlite);
  await store.broker.activate('note', {
    statement: "INSERT INTO effects (n, note) VALUES (:größe, ':quoted' || :message_id)",
  });
  for (const body of ['{"größe": 1, "quoted": 1}', '{"größe": 2, "message_id": 1}', '{"größe": 3}'])
    await store.publish('call:note', { body });
  startDaemonIn(store);
  await expect.poll(effects).toEqual([3]);
  expect((await store.suspended()).map(({ error }) => /"(.*)"/.exec(error)[1]).sort()).toEqual([
    'message_id',
    'quoted',
  ]);
});

test('on SQLite only one statement that writes can be registered', async () => {
  const { store } = await brokerStore(sqlite);
  for (const statement of [
    'COMMIT',
    'INSERT INTO nowhere VALUES (:n)',
    'DELETE FROM effects; COMMIT',
    undefined,
  ]) {
    await expect(store.broker.activate('a', { statement }), statement).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
    });
  }
  expect((await store.report()).holders).toEqual([]);
});

test('the event log is bounded', async () => {
  const { store, db } = await brokerStore(sqlite);
  await store.context.db.transaction(function* (tx) {
    for (let n = 0; n < EVENTS_KEPT + 5; n++) yield* recordEvent(tx, new Error(`${n}`), { source: 's' });
  });
  expect(await db.count('events')).toBe(EVENTS_KEPT);
  expect(await store.broker.events({ limit: 1 })).toMatchObject([{ text: `${EVENTS_KEPT + 4}` }]);
});

test("activating with one retry setting keeps the subscription's others", async () => {
  const { store, db, activate } = await brokerStore(sqlite);
  await store.subscribe('note', { topic: 't', retry: { delay: '5s', maxDelay: '1m' } });
  await activate('note', { retry: { attempts: 4, delay: undefined } });
  const [{ settings }] = await db.query("SELECT settings FROM spoolgc_holders WHERE name = 'note'");
  expect(JSON.parse(settings).retry).toEqual({ attempts: 4, delay: 5000, maxDelay: 60_000 });
});
