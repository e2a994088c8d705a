import { expect, onTestFinished, test } from 'vitest';
import { moveInbox } from '../../src/broker/inbox.js';
import { openStore } from '../../src/index.js';
import { consumeAll } from '../support/consume.js';
import { postgres } from '../support/engines.js';
import { brokerStore } from './support.js';

const AWKWARD = '\\x41 \\\\ \\101 \' " 😀';

test('on postgres a body of each type arrives byte for byte, with its options', async () => {
  const { store, db } = await brokerStore(postgres);
  await store.subscribe('s', { topic: 't' });
  const json = JSON.stringify([AWKWARD]);
  await db.query("SELECT spoolgc_publish('t', ?)", [AWKWARD]);
  await db.query("SELECT spoolgc_publish('t', '\\x41')");
  for (const type of ['varchar', 'json', 'jsonb'])
    await db.query(`SELECT spoolgc_publish('t', ?::${type})`, [json]);
  await db.query("SELECT spoolgc_publish('t', NULL)");
  await moveInbox(store.context);
  expect(await consumeAll(store, 's')).toEqual([AWKWARD, '\\x41', json, json, json, '']);

  await db.query(`SELECT spoolgc_publish('t', '\\x00ff'::bytea, content_type => 'image/png', ordering_key => 'k',
                    properties => jsonb_build_object('n', 1), idempotency_key => 'once') FROM generate_series(1, 2)`);
  await moveInbox(store.context);
  const deliveries = await store.receive('s', { max: 10 });
  expect(deliveries).toMatchObject([{ contentType: 'image/png', orderingKey: 'k', properties: { n: 1 } }]);
  expect([[...(await deliveries[0].bytes())], await db.count('spool')]).toEqual([[0, 255], 7]);
});

test('on postgres a trigger sends under any search path, a late commit is not skipped, and enabling again mends a restore', async () => {
  const db = await postgres.create();
  const name = 'Our $$ \'queue\' "FROM spoolgc_x"';
  const schema = `"${name.replaceAll('"', '""')}"`;
  const store = await openStore(`${db.address}?schema=${encodeURIComponent(name)}`, { migrate: true });
  onTestFinished(() => store.close());
  await Promise.all([store.broker.enable(), store.broker.enable()]);
  await store.subscribe('s', { topic: 'call:s' });
  await db.query(`CREATE TABLE notes (note text);
    CREATE FUNCTION send() RETURNS trigger LANGUAGE plpgsql SET search_path = '' AS $body$
      BEGIN PERFORM ${schema}.spoolgc_call('s', NEW.note); RETURN NULL; END $body$;
    CREATE TRIGGER noted AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION send()`);
  const late = await db.begin();
  await late.query("INSERT INTO notes VALUES ('late')");
  await store.broker.enable();
  await db.query('INSERT INTO notes VALUES (?)', [AWKWARD]);
  expect(await moveInbox(store.context)).toBe(1);
  await late.commit();

  await db.query(`DROP FUNCTION ${schema}.spoolgc_call(text, text, text, jsonb, text, text)`);
  await store.broker.enable();
  await db.query(`SELECT ${schema}.spoolgc_call('s')`);
  expect(await moveInbox(store.context)).toBe(2);
  expect(await consumeAll(store, 's')).toEqual([AWKWARD, 'late', '']);
});

test.each([
  ['many topics', 'u', 200],
  ['many refusals', 'nobody', 100],
])(
  'on postgres a batch with %s stays within 64 subtransactions, and keeps the order',
  async (_, other, sent) => {
    const { store, db } = await brokerStore(postgres);
    for (const topic of ['t', 'u']) await store.subscribe(topic, { topic });
    await db.query(
      `SELECT spoolgc_publish(CASE n % 2 WHEN 0 THEN 't' ELSE '${other}' END, n::text, ordering_key => 'k') FROM generate_series(0, 199) n`,
    );
    const writers = async () => (await db.query('SELECT DISTINCT xmin::text FROM spoolgc_spool')).length;
    for (let before = 0; await moveInbox(store.context); before = await writers())
      expect((await writers()) - before).toBeLessThanOrEqual(64);
    expect([await db.count('spool'), await db.count('inbox_rejects')]).toEqual([sent, 200 - sent]);
    expect(await consumeAll(store, 't')).toEqual(Array.from({ length: 100 }, (__, n) => `${2 * n}`));
  },
);
