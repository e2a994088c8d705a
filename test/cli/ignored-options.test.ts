import { expect, test } from 'vitest';
import { PermanentFailure } from '../../src/index.js';
import { contentsOf } from '../support/contents.js';
import { bodies, UNKNOWN_ID } from '../support/samples.js';
import { expectRefusal, fileWith, jsonOf, storeWithCli } from './support.js';

test('an argument that would have no effect is refused', async () => {
  const { db, cli } = await storeWithCli();
  const before = await contentsOf(db);
  const file = fileWith('x');
  await Promise.all(
    [
      ['broker rejected list 5', /list takes no number.*--limit/],
      ['broker rejected discard --all --limit 5', /--limit has no effect on discard/],
      ['suspended resume --all --limit 5', /--limit has no effect on resume/],
      ['suspended list --all --limit 5', /--limit has no effect beside --all/],
      [`suspended show ${UNKNOWN_ID} --all`, /either one message or all/],
      [`daemon --token-file ${file}`, /--token-file needs --listen/],
      ['daemon --schedule @daily --job rollup=@hourly', /--schedule\) has no effect/],
      ['purge --max-lag 1s', /--max-lag needs --replica/],
      ['purge --dry-run --rate 5', /--rate has no effect in a dry run/],
      [`publish t ${file} --property a=1 --properties {"a":2}`, /both name "a"/],
      [`publish t ${file} --files ${file}`, /Unknown option: --files/],
      ['broker pause a --name=b', /Unknown option: --name/],
    ].map(async ([line, words]) => expectRefusal(await cli(line.split(' ')), 2, words)),
  );
  expect(await contentsOf(db)).toEqual(before);
});

test('--all lists past the usual limit', async () => {
  const { store, cli } = await storeWithCli();
  await store.publishMany('t', bodies(101));
  await store.nack(await store.receive('a', { max: 101 }), { error: new PermanentFailure('no') });
  expect(jsonOf(await cli(['suspended', 'list', '--all', '--json']))).toHaveLength(101);
});
