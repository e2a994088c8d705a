import { expect, test } from 'vitest';
import { deliveryDate, partsOf, propertiesOf } from '../../src/cli/publish-options.js';
import { expectRefusal, fileWith, linesOf, storeWithCli, succeeded } from './support.js';

test('a message with parts and a number reaches a subscription with several topics', async () => {
  const { store, cli } = await storeWithCli([]);
  const subscribe = ['subscribe', '--topic', 'doc.*', '--topic', 'orders', 's', '--filter', '{"n": 5}'];
  expect(linesOf(await cli(subscribe))).toEqual([
    'Subscription "s" now gets the messages of topics "doc.*", "orders".',
  ]);
  succeeded(await cli(['subscribe', 's', '--update', '--lease', '1m']));
  const parts = [
    '--part',
    `scan=${fileWith('scanned')}`,
    '--part-type',
    'scan=image/png',
    '--part',
    `2=${fileWith('')}`,
  ];
  succeeded(await cli(['publish', 'doc.new', ...parts, fileWith('body'), '--property', 'n:=5']));
  expectRefusal(await cli(['publish', 'doc.new', '--lines', ...parts]), 2, /--part belongs to one message/);

  succeeded(
    await cli(['publish', 'orders', fileWith('later'), '--property', 'n:=5', '--deliver-at', '2999-01-01']),
  );

  const [delivery, ...others] = await store.receive('s', { max: 5 });
  expect(others).toEqual([]);
  expect(delivery.parts).toMatchObject([
    { name: 'body' },
    { name: 'scan', contentType: 'image/png', size: 7 },
    { name: '2', size: 0 },
  ]);
  expect(await delivery.text()).toBe('body');
});

test('--property gives text after = and JSON after :=', () => {
  expect(propertiesOf('{"a": 1}', ['b=5', 'c:=5', 'd:={"e": ["x=y", null]}', 'f:g=h:=i'])).toEqual({
    a: 1,
    b: '5',
    c: 5,
    d: { e: ['x=y', null] },
    'f:g': 'h:=i',
  });
  expect(() => propertiesOf(undefined, ['a:=eu'])).toThrow('"a" is not JSON');
  expect(() => propertiesOf(undefined, ['a:=1,"b":2'])).toThrow('is not JSON');
  expect(() => propertiesOf(undefined, ['a:=9007199254740993'])).toThrow('too large to keep exactly');
  expect(() => propertiesOf(undefined, ['a:=1', 'a=1'])).toThrow('twice');
});

test('a type for a part that is not there is refused', () => {
  expect(() => partsOf(['a=file'], ['b=text/plain'])).toThrow('no --part does');
});

test('--deliver-at takes a date, and never a length of time for the past', () => {
  const now = Date.parse('2030-01-01T12:00Z');
  expect(deliveryDate('tomorrow 9:00 UTC', now)).toEqual(new Date('2030-01-02T09:00Z'));
  expect(deliveryDate('2029-01-01T00:00Z', now)).toEqual(new Date('2029-01-01T00:00Z'));
  expect(() => deliveryDate('2h', now)).toThrow('is a length of time');
});
