import { randomBytes } from 'node:crypto';
import { describe, expect, inject, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { postgres } from '../support/engines.js';
import { changeAddress } from '../support/mysql-address.js';
import { startPgBouncer } from '../support/pgbouncer.js';
import { onPostgresServer } from '../support/postgres-driver.js';
import { brokerStore, startDaemonIn } from './support.js';

/** `define` takes what follows CREATE up to the body, and a body in PL/pgSQL. */
async function withRoutines() {
  const fresh = await brokerStore(postgres);
  const { store, db } = fresh;
  return {
    ...fresh,
    define: (head, body = '') => db.query(`CREATE ${head} LANGUAGE plpgsql AS $$ BEGIN ${body} END $$`),
    async send(name, ...bodies) {
      for (const body of bodies) await db.query('SELECT spoolgc_call(?, ?)', [name, body]);
    },
    notes: async () => (await db.query('SELECT note FROM effects ORDER BY seq')).map(({ note }) => note),
    errors: async () => (await store.suspended()).map(({ error }) => error),
  };
}

const noting = (...values) => `INSERT INTO effects (n, note) VALUES (0, concat_ws('|', ${values}));`;

/** Notes the advisory locks that it finds and the idle timeout, and fails if it finds anything else that it leaves. */
const UNTIDY = `${noting(
  "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())",
  "current_setting('idle_in_transaction_session_timeout')",
)}
  CREATE TEMPORARY TABLE scratch (n int);
  EXECUTE 'DECLARE kept CURSOR WITH HOLD FOR SELECT 1';
  PERFORM pg_advisory_lock_shared(1), set_config('search_path', '', false);`;

/** Call it before the database is created, so that the role goes after it. */
async function createRole(prefix, options = '') {
  const [server, role] = [inject('postgresServer'), `${prefix}_${randomBytes(6).toString('hex')}`];
  await onPostgresServer(server, `CREATE ROLE "${role}" ${options}`);
  onTestFinished(() => onPostgresServer(server, `DROP ROLE "${role}"`));
  return role;
}

describe('postgres', () => {
  test('a name is found as it is written or as SQL reads it, and one that cannot be called is refused', async () => {
    const { store, db, define, send, notes } = await withRoutines();
    await db.query('CREATE SCHEMA "Bill.ing"; CREATE SCHEMA sales');
    await define('PROCEDURE "Bill.ing"."Make ""it"""()', noting(1));
    await define('FUNCTION sales."MixedCase"() RETURNS void', noting(2));
    await define('FUNCTION sales.folded() RETURNS TABLE (a int, b text)', `${noting(3)} RETURN NEXT;`);
    // PostgreSQL has functions of this name too.
    await define('FUNCTION log() RETURNS record', `${noting(4)} RETURN (1, 2);`);
    for (const [index, procedure] of [
      '"Bill.ing"."Make ""it"""',
      'sales.MixedCase',
      'Sales.Folded',
      'log',
    ].entries()) {
      await store.broker.activate(`a${index}`, { procedure });
      await send(`a${index}`, null);
    }
    startDaemonIn(store);
    await expect.poll(async () => (await notes()).sort()).toEqual(['1', '2', '3', '4']);

    await define('PROCEDURE note_it(n text)');
    await define('FUNCTION fires() RETURNS trigger');
    await define('PROCEDURE vague(x anyelement)');
    for (const [options, cause] of [
      [{ procedure: 'note_it' }, 'overloaded: public.note_it(bigint, text), public.note_it(text).'],
      [{ procedure: 'folded' }, 'no function or procedure named "folded"'],
      [{ procedure: 'a.b.c' }, 'NAME or SCHEMA.NAME'],
      [{ procedure: 'fires' }, 'trigger function'],
      [{ procedure: 'vague' }, 'anyelement'],
      [{ statement: 'DELETE FROM effects' }, 'a function or a procedure'],
    ])
      await expect(store.broker.activate('refused', options)).rejects.toThrow(cause);
    expect(await db.query("SELECT 1 FROM spoolgc_holders WHERE name = 'refused'")).toEqual([]);
  });

  test('arguments reach parameters of every kind exactly, or the database refuses them', async () => {
    const { store, db, define, send, notes } = await withRoutines();
    await db.query('CREATE TYPE pair AS (a bigint, b text); CREATE DOMAIN short AS varchar(3)');
    await define(
      'PROCEDURE typed(n numeric, j jsonb, raw json, list bigint[], texts text[], b bytea, p pair, yes boolean, c char(3), bits bit(3), s short)',
      noting('n, j, raw, list, texts[1], b, p, yes, c, bits, s'),
    );
    await store.broker.activate('typed', { retry: { attempts: 1 } });
    const big = '9007199254740993';
    await send(
      'typed',
      String.raw`[0.12345678901234567890123, "text", {"n":${big}}, [[${big},null]], ["a,\"\\{"], "\\x00ff", {"b":"x","a":${big}}, true, "abc", "101", "abc"]`,
      String.raw`[null, 1.10, null, [], "{a}", "a\\b", null, false, null, null, null]`,
      '[null, null, null, null, null, null, null, null, null, null, "too long"]',
      '[null, null, null, [1.5], null, null, null, null, null, null, null]',
    );
    startDaemonIn(store);
    await expect
      .poll(() => store.broker.events())
      .toMatchObject([{ sqlState: '22P02' }, { sqlState: '22001' }]);
    expect(await notes()).toEqual([
      String.raw`0.12345678901234567890123|"text"|{"n":${big}}|{{${big},NULL}}|a,"\{|\x00ff|(${big},x)|t|abc|101|abc`,
      String.raw`1.10|{}|a|\x615c62|f`,
    ]);
  });

  test.each(['PROCEDURE', 'FUNCTION'])(
    'a %s gets its defaults, its facts and nothing for OUT',
    async (kind) => {
      const { store, define, send, notes, errors } = await withRoutines();
      await define(
        `${kind} modes(INOUT a int, OUT result int, "B" int DEFAULT 20, message_topic text DEFAULT '', c int DEFAULT 30)`,
        noting('a, "B", c, message_topic'),
      );
      await define(`${kind} unnamed(int, OUT int, VARIADIC int[])`, noting('$1, $3'));
      for (const name of ['modes', 'unnamed']) await store.broker.activate(name);
      await send('modes', '[1]', '[1, 2, 3]', '{"c": 3, "a": 1}', '{"a": 1, "b": null}');
      await send('modes', '[]', '[1, 2, 3, 4]', '{"c": 3}', '{"a": 1, "result": 1}');
      startDaemonIn(store);
      await expect
        .poll(async () => (await errors()).map((error) => error.replace(/.*, and the message /, '')))
        .toEqual(['has 0 arguments.', 'has 4 arguments.', 'lacks "a".', 'has "result".']);
      await send('unnamed', '[1, [2, 3]]');
      await expect
        .poll(notes)
        .toEqual([
          ...['1|20|30', '1|2|3', '1|20|3', '1|30'].map((start) => `${start}|call:modes`),
          '1|{2,3}',
        ]);
    },
  );

  test("a lone parameter gets a topic's whole body, beside the facts", async () => {
    const { store, db, define, notes, errors } = await withRoutines();
    await db.query('CREATE TYPE pair AS (a int, b text)');
    for (const type of ['bytea', 'jsonb', 'pair']) {
      await define(
        `PROCEDURE as_${type}(message_id uuid, payload ${type}, message_properties jsonb)`,
        noting("message_id, payload, message_properties->>'p'"),
      );
      await store.subscribe(`as_${type}`, { topic: type });
      await store.broker.activate(`as_${type}`);
    }
    const publish = async (topic, body) => (await store.publish(topic, { body, properties: { p: 1 } })).id;
    const expected = [
      `${await publish('bytea', Buffer.from([255, 0]))}|\\xff00|1`,
      `${await publish('jsonb', '{"a":1}')}|{"a": 1}|1`,
      `${await publish('pair', '{"a":1,"b":"x"}')}|(1,x)|1`,
    ];
    await publish('jsonb', Buffer.from([255]));
    startDaemonIn(store);
    await expect.poll(async () => (await notes()).sort()).toEqual(expected.sort());
    await expect.poll(errors).toEqual([expect.stringMatching(/not UTF-8 text/)]);
  });

  test('a procedure that commits has no effect, and is suspended at once', async () => {
    const { store, define, send, notes } = await withRoutines();
    await define('PROCEDURE commits()', `${noting(1)} COMMIT;`);
    await store.broker.activate('commits', { retry: { delay: 0 } });
    await send('commits', null);
    startDaemonIn(store);
    await expect
      .poll(() => store.broker.events())
      .toMatchObject([{ sqlState: '2D000', procedure: 'commits' }]);
    await expect
      .poll(() => store.suspended())
      .toMatchObject([{ attempts: 1, error: expect.stringMatching(/end the transaction itself/) }]);
    expect(await notes()).toEqual([]);
  });

  test('a call finds nothing of the call before, and has the timeout that frees a frozen daemon’s slot', async () => {
    const { store, define, send, notes } = await withRoutines();
    await define('PROCEDURE untidy()', UNTIDY);
    await store.broker.activate('untidy');
    await send('untidy', null, null, null);
    startDaemonIn(store);
    await expect.poll(notes).toEqual(Array(3).fill('0|15s'));
  });

  test('behind PgBouncer, no call leaves anything in a session, whether it succeeds or fails', async () => {
    const { db, define, send, notes } = await withRoutines();
    await define('PROCEDURE untidy(fails boolean)', `${UNTIDY} IF fails THEN RAISE 'no'; END IF;`);
    const pooler = await startPgBouncer(db.address, { default_pool_size: 3, server_round_robin: 1 });
    onTestFinished(() => pooler.stop());
    const store = await openStore(pooler.address);
    onTestFinished(() => store.close());
    await store.broker.enable();
    await store.broker.activate('untidy', { maxReaders: 2, retry: { attempts: 1 } });
    await send('untidy', ...Array(6).fill(['[false]', '[true]']).flat());
    startDaemonIn(store);
    await expect.poll(() => store.broker.events()).toMatchObject(Array(6).fill({ sqlState: 'P0001' }));
    await expect.poll(notes).toEqual(Array(6).fill('0|15s'));
    expect(
      await db.query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = 1"),
    ).toEqual([]);
  });

  test('a procedure can be called as a role, by a daemon that has only the documented privileges', async () => {
    const [clerk, daemon] = [
      await createRole('Clerk'),
      await createRole('daemon', "LOGIN PASSWORD 'daemon'"),
    ];
    const { db, define, send, notes } = await withRoutines();
    await define(
      'PROCEDURE who(n int)',
      `IF n = 2 THEN DELETE FROM spoolgc_refs; END IF; ${noting('current_user')}`,
    );
    await define('FUNCTION later() RETURNS trigger', `${noting("'later', current_user")} RETURN NULL;`);
    const tables = await db.query("SELECT tablename FROM pg_tables WHERE tablename LIKE 'spoolgc%'");
    await db.query(`GRANT SELECT, INSERT, UPDATE, DELETE ON ${tables.map(({ tablename }) => tablename)} TO ${daemon};
      GRANT INSERT ON effects TO "${clerk}";
      REVOKE EXECUTE ON PROCEDURE who FROM PUBLIC;
      CREATE CONSTRAINT TRIGGER later AFTER INSERT ON effects INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.note NOT LIKE 'later%') EXECUTE FUNCTION later()`);
    const store = await openStore(changeAddress(db.address, { username: daemon, password: 'daemon' }));
    onTestFinished(() => store.close());
    await store.broker.enable();

    const activate = (runAs) => store.broker.activate('who', { runAs, retry: { attempts: 1 } });
    await expect(activate('none')).rejects.toThrow('one that exists, not "none"');
    await expect(activate(clerk)).rejects.toMatchObject({
      code: 'ACCESS_DENIED',
      hint: expect.stringContaining(`GRANT "${clerk}" TO ${daemon}`),
    });
    await db.query(`GRANT "${clerk}" TO ${daemon}`);
    await expect(activate(clerk)).rejects.toThrow('may not call public.who(integer)');
    await db.query(`GRANT EXECUTE ON PROCEDURE who TO "${clerk}"`);
    await activate(clerk);
    expect(await store.broker.activate('who')).toMatchObject({ runAs: clerk });

    await send('who', '[1]', '[2]');
    startDaemonIn(store);
    await expect.poll(() => store.broker.events()).toMatchObject([{ sqlState: '42501', procedure: 'who' }]);
    expect(await notes()).toEqual([clerk, `later|${clerk}`]);
  });
});
