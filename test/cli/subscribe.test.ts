import { expect, test } from 'vitest';
import { expectRefusal, jsonOf, linesOf, storeWithCli, succeeded } from './support.js';

const words = (line: string) => line.split(' ');

test('--update changes what is named, removes by off, and prints each change', async () => {
  const { store, cli } = await storeWithCli([]);
  const [topic, filter] = ['t', { region: 'eu' }];
  const highThreshold = { messages: 9, bytes: 5000 };
  await store.subscribe('eu', { topic, filter, retry: { attempts: 3, delay: '5s' }, highThreshold });

  expect(linesOf(await cli(words('subscribe eu --topic t --lease 2m --attempts 4 --update')))).toEqual([
    'Subscription "eu" was updated, and gets the messages of topic "t".',
    '  --lease: 30s -> 2m',
    '  --attempts: 3 -> 4',
  ]);
  const kept = { topic, lease: '2m', retry: { attempts: 4, delay: '5s' } };
  expect(await store.subscribe('eu', { ...kept, filter, highThreshold })).toMatchObject({
    outcome: 'unchanged',
  });

  expect(
    jsonOf(await cli(words('subscribe eu --update --filter off --max-size off --json'))).changes,
  ).toEqual([
    { option: 'filter', from: '{"region":{"equals":"eu"}}', to: 'off' },
    { option: 'max-size', from: '5,000 bytes', to: 'off' },
  ]);
  expect(await store.subscribe('eu', { ...kept, highThreshold: { messages: 9 } })).toMatchObject({
    outcome: 'unchanged',
  });
  expectRefusal(await cli(words('subscribe typo --update --lease 1m')), 2, /no subscription "typo".*--topic/);
});

test('--from retained can be repeated, and with --update is refused with the way to replay', async () => {
  const { store, cli } = await storeWithCli([]);
  await store.topic('t', { retention: { age: '1h' } });
  await store.publish('t', {});
  const subscribe = words('subscribe billing --topic t --from retained');
  expect(succeeded(await cli([...subscribe, '--update'])).stdout).toContain('starting with 1 retained');
  await store.ack(await store.receive('billing'));
  expect(succeeded(await cli(subscribe)).stdout).toMatch(/already gets.*Nothing was replayed/);
  expectRefusal(
    await cli([...subscribe, '--update', '--lease', '1m']),
    2,
    /"billing" exists.*spoolgc replay billing --since/,
  );
  expect(await store.subscribe('billing', { topic: 't', from: 'retained', update: true })).toMatchObject({
    outcome: 'unchanged',
    replayed: 0,
  });
});
