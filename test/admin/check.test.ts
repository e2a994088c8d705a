import { describe, expect, test } from 'vitest';
import { succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { countErrors } from '../support/collecting.js';
import { consumeAll } from '../support/consume.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const STRANGER = "X'0199c2a47b1e7c3a9f105d2e8b6a4c71'";
const hex = (id) => `X'${id.replaceAll('-', '')}'`;

/** Each makes damage with raw SQL, given a message that both subscribers need and one that is garbage. */
const DAMAGE = {
  leaked: () => ['DELETE FROM spoolgc_zero_sum'],
  'wrong-count': ({ live }) => [`UPDATE spoolgc_refcount_totals SET total = 5 WHERE message_id = ${live}`],
  'negative-count': ({ live }) => [
    `UPDATE spoolgc_refcount_totals SET total = -3 WHERE message_id = ${live}`,
  ],
  'orphan-reference': ({ live }) => [
    `DELETE FROM spoolgc_spool WHERE id = ${live}`,
    `DELETE FROM spoolgc_parts WHERE message_id = ${live}`,
  ],
  'missing-row': ({ live }) => [`DELETE FROM spoolgc_spool WHERE id = ${live}`],
  'orphan-total': () => [`INSERT INTO spoolgc_refcount_totals VALUES (${STRANGER}, 2, 1)`],
  'orphan-parts': () => [`INSERT INTO spoolgc_parts VALUES (${STRANGER}, 0, 0, X'00')`],
  'missing-holder': () => ["DELETE FROM spoolgc_holders WHERE name = 'b'"],
  'usage-drift': () => ['UPDATE spoolgc_usage_totals SET bytes = bytes + 7'],
  'log-pointer': () => ['UPDATE spoolgc_active_refcount_log SET log_no = 7'],
  'log-row': ({ live }) => [
    `INSERT INTO spoolgc_refcount_log_2 VALUES (${live}, 1, ${live}, 1, 2, X'0102030405')`,
  ],
};

describe.each(engines)('$name', (engine) => {
  async function healthyStore() {
    const { store, db } = await freshStore(engine);
    for (const name of ['a', 'b']) await store.subscribe(name, { topic: 't' });
    await store.publish('t', { body: 'garbage' });
    for (const name of ['a', 'b']) await consumeAll(store, name);
    const { id } = await store.publish('t', {
      body: 'live',
      parts: [{ name: 'big', data: Buffer.alloc(600_000) }],
    });
    await store.runJob('rollup');
    return { store, db, id, cli: (...args) => runCli(args, { store: db.address }) };
  }

  async function expectToDrain(store, db) {
    for (const { name, kind } of (await store.report()).holders)
      if (kind === 'subscription') await consumeAll(store, name);
    expect(await store.purge()).toMatchObject({ complete: true });
    expect(await leftoverRows(db)).toEqual({});
    expect(await store.check()).toEqual({ ok: true, findings: [], messages: 0 });
  }

  test.each(Object.keys(DAMAGE))('%s is named, exits 3, is repaired, and the store drains', async (kind) => {
    const { store, db, id, cli } = await healthyStore();
    expect(await store.check()).toEqual({ ok: true, findings: [], messages: 2 });
    for (const statement of DAMAGE[kind]({ live: hex(id) })) await db.query(statement);

    const before = await contentsOf(db);
    expect(await cli('check')).toMatchObject({
      code: 3,
      stdout: expect.stringMatching(`^Found damage[^]*  ${kind}: [^]*check --repair`),
    });
    expect(await contentsOf(db)).toEqual(before);

    const repaired = await store.check({ repair: true });
    expect(repaired.ok).toBe(true);
    expect(repaired.findings).toContainEqual(expect.objectContaining({ kind, repaired: true }));
    expect(await store.check()).toMatchObject({ ok: true, findings: [] });
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect(await (await store.get(id))?.text()).toBe(kind === 'orphan-reference' ? undefined : 'live');
    await expectToDrain(store, db);
  });

  test.each([
    ['a missing part', 'DELETE FROM spoolgc_parts WHERE part_no = 1'],
    ['a missing fragment', 'DELETE FROM spoolgc_parts WHERE fragment_no = 1'],
    ['a fragment cut short', 'UPDATE spoolgc_parts SET data = SUBSTR(data, 2) WHERE fragment_no = 2'],
  ])('%s cannot be repaired, which is said, and the message is kept', async (_, damage) => {
    const { store, db, id, cli } = await healthyStore();
    await db.query(damage);
    const words = new RegExp(`cannot be repaired[^]*missing-part[^]*${id}[^]*except from a backup`);
    expect(await cli('check', '--repair')).toMatchObject({ code: 3, stdout: expect.stringMatching(words) });
    await expect((await store.get(id)).part('big').bytes()).rejects.toMatchObject({
      code: 'MESSAGE_DAMAGED',
    });
    await expectToDrain(store, db);
  });

  test('messages whose bookkeeping is gone are explained, and one purge takes them after the repair', async () => {
    const { store, db, cli } = await healthyStore();
    const [{ id }] = await store.publishMany('t', Array(99).fill({ body: 'x' }));
    for (const name of ['a', 'b']) await consumeAll(store, name);
    for (const table of [
      'refcount_log_1',
      'refcount_log_2',
      'refcount_totals',
      'zero_sum',
      'active_refcount_log',
    ]) {
      await db.query(`DELETE FROM spoolgc_${table}`);
    }
    expect(await store.purge()).toMatchObject({ messages: 0 });
    expect((await store.why(id)).verdict).toMatch(/^Nothing holds .* never hear of it/);
    expect((await store.check()).findings).toMatchObject([
      { kind: 'log-pointer' },
      { kind: 'leaked', count: 101 },
    ]);
    expect(succeeded(await cli('check', '--repair')).stdout).toMatch(/^Found damage, and repaired it/);
    expect(await store.purge()).toMatchObject({ messages: 101 });
    expect(succeeded(await cli('check')).stdout).toBe('No damage found in 0 messages.\n');
  });

  test('a repair keeps what is left of a needed message that has lost its row and a fragment', async () => {
    const { store, db, id } = await healthyStore();
    await db.query(`DELETE FROM spoolgc_spool WHERE id = ${hex(id)}`);
    await db.query('DELETE FROM spoolgc_parts WHERE fragment_no = 1');
    expect((await store.check({ repair: true })).findings).toContainEqual(
      expect.objectContaining({ kind: 'missing-part', ids: [id], repaired: false }),
    );
    await store.purge();
    expect(await db.count('parts')).toBe(3);

    for (const name of ['a', 'b']) await store.drop(name, { all: true, force: true });
    await store.check({ repair: true });
    await expectToDrain(store, db);
  });

  test('a repair keeps the bytes and the deliveries of a message that has lost only its row', async () => {
    const { store, db, id } = await healthyStore();
    await db.query(`DELETE FROM spoolgc_spool WHERE id = ${hex(id)}`);
    expect((await store.check({ repair: true })).findings).toMatchObject([
      { kind: 'missing-row', ids: [id] },
    ]);
    await store.purge();
    const message = await store.get(id);
    expect(message).toMatchObject({ topic: 't', size: 600_004 });
    expect(await message.part('recovered-1').bytes()).toHaveLength(600_000);
    for (const name of ['a', 'b']) expect(await consumeAll(store, name)).toEqual(['live']);
  });

  test.each([
    ['blocked-key', "DELETE FROM spoolgc_refs WHERE state = 'queued'", ['2', '3']],
    ['blocked-key', 'DELETE FROM spoolgc_order_turns', ['1', '2', '3']],
    ['unlisted-reference', 'DELETE FROM spoolgc_order_lines', ['1', '2', '3']],
    ['unlisted-reference', 'DELETE FROM spoolgc_deadlines', ['1', '2', '3']],
  ])('%s after %s is repaired, and the key goes on in order', async (kind, damage, delivered) => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    await store.publishMany(
      't',
      ['1', '2', '3'].map((body) => ({ body, orderingKey: 'ключ', ttl: '1h' })),
    );
    expect((await store.check()).findings).toEqual([]);
    await store.runJob('tidy');
    expect((await store.check()).findings).toEqual([]);

    await db.query(damage);
    const { ok, findings } = await store.check({ repair: true });
    expect([ok, findings.map((finding) => finding.kind)]).toEqual([true, expect.arrayContaining([kind])]);
    expect((await store.check()).findings).toEqual([]);
    expect(await consumeAll(store, 'a')).toEqual(delivered);
    // The deadline of a reference that was deleted in SQL goes once it is due.
    await db.query('UPDATE spoolgc_deadlines SET expires_at = 1');
    await expectToDrain(store, db);
  });

  test('long and many lines raise no false alarm, and damage in the last is found', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    await store.publishMany(
      't',
      Array.from({ length: 1_200 }, (_, n) => ({ orderingKey: `k${1000 + (n % 600)}` })),
    );
    await store.runJob('tidy');
    expect((await store.check()).findings).toEqual([]);
    await db.query("DELETE FROM spoolgc_refs WHERE ordering_key = 'k1599' AND state = 'queued'");
    expect((await store.check()).findings).toContainEqual(
      expect.objectContaining({ kind: 'blocked-key', count: 2 }),
    );
  });

  test('an unreadable row of the usage log is named and repaired', async () => {
    const { store, db } = await healthyStore();
    await store.publish('t', { body: 'x' });
    await db.query("UPDATE spoolgc_usage_log SET changes = '[[0,'");
    await expect(store.report()).rejects.toMatchObject({ hint: expect.stringContaining('check --repair') });
    expect((await store.check({ onProgress() {} })).findings).toMatchObject([{ kind: 'log-row' }]);
    expect((await store.check({ repair: true })).ok).toBe(true);
    await expectToDrain(store, db);
  });

  test('once the damage is gone, the check that the alarm names ends it', async () => {
    const { store, db } = await healthyStore();
    await db.query('DELETE FROM spoolgc_parts WHERE part_no = 1');
    await store.runJob('check');
    await expectToDrain(store, db);
    expect((await store.report()).alarms.map(({ kind }) => kind)).toEqual(['stalled']);
  });

  test('repairs at the same time correct each count once', async () => {
    const { store, db } = await healthyStore();
    await db.query('UPDATE spoolgc_refcount_totals SET total = total + 1');
    await db.query('UPDATE spoolgc_usage_totals SET messages = messages + 1');
    const stores = [store, await db.open(), await db.open()];
    await Promise.all(stores.map((one) => one.check({ repair: true })));
    expect(await countErrors(db)).toEqual({});
    await expectToDrain(store, db);
  });

  test('across many batches, log rows that span them raise no false alarm, and one wrong count is found', async () => {
    const { store, db } = await healthyStore();
    const results = await store.publishMany('t', Array(6_500).fill({ body: 'x' }));
    const deliveries = await store.receive('a', { max: 7_000 });
    await store.ack(deliveries.filter((_, index) => index % 20 === 0));
    const late = deliveries.filter((_, index) => index % 20 === 1);
    // Rows that begin in a batch which is already checked, written while the check runs.
    let acknowledging;
    const onProgress = () => void (acknowledging ??= store.ack(late));
    expect(await store.check({ onProgress })).toEqual({ ok: true, findings: [], messages: 6_502 });
    expect(await acknowledging).toEqual({ acknowledged: late.length });

    await db.query(`INSERT INTO spoolgc_refcount_totals VALUES (${hex(results[5_000].id)}, 1, 1)`);
    expect((await store.check()).findings).toMatchObject([{ kind: 'wrong-count', ids: [results[5_000].id] }]);
  });

  test("the daemon's check raises an alarm and repairs nothing; a repair ends the alarm", async () => {
    const { store, db } = await healthyStore();
    await db.query('DELETE FROM spoolgc_zero_sum');
    expect((await store.runJob('check')).figures).toMatchObject({ findings: 1 });
    expect((await store.report()).alarms).toContainEqual(expect.objectContaining({ kind: 'damage' }));
    expect((await store.check()).ok).toBe(false);
    await store.check({ repair: true });
    expect((await store.report()).alarms.map(({ kind }) => kind)).toEqual(['stalled']);
  });
});
