// Runs the code blocks of docs/runbook.md in order, on a store that has the two troubles.
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { bundled } from '../support/bundled.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore } from '../support/engines.js';

const PAGE = readFileSync(new URL('../../docs/runbook.md', import.meta.url), 'utf8');
const EXAMPLE_ID = /[\da-f]{8}-[\da-f-]{27}/;

test.each(engines)(
  'the runbook leads from each complaint to its fix, on $name',
  { timeout: 120_000 },
  async (engine) => {
    const { store, db } = await freshStore(engine);
    const blocks = [...PAGE.matchAll(/```sh\n([^]*?)```/g)].map(([, code]) => code);
    async function run(id = '') {
      const script = `spoolgc() { "$NODE" "$CLI" "$@"; }\n${blocks.shift().replace(EXAMPLE_ID, id)}`;
      const env = { NODE: process.execPath, CLI: bundled('spoolgc'), SPOOLGC_STORE: db.address };
      return (await promisify(execFile)('bash', ['--norc', '-e', '-c', script], { env })).stdout.replace(
        /\s+/g,
        ' ',
      );
    }
    const publish = async (orderId: number, region: string) =>
      (await store.publish('orders', { body: `order ${orderId}`, properties: { orderId, region } })).id;
    async function consume(name: string) {
      const deliveries = await store.receive(name, { max: 100 });
      await store.ack(deliveries);
      return deliveries.map(({ properties }) => properties.orderId).sort();
    }

    await store.subscribe('billing', { topic: 'orders' });
    await store.subscribe('shipping', { topic: 'orders', filter: { region: 'eu' } });
    await run();
    // This process goes by a topic's settings for up to a second.
    await store.topic('orders');
    const [first, missed] = [await publish(1041, 'eu'), await publish(1042, 'uk'), await publish(1043, 'eu')];
    for (const name of ['billing', 'shipping']) await consumeAll(store, name);
    await store.purge();

    expect(await run()).toMatch(new RegExp(`${missed}.*billing acknowledged it.*shipping never got it`));
    expect(await run()).toMatch(/region\W+uk.*region.*eu/);
    await run();
    expect(await run()).toMatch(/Would replay 1 message.*Replayed 1 message/);
    expect([await consume('shipping'), await consume('billing')]).toEqual([[1042], []]);
    expect((await store.trace({ id: missed })).messages[0].outcomes).toContainEqual({
      holder: 'shipping',
      outcome: 'acknowledged',
    });

    await run();
    const waiting = await publish(1044, 'eu');
    expect(await consume('billing')).toEqual([]);
    expect(await run()).toMatch(new RegExp(`${waiting}.*${missed}.*${first}`));
    expect(await run()).toMatch(/Would replay 3 messages.*Replayed 3 messages/);
    await run(first);
    expect(await run()).toContain('billing');
    expect([await consume('billing'), await consume('shipping')]).toEqual([[1042, 1043, 1044], [1044]]);

    expect(blocks, 'code blocks that were not run').toEqual([]);
    expect(await store.check()).toMatchObject({ findings: [] });
  },
);
