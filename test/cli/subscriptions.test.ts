import { describe, expect, test } from 'vitest';
import { HOUR } from '../../src/core/time.js';
import { letTimePass } from '../support/aging.js';
import { engines, freshStore } from '../support/engines.js';
import { expectRefusal, jsonOf, storeWithCli, succeeded } from './support.js';

describe.each(engines)('$name', (engine) => {
  test('subscriptions() gives the settings in force, as subscribe takes them', async () => {
    const { store } = await freshStore(engine);
    const settings = {
      topic: ['doc.*', 't'],
      filter: { region: 'eu', anyOf: [{ a: 1 }, { b: { gt: 2 } }] },
      lease: 5_000,
      highThreshold: { bytes: 1_000 },
    };
    await store.subscribe('eu', { ...settings, retry: { delay: '1h' } });
    await store.subscribe('all', { topic: 't' });
    await store.publish('t', { body: 'abc' });
    await store.pause('eu');
    expect(await store.subscriptions()).toMatchObject([
      { name: 'all', lease: 30_000, retry: { attempts: 16, delay: 2_000, maxDelay: 900_000 }, bytes: 3 },
      { name: 'eu', ...settings, retry: { attempts: 16, delay: HOUR, maxDelay: HOUR }, paused: true },
    ]);
    expect((await store.report()).holders.map(({ topic }) => topic)).toEqual(['t', ['doc.*', 't']]);
  });
});

test('subscriptions shows the settings, the last acknowledgement, and who has stopped', async () => {
  const { store, db, cli } = await storeWithCli(['a', 'b']);
  await store.publishMany('t', Array(2).fill({ body: 'x' }));
  await store.ack(await store.receive('a'));
  await letTimePass({ store, db }, 3 * HOUR);
  const [all, one, json, unknown] = await Promise.all(
    [[], ['a'], ['b', '--json'], ['c']].map((args) => cli(['subscriptions', ...args])),
  );
  expect(succeeded(all).stdout).toMatch(
    /a +stopped +1 +1 B +3 hours ago\n +b +stopped +2 +2 B +none recorded/,
  );
  expect(all.stdout).toMatch(/a +t +off +30s +16 +2s to 15m +off/);
  expect(succeeded(one).stdout).toMatch(
    /^a has stopped taking messages[^]*--lease +30s[^]*Start its consumer, unless that runs only on a schedule/,
  );
  expect(jsonOf(json)).toEqual([(await store.subscriptions())[1]]);
  expectRefusal(unknown, 1, /no subscription named "c"/);
});

test('pause and resume work with and without broker, and resume points to suspended deliveries', async () => {
  const { store, cli } = await storeWithCli([]);
  await store.subscribe('a', { topic: 't', retry: { attempts: 1 } });
  const [{ id }] = await store.publishMany('t', Array(2).fill({ body: 'x' }));
  await store.nack(await store.receive('a'));
  succeeded(await cli(['pause', 'a']));
  expect(await store.receive('a')).toEqual([]);
  expect((await store.report()).verdict).toMatch(/It is paused\. .* Next: spoolgc resume a$/);
  expect(succeeded(await cli(['broker', 'resume', 'a'])).stdout).toMatch(
    /is now delivering[^]*Next: spoolgc suspended resume --all --subscription a/,
  );
  expect(await store.receive('a', { max: 2 })).toHaveLength(1);
  expectRefusal(await cli(['resume', id]), 1, /looks like a message's id.*spoolgc suspended resume/);
  expectRefusal(await cli(['resume', '--all']), 2, /spoolgc suspended resume/);
});
